"""pyproject.toml declares every imported distribution, and the locks satisfy it."""

import ast
import re
import sys
import tomllib
from functools import cache
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.server_environments import LOCK_DIRECTORY, SERVERS

ROOT = Path(__file__).parents[3]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FIRST_PARTY_PACKAGES = {"roomside", "scripts", "tests"}
STIGMEM_PLUGIN_DIRECTORY = ROOT / "bridge/stigmem-plugin"  # A separate distribution.
get_distributions_by_package = cache(packages_distributions)


def list_requirements(*groups):
    entries = [entry for group in groups for entry in PYPROJECT["dependency-groups"][group]]
    entries += PYPROJECT["project"]["dependencies"]
    entries += [entry for extra in PYPROJECT["project"]["optional-dependencies"].values() for entry in extra]
    return [Requirement(entry) for entry in entries if isinstance(entry, str)]


def list_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def read_lock(path):
    """Return the version of each distribution. Every line must be an exact pin."""
    pins = [re.fullmatch(r"([\w.-]+)==([\w.!+]+)( ;.*)?", line) for line in path.read_text().splitlines()]
    assert all(pins), f"{path} has a line that is not NAME==VERSION"
    return {pin[1]: pin[2] for pin in pins}


@pytest.mark.parametrize(
    ("directories", "groups"),
    [
        (["audio", "bridge", "daemon"], []),
        (["scripts/demo"], ["demo"]),
        (["scripts", "tests"], ["demo", "dev", "peers", "training"]),
    ],
    ids=["source", "demo", "development"],
)
def test_every_imported_package_is_declared(directories, groups):
    declared = {canonicalize_name(requirement.name) for requirement in list_requirements(*groups)}
    undeclared = {
        package: str(path.relative_to(ROOT))
        for directory in directories
        for path in (ROOT / directory).rglob("*.py")
        if not path.is_relative_to(STIGMEM_PLUGIN_DIRECTORY)
        for package in set(list_imported_packages(path)) - sys.stdlib_module_names - FIRST_PARTY_PACKAGES
        if declared.isdisjoint(map(canonicalize_name, get_distributions_by_package().get(package, [package])))
    }
    assert undeclared == {}


@pytest.mark.parametrize(
    ("lock_name", "groups"), [("requirements.lock", ["demo"]), (".ci/requirements.lock", ["demo", "dev"])]
)
def test_lock_satisfies_the_declared_requirements(lock_name, groups):
    versions = read_lock(ROOT / lock_name)
    for requirement in list_requirements(*groups):
        assert versions[canonicalize_name(requirement.name)] in requirement.specifier, "run scripts/lock"


def test_ci_tests_the_versions_that_are_installed():
    assert read_lock(ROOT / "requirements.lock").items() <= read_lock(ROOT / ".ci/requirements.lock").items()


@pytest.mark.parametrize("name", SERVERS)
def test_server_lock_pins_the_declared_version(name):
    assert read_lock(LOCK_DIRECTORY / f"{name}.txt")[SERVERS[name].distribution] == SERVERS[name].version


def test_python_version_is_the_same_everywhere():
    version = (ROOT / ".python-version").read_text().strip()
    assert PYPROJECT["project"]["requires-python"] == f">={version}"
    assert PYPROJECT["tool"]["mypy"]["python_version"] == version
    assert PYPROJECT["tool"]["ruff"]["target-version"] == f"py{version.replace('.', '')}"
    assert f"\nPYTHON_VERSION={version}\n" in (ROOT / "scripts/_setup.sh").read_text()
