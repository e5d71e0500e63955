"""Python on Debian's Arm userland, run under qemu-user. It needs no root, binfmt or multiarch."""

import os
import shutil
import subprocess
from hashlib import sha256

from tests.support.processes import run_command
from tests.support.tools import CACHE_DIRECTORY

SUITE = "trixie"
"""Its qemu can run onnxruntime; bookworm's cannot."""
QEMU_TARGETS = {"arm64": ("qemu-aarch64", "cortex-a72"), "armhf": ("qemu-arm", "cortex-a7")}


def unpack_packages(architecture, packages, *, dependencies=True):
    """Return a cached directory that holds the contents of these Debian packages."""
    digest = sha256(" ".join(sorted(packages)).encode()).hexdigest()[:8]
    tree = CACHE_DIRECTORY / "emulator" / f"{SUITE}-{architecture}-{digest}"
    if tree.exists():
        return tree
    work_directory = tree.with_suffix(f".{os.getpid()}")
    for name in ("lists/partial", "archives/partial", "empty", "tree"):
        (work_directory / name).mkdir(parents=True)
    try:
        mirror = run_command("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()[0]
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (work_directory / "sources.list").write_text(f"deb [signed-by={keyring}] {mirror} {SUITE} main\n")
        (work_directory / "status").touch()
        options = {
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "APT::Sandbox::User": "root",
            "Acquire::Languages": "none",
            "Dir::Etc::SourceList": work_directory / "sources.list",
            "Dir::Etc::SourceParts": work_directory / "empty",
            "Dir::State": work_directory,
            "Dir::State::status": work_directory / "status",
            "Dir::Cache": work_directory,
        }
        # As the only configuration, so that none of the host's hooks run.
        (work_directory / "apt.conf").write_text(
            f'Dir::Etc::Parts "{work_directory}/empty";\n'
            + "".join(f'{k} "{v}";\n' for k, v in options.items())
        )
        apt = (
            "env",
            "-C",
            work_directory / "archives",
            f"APT_CONFIG={work_directory}/apt.conf",
            "apt-get",
            "-qq",
        )
        run_command(*apt, "update")
        verb = ("install", "--download-only", "--no-install-recommends") if dependencies else ("download",)
        run_command(*apt, *verb, *packages)
        for package in (work_directory / "archives").glob("*.deb"):
            run_command("dpkg-deb", "-x", package, work_directory / "tree")
        (work_directory / "tree/lib").symlink_to("usr/lib")
        (work_directory / "tree").rename(tree)
    finally:
        shutil.rmtree(work_directory)
    return tree


class Emulator:
    """`Emulator("armhf", ["python3-pyaudio"]).run_python(["-c", "import pyaudio"])`"""

    def __init__(self, architecture, packages=(), python_path=None):
        program, cpu = QEMU_TARGETS[architecture]
        host = run_command("dpkg", "--print-architecture").strip()
        qemu = unpack_packages(host, ["qemu-user"], dependencies=False) / "usr/bin" / program
        self.root_directory = unpack_packages(architecture, ["python3", *packages])
        python_path = python_path or self.root_directory / "usr/bin/python3"
        self.python_command = [
            qemu,
            "-cpu",
            cpu,
            "-L",
            self.root_directory,
            python_path,
        ]

    def create_environment(self, pythonpath=(), env=None):
        (libraries,) = self.root_directory.glob("usr/lib/*-linux-gnu*")
        # No package's script ran, so there are no "alternatives" links and no linker cache.
        library_directories = [libraries / name for name in ("blas", "lapack", "pulseaudio")]
        return {
            **(os.environ if env is None else env),
            "PYTHONPATH": os.pathsep.join(map(str, pythonpath)),
            "QEMU_SET_ENV": f"LD_LIBRARY_PATH={os.pathsep.join(map(str, library_directories))}",
        }

    def run_python(self, arguments, pythonpath=(), env=None, **options):
        """Run Python to completion. For Popen, use `python_command` and `create_environment()`."""
        environment = self.create_environment(pythonpath, env)
        return subprocess.run([*self.python_command, *arguments], env=environment, text=True, **options)
