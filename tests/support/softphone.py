"""A real SIP client, baresip, in this process and on loopback, and the network that isolates it."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, suppress
from urllib.parse import urlsplit

import baresip
import numpy as np
import soxr

from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from tests.support.kamailio import HOST, PASSWORD
from tests.support.satellite import wait_until_async
from tests.support.speech import synthesize_speech
from tests.support.tailscale_network import Tailnet

AUDIBLE_AMPLITUDE = 300


class Handset:
    """One call. It records what it receives."""

    def __init__(self, call):
        self.call = call
        self._received = bytearray()
        self._unsent = b""
        self.sample_rate = 0

    @property
    def is_closed(self):
        return self.call.state is baresip.CallState.CLOSED

    async def transfer_audio(self):
        while not self.is_closed:
            with suppress(baresip.AudioNotActive, baresip.AudioRestarted):
                self.sample_rate = self.call.audio.info().tx_sample_rate
                self._received += self.call.audio.read(64_000)
                self._unsent = self._unsent[self.call.audio.write(self._unsent) :]
            await asyncio.sleep(0.01)

    async def send_audio(self, pcm):
        await wait_until_async(lambda: self.sample_rate)
        self._unsent += soxr.resample(pcm, INPUT_SAMPLE_RATE, self.sample_rate).tobytes()

    async def speak_text(self, text):
        await self.send_audio(await asyncio.to_thread(synthesize_speech, text))

    @property
    def received_pcm(self):
        return np.frombuffer(bytes(self._received), np.int16)

    def get_recording(self):
        return soxr.resample(self.received_pcm, self.sample_rate, INPUT_SAMPLE_RATE)

    def clear_recording(self):
        self._received.clear()

    def list_audible_indexes(self):
        return np.flatnonzero(np.abs(self.received_pcm.astype(int)) > AUDIBLE_AMPLITUDE)

    async def wait_for_speech_start(self):
        await wait_until_async(lambda: len(self.list_audible_indexes()))

    async def record_speech(self, silence_seconds=1.0):
        """Wait for speech and then `silence_seconds` of silence. Return and clear the recording."""
        await self.wait_for_speech_start()
        await wait_until_async(
            lambda: (
                self.is_closed
                or len(self.received_pcm) - self.list_audible_indexes()[-1]
                > silence_seconds * self.sample_rate
            ),
        )
        pcm = self.get_recording()
        self.clear_recording()
        return pcm


class Softphone:
    def __init__(self, runtime, server, tasks):
        self._runtime, self._server, self._tasks = runtime, server, tasks
        self._incoming_calls = asyncio.Queue()

    async def create_user_agent(self, number, transport="udp", **options):
        defaults = {
            "registrar": f"{self._server.get_address(transport)};transport={transport}",
            "audio_codecs": ("pcmu",),
            "reg_interval": 0,
        }
        account = baresip.Account(number, HOST, PASSWORD, transport=transport, **defaults | options)
        return await baresip.UserAgent.create(self._runtime, account)

    async def place_call(self, number="101", uri=f"sip:roomside@{HOST}", **options):
        """Call from `number`. Raises baresip.CallFailed."""
        call = await (await self.create_user_agent(number, **options)).dial(uri)
        await call.wait_established()
        return self._create_handset(call)

    async def register_number(self, number="101"):
        user_agent = await self.create_user_agent(number, reg_interval=600)
        user_agent.on_incoming(self._incoming_calls.put_nowait)
        await user_agent.register()

    async def wait_for_call(self):
        return await asyncio.wait_for(self._incoming_calls.get(), 60)

    async def answer_call(self):
        call = await self.wait_for_call()
        await call.answer()
        return self._create_handset(call)

    def _create_handset(self, call):
        handset = Handset(call)
        self._tasks.append(asyncio.create_task(handset.transfer_audio()))
        return handset


@asynccontextmanager
async def open_softphone(server):
    runtime, tasks = baresip.Runtime(), []
    directives = (
        f"sip_cafile {server.certificate_path}\ncall_hold_other_calls no\naudio_jitter_buffer_ms 40-200\n"
    )
    await runtime.start(
        baresip.Config(net_interface="127.0.0.1", max_concurrent_calls=None, extra_config_text=directives)
    )
    try:
        yield Softphone(runtime, server, tasks)
    finally:
        for task in tasks:
            task.cancel()
        await runtime.close()


@contextmanager
def isolate_network(directory, letta_url):
    """Move this thread to a network namespace from which only Letta is reachable.

    baresip binds its media sockets to every address.
    """
    with Tailnet(directory / "unused.sock") as network:
        network.relay_port(urlsplit(letta_url).port)
        with network.device.enter_namespace():
            yield
