"""Finds violations in a chaos conversation, from its audio, the proxy, the model and Letta's records.

Each `find_` function returns a list of violations. `trace` lists the daemon's events and the driver's
commands as (type, value), in order.
"""

import json
from collections import Counter
from datetime import datetime
from itertools import groupby

from scripts.benchmarks.chaos_daemon import KEYWORDS, OTHER_SPEECH, PRE_TOOL_WORD

MEASURES = [
    "overlapping requests",
    "stale words",
    "turns sent twice",
    "wrong approvals",
    "blocked conversations",
]
MARKED_TOOL = "conversation_search"


def find_overlaps(agent, messages, user_texts):
    runs = json.loads(agent.server.client.runs.with_raw_response.list(agent_id=agent.id, order="asc").read())
    start_times = {run["id"]: datetime.fromisoformat(run["created_at"]).timestamp() for run in runs}
    context = [text.split() for text in agent.script.requests[-1].user_texts]
    overlaps = [f"{text!r} is missing from the context" for text in user_texts if text.split() not in context]
    run_ids = (message["run_id"] for message in messages if message.get("run_id"))
    stored_order = [start_times[run_id] for run_id, _ in groupby(run_ids)]
    if stored_order != sorted(stored_order):
        overlaps.append("runs stored their messages out of order")
    for request in agent.script.requests:
        *_, own_run = (run for run in runs if start_times[run["id"]] <= request.started_at)
        if own_run["status"] != "cancelled":  # Letta leaves a cancelled run's model request open.
            overlaps += [
                run_id
                for run_id, start_time in start_times.items()
                if request.started_at < start_time < (request.ended_at or start_time + 1)
            ]
    return overlaps


def find_stale_words(trace):
    """A reply is stale after a barge-in on it, after a stop or a kill, and once a later reply has played."""
    violations, stale_keywords, requested_keywords = set(), {PRE_TOOL_WORD}, []
    for event_type, value in trace:
        if event_type == "requested":
            requested_keywords.append(value)
        elif event_type == "barged_in" and value in KEYWORDS:
            stale_keywords.add(value)
        elif event_type == "stopped":
            stale_keywords.update(requested_keywords)
        elif event_type == "audio" and value != OTHER_SPEECH:
            violations |= {value} & stale_keywords
            if value in requested_keywords:
                stale_keywords.update(requested_keywords[: requested_keywords.index(value)])
    return sorted(violations)


def find_duplicate_turns(posted_texts, user_texts):
    return [
        keyword
        for keyword in KEYWORDS
        if any(sum(text.split().count(keyword) for text in texts) > 1 for texts in (posted_texts, user_texts))
    ]


def count_executed_calls(messages, output_path):
    """Count the executions of both guarded tools by their argument, which is unique to each call."""
    queries = {
        call["tool_call_id"]: json.loads(call["arguments"])["query"]
        for message in messages
        if (call := message.get("tool_call")) and call["name"] == MARKED_TOOL
    }
    executed_calls = Counter(output_path.read_text().split() if output_path.exists() else ())
    for message in messages:
        if message["message_type"] == "tool_return_message" and message["status"] == "success":
            executed_calls.update(queries[call_id] for call_id in {message["tool_call_id"]} & queries.keys())
    return executed_calls


def find_wrong_approvals(trace, executed_calls):
    """A guarded call may run once, and only after a yes for the confirmation that showed that call."""
    shown_calls, approved_calls = {}, set()
    for event_type, value in trace:
        if event_type == "confirmation":
            arguments = [action["arguments"] for action in value["actions"]]
            shown_calls[value["id"]] = {each.get("query") or each["text"] for each in arguments}
        elif event_type == "approved":
            approved_calls |= shown_calls[value]
    return [call for call, count in executed_calls.items() if count > (call in approved_calls)]


def accepts_text_turn(agent, conversation_id):
    scope = {"agent_id": agent.id} if conversation_id == "default" else {}
    messages = agent.server.client.conversations.messages.create(conversation_id, input="typed", **scope)
    return "end_turn" in [getattr(message, "stop_reason", None) for message in messages]
