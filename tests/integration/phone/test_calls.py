"""Calls between a real SIP client and `roomside run`, through Kamailio, to the real Letta."""

import asyncio
import json
import os
import random
import socket
import threading

import baresip
import pytest

from roomside.daemon.admin.client import ClientError
from tests.support.daemon import run_roomside
from tests.support.letta import Reply
from tests.support.satellite import wait_until_async

HANG_UP_SEED = os.environ.get("HANG_UP_SEED", "0")
LONG_ANSWER = "The weather is sunny today. " + "The ferry leaves the harbour at nine in the morning. " * 30


async def test_caller_enters_the_pin_asks_interrupts_approves_and_hangs_up(
    site, softphone, default_models, tmp_path
):
    site.configure_daemon()
    output_path, script = tmp_path / "n", site.agent.script
    call_reply = Reply(calls=[(site.tool, {"text": "milk", "path": str(output_path)})])
    script.queue_replies(LONG_ANSWER, call_reply, "Done.", call_reply)
    handset = await softphone.place_call()
    await handset.speak_text("Open the front door.")
    await handset.record_speech(0.5)
    assert site.list_rooms() == []

    await handset.call.send_dtmf("4821#")
    await handset.record_speech(0.5)
    assert [room["kind"] for room in site.list_rooms()] == ["phone"]
    await handset.speak_text("What is the weather like?")
    await wait_until_async(lambda: len(handset.list_audible_indexes()) > handset.sample_rate)
    assert "sunny" in (await default_models[0].transcribe(handset.get_recording())).lower()
    assert ["weather" in request.utterance.lower() for request in script.requests] == [True]

    await handset.speak_text("Put milk on my shopping list.")
    await wait_until_async(lambda: site.list_rooms()[0]["confirmation"])
    assert site.daemon.wait_for_turns(1)[0]["outcome"] == "interrupted"
    assert not output_path.exists()
    await handset.call.send_dtmf("1")
    await wait_until_async(lambda: len(site.daemon.read_turns()) == 2)
    assert output_path.read_text() == "milk\n"

    await handset.speak_text("Put more milk on the list.")
    await wait_until_async(lambda: site.list_rooms()[0]["confirmation"])
    await handset.call.hangup()
    await wait_until_async(lambda: not site.list_rooms())
    script.queue_replies("Free.")
    result = await asyncio.to_thread(run_roomside, "ask", "--config", site.daemon.config, "Are you free?")
    assert "Free." in result.stdout
    assert output_path.read_text() == "milk\n"


async def test_key_two_denies_and_a_spoken_yes_approves(site, softphone):
    site.configure_daemon({"questions": {site.tool: "add {text} to {path}"}}, pin="none")
    call_reply = Reply(calls=[(site.tool, {"text": "milk", "path": os.devnull})])
    site.agent.script.queue_replies(call_reply, "No.", call_reply, "Done.")
    handset = await softphone.place_call()
    await handset.record_speech(0.3)

    await handset.speak_text("Put milk on my list.")
    await wait_until_async(lambda: site.list_rooms()[0]["confirmation"])
    await handset.call.send_dtmf("2")
    await wait_until_async(lambda: not site.list_rooms()[0]["runs"])
    assert site.list_tool_outcomes() == ["denied"]

    await handset.speak_text("Put milk on my list.")
    await wait_until_async(lambda: (site.list_rooms()[0]["confirmation"] or {}).get("expires_at"))
    await handset.record_speech(0.5)
    await handset.speak_text("Yes, please.")
    await wait_until_async(lambda: not site.list_rooms()[0]["runs"])
    assert site.list_tool_outcomes() == ["succeeded"]
    await handset.call.hangup()


@pytest.mark.parametrize("phase", ["ringing", "pin_entry", "speaking", "thinking", "question", "reply"])
async def test_hang_up_leaves_no_run_or_room(site, softphone, letta_rest, tmp_path, phase):
    """HANG_UP_SEED selects the delay between the start of `phase` and the hang-up."""
    site.configure_daemon(pin="4821" if phase in ("ringing", "pin_entry") else "none")
    generator, script = random.Random(f"{HANG_UP_SEED} {phase}"), site.agent.script
    output_path, resume_event = tmp_path / "n", threading.Event()
    replies = {
        "thinking": Reply("Never heard.", resume_event=resume_event),
        "question": Reply(calls=[(site.tool, {"text": "milk", "path": str(output_path)})]),
        "reply": LONG_ANSWER,
    }
    if phase == "ringing":
        await softphone.register_number()
        body = {"number": "101", "text": "Hello."}
        request = asyncio.create_task(asyncio.to_thread(site.api.send_request, "POST", "/calls", body))
        call = await softphone.wait_for_call()
    else:
        handset = await softphone.place_call()
        call = handset.call
        await handset.record_speech(0.3)
    if phase == "pin_entry":
        await call.send_dtmf("4821"[: generator.randint(1, 3)])
    elif phase == "speaking":
        await handset.speak_text("I would like to know when the ferry leaves the harbour on Sunday morning.")
        await asyncio.sleep(0.5)  # The utterance lasts about 4 s.
    elif phase in replies:
        script.queue_replies(replies[phase])
        await handset.speak_text("What is new?")
        await wait_until_async(lambda: script.requests)
        state = {"question": "confirming", "reply": "speaking"}.get(phase, phase)
        await wait_until_async(lambda: site.list_rooms()[0]["state"] == state)

    await asyncio.sleep(generator.uniform(0, 0.3))
    if phase == "ringing":
        await call.reject(603)
        with pytest.raises(ClientError, match="The call to 101 failed"):
            await request
    else:
        await call.hangup()
    await wait_until_async(
        lambda: site.daemon.log.count("A call started") == site.daemon.log.count("A call ended")
    )
    await wait_until_async(lambda: not letta_rest.client.runs.list(agent_id=site.agent.id, active=True).items)
    resume_event.set()
    assert (site.list_rooms(), site.api.get("/answers"), output_path.exists()) == ([], [], False)
    assert len(script.requests) == (phase in replies)


async def test_unlisted_caller_bypass_and_malformed_packets_are_refused(site, softphone):
    site.configure_daemon()
    with pytest.raises(baresip.CallFailed, match="403"):
        await softphone.place_call("999")
    contact = site.get_contact()
    with pytest.raises(baresip.CallFailed, match="403"):
        await softphone.place_call("101", contact, registrar=None)
    host, port = contact.partition("@")[2].split(":")
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for packet in (
            b"\xff\x00" * 600,
            b"INVITE\r\n\r\n",
            f"INVITE {contact} SIP/2.0\r\nVia: \r\n\r\n".encode(),
        ):
            sender.sendto(packet, (host, int(port)))
    with pytest.raises(ClientError, match=r"999 is not in sip\.allow"):
        site.api.send_request("POST", "/calls", {"number": "999", "text": "Hello"})
    await (await softphone.place_call()).call.hangup()
    assert (site.list_rooms(), site.agent.script.requests) == ([], [])


async def test_wrong_pins_lock_out_only_that_caller_and_calls_are_limited_in_number(site, softphone):
    site.configure_daemon()
    handset, other = await softphone.place_call("102"), await softphone.place_call("101")
    with pytest.raises(baresip.CallBusy):
        await softphone.place_call("101")
    await handset.wait_for_speech_start()
    await handset.call.send_dtmf("48201#2#4821")
    await wait_until_async(lambda: handset.is_closed)
    await other.call.hangup()
    with pytest.raises(baresip.CallFailed, match="403"):
        await softphone.place_call("102")
    await (await softphone.place_call("101")).call.hangup()
    assert (site.list_rooms(), site.agent.script.requests) == ([], [])


async def test_outgoing_call_is_heard_and_a_background_answer_rings_back(site, softphone, transcribe_speech):
    site.configure_daemon({"background_after_seconds": 2}, ring_back=True)
    resume_event = threading.Event()
    site.agent.script.queue_replies(Reply("The report is ready.", resume_event=resume_event))
    await softphone.register_number()
    arguments = ("call", "--config", site.daemon.config, "101", "The garage is open.")
    result, handset = await asyncio.gather(
        asyncio.to_thread(run_roomside, *arguments), softphone.answer_call()
    )
    assert result.stdout == "101 answered\n"
    assert "is open" in await transcribe_speech(handset)
    await handset.call.send_dtmf("4821")
    await handset.record_speech(0.3)
    await handset.speak_text("Write the report for me.")
    await wait_until_async(lambda: [run["phase"] for run in site.list_rooms()[0]["runs"]] == ["background"])
    await handset.call.hangup()
    await wait_until_async(lambda: site.list_rooms()[0]["muted"])
    assert "The garage is open." in site.agent.script.requests[0].last_user_text
    resume_event.set()

    handset = await softphone.answer_call()
    assert "report" not in await transcribe_speech(handset)
    await handset.call.send_dtmf("4821")
    heard = await transcribe_speech(handset)  # On a slow machine, this is the delayed PIN prompt.
    assert "report" in heard or "report" in await transcribe_speech(handset)
    await handset.call.hangup()


async def test_registration_recovers_after_a_registrar_restart(site, softphone):
    site.configure_daemon(
        server=f"tcp://{site.server.get_address()}", pin="none", max_call_minutes=0.05, register_seconds=10
    )
    await softphone.place_call()
    await wait_until_async(site.list_rooms)
    site.server.stop()
    try:
        await wait_until_async(lambda: not site.is_registered() and not site.list_rooms())
        result = run_roomside("doctor", "--config", site.daemon.config, "--only", "phone", "--json")
        assert "not registered with" in json.dumps(json.loads(result.stdout))
    finally:
        site.server.start()
    await wait_until_async(site.is_registered)
    await (await softphone.place_call()).call.hangup()


async def test_tls_requires_srtp_and_the_call_ends_at_its_time_limit(site, softphone, transcribe_speech):
    site.configure_daemon(server=f"tls://{site.server.get_address('tls')}", pin="none", max_call_minutes=0.1)
    with pytest.raises(baresip.CallFailed, match="488"):
        await softphone.place_call(transport="tls")
    handset = await softphone.place_call(transport="tls", media_encryption="srtp", audio_codecs=("g722",))
    assert "morning" in await transcribe_speech(handset)
    assert (handset.call.media_encrypted, handset.sample_rate) == (True, 16_000)
    await wait_until_async(lambda: handset.is_closed)
