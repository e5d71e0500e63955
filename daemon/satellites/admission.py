"""Authorization of satellites, and the mapping from a Tailscale machine to its room."""

from roomside.daemon.config.schema import Config
from roomside.daemon.tailscale import Node, Peer


class AdmissionError(Exception):
    """A satellite is refused. The message goes to both machines' logs."""


def authorize_satellite(peer: Peer, node: Node, config: Config) -> str:
    """Return the room name for `peer`. It derives from the machine name, which Tailscale keeps unique."""
    settings = config.satellites
    if not ((settings.owner and peer.owns_node(node)) or peer.matches_principals(settings.allow)):
        raise AdmissionError(f"{peer} is not in the host's satellites.allow")
    # Short names are unique only within a tailnet, so a shared-in machine uses its full DNS name.
    is_same_tailnet = peer.dns_name.partition(".")[2] == node.dns_name.partition(".")[2]
    machine = peer.name.lower() if is_same_tailnet else peer.dns_name
    rooms_by_machine = {machine: room for room, machine in settings.rooms.items()}
    room = rooms_by_machine.get(machine, machine)
    if room == config.name or settings.rooms.get(room, machine) != machine:
        raise AdmissionError(
            f"the room {room!r} is another machine's; name one in the host's satellites.rooms"
        )
    return room
