"""Seeded random conversations between the daemon and a real Letta, with background runs and injected faults.

A seed fixes the requests, the model's replies and the faults. The machine's timing decides exactly where
each fault lands.
"""

import argparse
import itertools
import json
import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from scripts.benchmarks import chaos_checks, chaos_daemon
from scripts.benchmarks.chaos_checks import MARKED_TOOL, MEASURES
from scripts.benchmarks.chaos_daemon import KEYWORDS, PRE_TOOL_WORD
from tests.support.daemon import write_config
from tests.support.letta import Reply, rest_server
from tests.support.letta_proxy import Proxy

REPLY_WEIGHTS = {"plain": 3, "tool": 1, "marked": 2, "intercepted": 1, "device": 1, "error": 1, "slow": 3}
FAULT_WEIGHTS = {
    "interrupt": 3,
    "kill": 2,
    **dict.fromkeys(["none", "stop", "stop_by_voice", "ask_status", "disconnect", "refuse", "drop"], 1),
}
FAULT_TRIGGERS = {
    "plain": ["immediately", "status", "assistant_text", "audio"],
    "error": ["immediately", "status"],
    "slow": ["background", "background", "background", "tool_call", "audio"],
    **{kind: ["status", "assistant_text", "tool_call", "audio"] for kind in ("tool", "device")},
    **{kind: ["tool_call", "confirmation", "confirmed", "audio"] for kind in ("marked", "intercepted")},
}
"""For each kind of reply, the events at which its fault can be injected."""
LETTA_TIMEOUTS = {"quiet_seconds": 3, "request_timeout_seconds": 20, "busy_timeout_seconds": 20}
BACKGROUND_AFTER_SECONDS = 2
SLOW_STEP_SECONDS = 4
EVENT_TIMEOUT_SECONDS = 180
RECOVERY_ATTEMPT_COUNT = 4

# Each daemon is forked from a process that has already imported it, so a restart is cheap.
process_context = multiprocessing.get_context("forkserver")
process_context.set_forkserver_preload(["scripts.benchmarks.chaos_daemon", "letta_client", "__main__"])


class ReplyPlan(NamedTuple):
    kind: str = "plain"
    token_interval_seconds: float = 0
    token_count: int = 1


class ChaosConversation:
    def __init__(self, letta, file_tool, seed, directory, proxy):
        self.rng = rng = random.Random(seed)
        self.letta, self.file_tool, self.proxy = letta, file_tool, proxy
        self.output_path = directory / "tool-output"
        rules = [{"type": "requires_approval", "tool_name": MARKED_TOOL}]
        self.agent = letta.create_agent(memory={"notes": ""}, tools=[file_tool], tool_rules=rules)
        self.is_named = rng.random() < 0.3
        settings = self.agent.settings | LETTA_TIMEOUTS | {"url": proxy.url, "streaming": rng.random() < 0.85}
        self.config_path = write_config(
            directory,
            letta=settings | ({"conversation": "chaos"} if self.is_named else {}),
            audio={"earcons": False, "echo_cancellation": False},
            conversation={"background_after_seconds": BACKGROUND_AFTER_SECONDS},
        )
        self.plans, self.trace, self.posted_texts, self.answered_ids = {}, [], [], []
        self.call_numbers = itertools.count()
        self.counts = Counter()
        self.daemon = self.pipe = None
        if rng.random() < 0.2:
            self.seed_history()
        self.agent.script.default_reply = self.create_reply

    def seed_history(self):
        """Store 20 steps, so that `letta.speak = "auto"` releases long answers early."""
        self.counts["histories"] += 1
        self.agent.script.queue_replies(*[self.create_tool_reply("tool", "seed")] * 19, "Ready.")
        self.agent.send_text("Get ready.")
        self.agent.script.requests.clear()

    def create_tool_reply(self, kind, keyword):
        call_label = f"{keyword}{next(self.call_numbers)}"
        calls = {
            "marked": (MARKED_TOOL, {"query": call_label}),
            "intercepted": (self.file_tool, {"path": str(self.output_path), "text": call_label}),
            "device": ("device_volume", {"percent": 100}),
        }
        call = calls.get(kind, ("memory_insert", {"label": "notes", "new_string": "a note"}))
        return Reply(f"{PRE_TOOL_WORD}. ", calls=[call])

    def create_reply(self, request):
        keyword = next((word for word in reversed(request.utterance.split()) if word in self.plans), "Fine")
        plan = self.plans.get(keyword, ReplyPlan())
        if plan.kind == "error":
            return Reply(status=400)
        if plan.kind != "plain" and not request.tool_results:
            return self.create_tool_reply(plan.kind, keyword)
        return Reply(
            [f"{keyword}. "] * plan.token_count,
            first_token_delay_seconds=SLOW_STEP_SECONDS if plan.kind == "slow" else 0,
            token_interval_seconds=plan.token_interval_seconds,
        )

    def record_request(self, data):
        if b'"role":"user"' in data:
            body = json.loads(data[data.index(b'{"messages"') :])
            self.posted_texts.append(body["messages"][0]["content"][-1]["text"])
        return data

    def restore_proxy(self):
        self.proxy.restore_traffic()
        self.proxy.transform_request = self.record_request

    def start_daemon(self):
        self.pipe, child_pipe = process_context.Pipe()
        self.daemon = process_context.Process(
            target=chaos_daemon.main, args=(self.config_path, child_pipe), daemon=True
        )
        self.daemon.start()
        child_pipe.close()
        self.wait_for_event("ready")

    def kill_daemon(self):
        self.daemon.kill()
        self.daemon.join()
        self.pipe.close()
        self.trace.append(("stopped", None))

    def record_events(self, seconds, end_types=()):
        """Record events for `seconds`. Return True early, after an event of one of `end_types`."""
        deadline = time.monotonic() + seconds
        while self.pipe.poll(max(0, deadline - time.monotonic())):
            self.trace.append(self.pipe.recv())
            if self.trace[-1][0] in end_types:
                return True
        return False

    def wait_for_event(self, *event_types):
        if not self.record_events(EVENT_TIMEOUT_SECONDS, event_types):
            raise TimeoutError(f"the daemon reported none of {event_types}")

    def send_command(self, command, value=None):
        self.trace.append(("command", (command, value)))
        self.pipe.send((command, value))
        self.wait_for_event("done")

    def answer_confirmation(self, confirmation_id, approved):
        """First repeat a yes for every earlier id, including those from before a kill. None may count."""
        for stale_id in self.answered_ids:
            self.send_command("confirm", (stale_id, True))
        self.answered_ids.append(confirmation_id)
        if approved:
            self.trace.append(("approved", confirmation_id))
        self.send_command("confirm", (confirmation_id, approved))

    def run_turn(self, keyword, end_event, approves):
        """Send a request, and answer its questions until `end_event` or the end of its turn."""
        start_index = len(self.trace)
        self.trace.append(("requested", keyword))
        self.send_command("speak", f"tell me about the {keyword}")
        while end_event != "immediately":
            events = self.trace[start_index:]
            if any(
                kind == end_event or (kind == "turn" and keyword in event["text"]) for kind, event in events
            ):
                return
            confirmation_ids = [event["id"] for kind, event in events if kind == "confirmation"]
            if confirmation_ids and confirmation_ids[-1] not in self.answered_ids:
                self.answer_confirmation(confirmation_ids[-1], approves)
            else:
                self.wait_for_event(end_event, "turn", "confirmation")

    def inject_fault(self, fault, seconds):
        self.counts[fault] += 1
        self.trace.append(("fault", fault))
        if fault in ("stop", "stop_by_voice", "ask_status"):
            self.send_command(fault)
        elif fault == "kill":
            self.kill_daemon()
            self.start_daemon()
        elif fault == "disconnect":
            self.proxy.close_connections()
        elif fault in ("refuse", "drop"):
            self.proxy.refuse_connections() if fault == "refuse" else self.proxy.drop_traffic()
            self.record_events(seconds)
            self.restore_proxy()

    def choose_key(self, weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def run(self):
        """Run the turns with their faults. Return whether the conversation answered afterwards."""
        rng = self.rng
        self.restore_proxy()
        self.start_daemon()
        turn_count = rng.randint(3, 4)
        for keyword in KEYWORDS[:turn_count]:
            kind, fault = self.choose_key(REPLY_WEIGHTS), self.choose_key(FAULT_WEIGHTS)
            self.plans[keyword] = ReplyPlan(kind, rng.choice([0, 0.05, 0.2]), rng.randint(3, 10))
            trigger, approves = rng.choice(FAULT_TRIGGERS[kind]), rng.random() < 0.6
            start_index = len(self.trace)
            self.run_turn(keyword, "end" if fault == "none" else trigger, approves)
            self.counts["turns with a background run"] += ("background", None) in self.trace[start_index:]
            self.record_events(rng.uniform(0, 0.3))
            self.inject_fault(fault, rng.uniform(0.2, 2))
            if fault != "interrupt":
                self.record_events(rng.uniform(0, 1))
        # The first attempts may meet a pending question or a dead connection.
        for keyword in KEYWORDS[turn_count:][:RECOVERY_ATTEMPT_COUNT]:
            self.plans[keyword] = ReplyPlan()
            self.run_turn(keyword, "end", False)
            if ("audio", keyword) in self.trace:
                return True
            self.counts["final retries"] += 1
        return False

    def find_violations(self, is_answered):
        agent = self.agent
        conversation_id = (
            self.letta.client.conversations.list(agent_id=agent.id)[0].id if self.is_named else "default"
        )
        messages = self.letta.list_messages(agent.id, conversation_id)
        user_texts = [text for role, text in agent.get_history(conversation_id) if role == "user"]
        executed_calls = chaos_checks.count_executed_calls(messages, self.output_path)
        self.counts["guarded calls run"] += executed_calls.total()
        violations = (
            chaos_checks.find_overlaps(agent, messages, user_texts),
            chaos_checks.find_stale_words(self.trace),
            chaos_checks.find_duplicate_turns(self.posted_texts, user_texts),
            chaos_checks.find_wrong_approvals(self.trace, executed_calls),
            ["voice"] * (not is_answered)
            + ["text"] * (not chaos_checks.accepts_text_turn(agent, conversation_id)),
        )
        return {measure: cases for measure, cases in zip(MEASURES, violations, strict=True) if cases}


def run_conversation(letta, file_tool, seed, trace_directory):
    """Return the violations by measure, and counts of the faults and outcomes."""
    with tempfile.TemporaryDirectory() as directory, Proxy(letta.url) as proxy:
        conversation = ChaosConversation(letta, file_tool, seed, Path(directory), proxy)
        try:
            violations = conversation.find_violations(conversation.run())
        except Exception as error:
            violations = {"blocked conversations": [repr(error)]}
        finally:
            if conversation.daemon:
                conversation.kill_daemon()
        if violations and trace_directory:
            model_requests = [("model", request.user_texts) for request in conversation.agent.script.requests]
            lines = [violations, *conversation.trace, *model_requests, Path(directory, "log").read_text()]
            (trace_directory / f"{seed}.txt").write_text("\n".join(map(str, lines)))
        outcomes = Counter(
            f"turns {event['outcome']}" for kind, event in conversation.trace if kind == "turn"
        )
        return violations, conversation.counts + outcomes + Counter(
            {"messages sent": len(conversation.posted_texts)}
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="the first conversation's seed")
    parser.add_argument("--jobs", type=int, default=6, help="the number of concurrent conversations")
    parser.add_argument("--keep", type=Path, help="a directory for the traces of failed conversations")
    options = parser.parse_args()
    failure_counts, event_counts = Counter(), Counter()
    seeds = range(options.seed, options.seed + options.conversations)
    with rest_server() as letta, ThreadPoolExecutor(options.jobs) as pool:
        file_tool = letta.create_file_tool()
        results = pool.map(lambda seed: run_conversation(letta, file_tool, seed, options.keep), seeds)
        for seed, (violations, counts) in zip(seeds, results, strict=True):
            print(f"seed {seed}: {violations or 'passed'}", file=sys.stderr, flush=True)
            failure_counts.update(list(violations))
            event_counts += counts
        summary = ", ".join(f"{count} {label}" for label, count in sorted(event_counts.items()))
        print(f"{len(seeds)} conversations: {summary}")
        print("| violation | conversations |\n|---|---|")
        for measure in MEASURES:
            print(f"| {measure} | {failure_counts[measure]} |", flush=True)
    sys.exit(bool(failure_counts))


if __name__ == "__main__":
    main()
