"""The real server and Application, against a fake of Tailscale's LocalAPI."""

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from roomside.audio.satellite.protocol import PATH, Blocks, Listen, Report, Status, decode, encode
from roomside.daemon import tailscale
from roomside.daemon.satellites import server, transport
from tests.support.satellite import wait_until_async


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(tailscale, "CACHE_TTL_SECONDS", 0)
    monkeypatch.setattr(server, "REAUTHORIZATION_INTERVAL_SECONDS", 0.1)


@pytest.fixture
async def connect_satellite(localapi):
    websockets = []

    async def connect_satellite(application, address, path=PATH, health_issue=None, **options):
        url = f"ws://{localapi.address}:{application.port}{path}"
        websockets.append(await connect(url, local_addr=(address, 0), proxy=None, max_queue=None, **options))
        await websockets[-1].send(encode(Status(24_000, health_issue)))
        return websockets[-1]

    yield connect_satellite
    for websocket in websockets:
        await websocket.close()


async def wait_for_admission(websocket):
    while not isinstance(message := decode(await websocket.recv()), Listen):
        pass
    return message


async def wait_for_close_reason(websocket):
    await websocket.wait_closed()
    return websocket.close_reason


async def test_only_the_owner_and_allowed_principals_get_rooms(start_host, localapi, connect_satellite):
    settings = {"allow": ["tag:satellite", "ada@example.com"], "rooms": {"Front hall": "PI-ZERO"}}
    async with start_host(settings) as application:
        await wait_for_admission(await connect_satellite(application, localapi.add_node("pi-zero")))
        await wait_for_admission(
            await connect_satellite(application, localapi.add_node("court", tags=["tag:satellite"]))
        )
        await wait_for_admission(
            await connect_satellite(application, localapi.add_node("study", login="ada@example.com"))
        )
        for identity in ({"login": "guest@example.com"}, {"tags": ["tag:printer"]}):
            assert "satellites.allow" in await wait_for_close_reason(
                await connect_satellite(application, localapi.add_node("other", **identity))
            )
        for address in ("127.0.0.9", localapi.address, localapi.add_node("old", expired=True)):
            with pytest.raises(InvalidStatus, match="403"):
                await connect_satellite(application, address)
        with pytest.raises(InvalidStatus, match="403"):
            await connect_satellite(application, localapi.add_node("laptop"), origin="https://example.com")
        assert "upgrade" in await wait_for_close_reason(
            await connect_satellite(application, localapi.add_node("newer"), "/satellite/v2")
        )
        assert {name: room.kind for name, room in application.rooms.items()} == dict.fromkeys(
            ("Front hall", "court", "study"), "satellite"
        )
    assert not application.rooms


async def test_another_machine_cannot_take_a_room(start_host, localapi, connect_satellite):
    async with start_host({"rooms": {"den": "pi-zero"}, "max_rooms": 2}) as application:
        for name in ("den", application.config.name):
            assert "another machine's" in await wait_for_close_reason(
                await connect_satellite(application, localapi.add_node(name))
            )
        first = await connect_satellite(application, localapi.add_node("pi-zero"))
        await wait_for_admission(first)
        await first.close()
        duplicate_address = localapi.add_node("pi-zero")
        localapi.nodes[duplicate_address]["Node"]["StableID"] = "another"
        assert "another machine's" in await wait_for_close_reason(
            await connect_satellite(application, duplicate_address)
        )
        localapi.nodes[duplicate_address]["Node"]["Name"] = "pi-zero.elsewhere.ts.net."
        await wait_for_admission(await connect_satellite(application, duplicate_address))
        assert set(application.rooms) == {"den", "pi-zero.elsewhere.ts.net"}
        assert "max_rooms" in await wait_for_close_reason(
            await connect_satellite(application, localapi.add_node("third"))
        )


async def test_satellite_is_dropped_on_revocation_or_when_tailscaled_stops(
    start_host, localapi, connect_satellite
):
    async with start_host() as application:
        addresses = [localapi.add_node(name) for name in ("den", "hall")]
        den, hall = [await connect_satellite(application, address) for address in addresses]
        await wait_until_async(lambda: len(application.rooms) == 2)
        localapi.add_node("den", addresses[0], login="guest@example.com")
        assert "satellites.allow" in await wait_for_close_reason(den)
        await wait_until_async(lambda: set(application.rooms) == {"hall"})
        localapi.stop()
        assert "tailscaled" in await wait_for_close_reason(hall)
        with pytest.raises(InvalidStatus, match="403"):
            await connect_satellite(application, addresses[1])


async def test_room_survives_a_disconnect_and_stays_muted(
    start_host, localapi, connect_satellite, monkeypatch
):
    def get_health_issue():
        return next(check.problem for check in application.health.run_checks() if check.name == "room den")

    async with start_host() as application:
        first = await connect_satellite(application, address := localapi.add_node("den"))
        assert (await wait_for_admission(first)).enabled
        room = application.rooms["den"]
        room.controls.set_muted(True)
        second = await connect_satellite(
            application, address, health_issue=("no microphone\x1b[2J", "Plug it in.")
        )
        assert not (await wait_for_admission(second)).enabled
        assert "connected again" in await wait_for_close_reason(first)
        assert application.rooms["den"] is room
        assert get_health_issue().startswith("on the satellite, no microphone")
        assert get_health_issue().isprintable()
        await second.close()
        await wait_until_async(lambda: "not connected" in get_health_issue())
        monkeypatch.setattr(transport, "RECONNECT_TIMEOUT_SECONDS", 0)
        await wait_until_async(lambda: not application.rooms)
        assert not (await wait_for_admission(await connect_satellite(application, address))).enabled


async def test_limit_or_protocol_violation_closes_only_that_connection(
    start_host, localapi, connect_satellite
):
    one_second_report = encode(Report((), 16_000, bytes(32_000)))
    async with start_host() as application:
        other_satellite, address = (
            await connect_satellite(application, localapi.add_node("hall")),
            localapi.add_node("den"),
        )
        for message, cause in [
            (one_second_report, "faster than real time"),
            (bytes(40_000), "exceeds limit"),
            (encode(Blocks(1, 1, b"")), "does not send Block"),
            ('{"say": "hello"}', "not binary"),
        ]:
            await wait_for_admission(websocket := await connect_satellite(application, address))
            with pytest.raises(ConnectionClosed, match=cause):
                while True:
                    await websocket.send(message)
                    await (await websocket.ping())
        with pytest.raises(ConnectionClosed, match="too often"):
            for _ in range(100):
                await wait_for_admission(await connect_satellite(application, address))
        await (await other_satellite.ping())
