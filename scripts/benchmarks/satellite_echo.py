"""The echo benchmark's parts `silent` and `interrupt`, with the sound card on a satellite behind a slow link.

Times are those in the room, so they include the round trip.
"""

from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from scripts.benchmarks import echo, echo_scene
from tests.support.daemon import Daemon
from tests.support.satellite import DelayProxy, create_host_sections, run_satellite_process
from tests.support.tailscale import FakeLocalApi
from tests.support.tools import wait_until


@contextmanager
def run_host_and_satellite(options, directory, env, audio, **sections):
    """Replaces `Daemon`. Only the satellite is given the sound card."""
    with FakeLocalApi(Path(directory, "tailscaled.sock")) as api:
        sections = create_host_sections(api, audio=audio | {"transport": "none"}, **sections)
        timing = (options.delay_ms / 1000, options.jitter_ms / 1000)
        with (
            Daemon(directory, **sections) as daemon,
            DelayProxy(api.address, sections["satellites"]["port"], api.add_node("den"), *timing) as proxy,
            run_satellite_process(directory, f"127.0.0.1:{proxy.port}", env),
        ):
            wait_until(lambda: "A satellite connected" in daemon.log, "the satellite")
            yield daemon


def main():
    parser = echo.create_parser(__doc__, "silent", "interrupt")
    parser.add_argument("--delay-ms", type=float, default=30, help="each way")
    parser.add_argument("--jitter-ms", type=float, default=10, help="either side of the delay")
    options = parser.parse_args()
    print(f"Over {options.delay_ms:g} ms of delay and {options.jitter_ms:g} ms of jitter each way:")
    with patch.object(echo_scene, "Daemon", partial(run_host_and_satellite, options)):
        echo.print_report(options)


if __name__ == "__main__":
    main()
