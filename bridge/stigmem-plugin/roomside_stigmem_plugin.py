"""The adapters' manifests, packaged separately because an unsigned plugin stops a default Stigmem node."""

from importlib.metadata import version
from typing import Any


def _create_manifest(name: str) -> Any:
    from stigmem_node.plugins import PluginManifest

    return PluginManifest(
        name=name,
        version=version("roomside-stigmem-plugin"),
        requires_stigmem=">=0.9.0a10",
        capabilities=frozenset({"facts.read", "facts.write", "network.outbound"}),
        async_safe=True,
    )


def create_letta_manifest() -> Any:
    return _create_manifest("roomside-letta-adapter")


def create_zep_manifest() -> Any:
    return _create_manifest("roomside-zep-adapter")
