"""A minimal Debian booted under systemd-nspawn: real systemd and no D-Bus, as on DietPi. It needs root.

It shares the host's network, so it reaches the package mirrors and the test's loopback servers.
"""

import os
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.support.tools import CACHE_DIRECTORY, wait_until

_BOOT_SCRIPT = """
mount -t tmpfs tmpfs /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
exec systemd-nspawn --boot --register=no --keep-unit --link-journal=no --console=pipe \
    --resolv-conf=copy-host --timezone=off "$@"
"""
_CERTIFICATES_PATH = "/etc/host-certificates.crt"


def build_base_image(suite):
    image = CACHE_DIRECTORY / "container" / suite
    if not image.exists():
        partial = image.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        command = ["debootstrap", "--variant=minbase", "--include=systemd", suite, partial]
        subprocess.run(["unshare", "--mount", *command], check=True, stdout=subprocess.DEVNULL)
        partial.rename(image)
    return image


class Container:
    """`binds` maps host directories to their mount points. All other changes are discarded on exit."""

    def __init__(self, suite, binds):
        self._image = build_base_image(suite)
        self._binds = binds

    def __enter__(self):
        self.root = Path(tempfile.mkdtemp(prefix="running-", dir=self._image.parent))
        subprocess.run(["cp", "-a", f"{self._image}/.", self.root], check=True)
        shutil.copy(ssl.get_default_verify_paths().cafile, self.root / _CERTIFICATES_PATH[1:])
        # Timers would run apt in the middle of a check.
        shutil.rmtree(self.root / "etc/systemd/system/timers.target.wants", ignore_errors=True)
        try:
            self._boot_system()
        except BaseException:
            self.__exit__()
            raise
        return self

    def reboot_system(self):
        """Kill every process, and boot again in the calling thread's network namespace."""
        self._kill_processes()
        self._boot_system()

    def _boot_system(self):
        unified = next(m.mountpoint for m in psutil.disk_partitions(all=True) if m.fstype == "cgroup2")
        own_cgroup = Path("/proc/self/cgroup").read_text().split("0::/")[1].splitlines()[0]
        self._cgroup = Path(unified, own_cgroup, f"roomside-{self.root.name}")
        self._cgroup.mkdir()
        namespaces = ["unshare", "--mount", "--cgroup", "--pid", "--fork", "--kill-child", "--mount-proc"]
        binds = [f"--bind={outside}:{inside}" for outside, inside in self._binds.items()]
        enter = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', self._cgroup]
        self._process = subprocess.Popen(
            [*enter, *namespaces, "sh", "-ec", _BOOT_SCRIPT, "boot", f"--directory={self.root}", *binds],
            env={**os.environ, "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        self._init = wait_until(self._find_init, "the container's systemd")
        wait_until(self._is_booted, "the container to boot")

    def _find_init(self):
        assert self._process.poll() is None, "systemd-nspawn exited"
        descendants = psutil.Process(self._process.pid).children(recursive=True)
        return next((process.pid for process in descendants if process.name() == "systemd"), None)

    def _is_booted(self):
        return self.run_script("systemctl is-system-running", check=False).stdout.strip() in (
            "running",
            "degraded",
        )

    def run_script(self, script, check=True):
        """Run a script in root's shell. `.stdout` holds stderr too."""
        environment = {
            "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": "/root",
            "LANG": "C.UTF-8",
            **dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE"), _CERTIFICATES_PATH),
            **{
                name: value
                for name, value in os.environ.items()
                if name.startswith(("HF_HUB_", "UV_PYTHON_"))
            },
        }
        result = subprocess.run(
            ["nsenter", "--target", str(self._init), "--all", "bash", "-ec", script],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert not (check and result.returncode), (
            f"{script} exited with status {result.returncode}:\n{result.stdout}"
        )
        return result

    def get_host_path(self, path):
        """Return the host's path to `path`, which may be on a mount that only the container has."""
        return Path(f"/proc/{self._init}/root{path}")

    def write_file(self, path, text):
        target = self.root / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)

    def __exit__(self, *_):
        self._kill_processes()
        shutil.rmtree(self.root)

    def _kill_processes(self):
        self._process.kill()  # Killing PID 1 of the namespace kills all its processes.
        self._process.wait()
        wait_until(
            lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text(), "the container to stop"
        )
        for directory, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(directory)
