// One turn in the transcript: its text, tool calls, the part of the reply that was not played, and its latency.

import { createElement, formatTimestamp, setText } from "./dom.js";

const LATENCY_STAGES = [
  { field: "transcript_ms", label: "Speech to text", endLabel: "Transcribed" },
  { field: "request_ms", label: "Sending", endLabel: "Sent" },
  { field: "first_token_ms", label: "Waiting for Letta", endLabel: "First token" },
  { field: "first_audio_ms", label: "Answer and voice", endLabel: "First audio" },
];
/** A label and a colour class for each outcome of a finished turn, and each phase of an unfinished one. */
const BADGES = {
  queued: ["Queued", "warn"],
  background: ["Working in the background", "warn"],
  deferred: ["Kept until someone asks", "warn"],
  interrupted: ["Interrupted", "warn"],
  cancelled: ["Stopped", ""],
  declined: ["Declined", ""],
  local: ["Done on the device", ""],
  unspoken: ["Could not be spoken", "bad"],
  offline: ["Letta is offline", "bad"],
  unauthorised: ["Letta refused the token", "bad"],
  no_agent: ["No such agent", "bad"],
  busy: ["The agent is busy", "bad"],
  empty: ["Empty answer", "bad"],
  model_error: ["The model failed", "bad"],
  timeout: ["Timed out", "bad"],
};
const TRIGGER_LABELS = {
  wake_word: "wake word",
  follow_up: "follow-up",
  barge_in: "barge-in",
  typed: "typed",
  agent: "started by the agent",
};
const MAX_SKIPPED_WORDS = 300;
const MAX_SKIPPED_WORDS_AT_END = 3;

/**
 * The length of the prefix of `reply` that was played. Speech omits markup and rewrites numbers, so the words of
 * `playedText` are aligned in order, and skipping ahead requires two consecutive matches.
 */
export function getPlayedLength(reply, playedText) {
  if (reply.startsWith(playedText)) return playedText.length;
  const splitWords = (text) => [...text.matchAll(/[\p{L}\p{N}]+/gu)];
  const replyWords = splitWords(reply);
  const playedWords = splitWords(playedText);
  const matchesWord = (index, word) => replyWords[index]?.[0].toLowerCase() === word[0].toLowerCase();
  let nextIndex = 0;
  playedWords.forEach((word, playedIndex) => {
    const nextWord = playedWords[playedIndex + 1];
    const endIndex = nextIndex + (nextWord ? MAX_SKIPPED_WORDS : MAX_SKIPPED_WORDS_AT_END);
    for (let index = nextIndex; index < endIndex; index++) {
      if (matchesWord(index, word) && (index === nextIndex || !nextWord || matchesWord(index + 1, nextWord))) {
        nextIndex = index + 1;
        return;
      }
    }
  });
  const lastWord = replyWords[nextIndex - 1];
  return lastWord ? lastWord.index + reply.slice(lastWord.index).search(/\s|$/) : 0;
}

const formatLatency = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(ms < 10000 ? 2 : 0)} s`);

function createWaterfall(turn) {
  const stages = LATENCY_STAGES.filter(({ field }) => Number.isFinite(turn[field]));
  if (!stages.length) return null;
  const totalMs = Math.max(1, ...stages.map(({ field }) => turn[field]));
  let elapsedMs = 0;
  const spans = stages.map(({ field, label }) => {
    const durationMs = Math.max(0, turn[field] - elapsedMs);
    elapsedMs += durationMs;
    return { field, label, durationMs, startMs: elapsedMs - durationMs };
  });
  const createBar = ({ field, startMs, durationMs }) => {
    const bar = createElement("i", { className: field });
    Object.assign(bar.style, { left: `${(100 * startMs) / totalMs}%`, width: `${(100 * durationMs) / totalMs}%` });
    return bar;
  };
  const createTrack = (...trackSpans) => createElement("span", { className: "track" }, trackSpans.map(createBar));
  const rows = spans.map((span) => [
    createElement("span", {}, span.label),
    createTrack(span),
    createElement("b", {}, formatLatency(span.durationMs)),
  ]);
  return createElement(
    "details",
    { className: "latency" },
    createElement("summary", {}, `${stages.at(-1).endLabel} after ${formatLatency(totalMs)}`, createTrack(...spans)),
    createElement("div", { className: "waterfall" }, rows),
  );
}

function createReply(turn) {
  const element = createElement("p", { className: "reply" }, turn.reply);
  const wasStopped = turn.outcome === "cancelled" && (turn.source === "voice" || turn.heard);
  if (turn.reply && (turn.outcome === "interrupted" || wasStopped)) {
    const unplayedText = turn.reply.slice(getPlayedLength(turn.reply, turn.heard)).trimStart();
    const playedText = turn.reply.slice(0, turn.reply.length - unplayedText.length);
    element.replaceChildren(playedText, createElement("del", { title: "Not played" }, unplayedText));
  }
  return element;
}

export const createToolChip = ({ name, outcome }) =>
  createElement("code", { className: outcome ?? "unknown" }, name, outcome === "denied" && " (denied)");

/** Shows the badge for `key`, an outcome or a phase, or none if it has no badge. */
export function setBadge(turnElement, key) {
  const [label, colorClass] = BADGES[key] ?? ["", ""];
  const badge = turnElement.querySelector(".pill");
  setText(badge, label);
  badge.className = `pill ${colorClass}`;
}

/** `turn` is a stored turn or an unfinished run. `controls` precede its room and time. */
export function createTurnElement(turn, ...controls) {
  const isBrowserCall = turn.room.startsWith("browser-");
  const trigger = TRIGGER_LABELS[turn.trigger ?? (turn.source === "text" ? "typed" : "")];
  const element = createElement(
    "li",
    {},
    createElement(
      "div",
      { className: "request" },
      createElement(
        "div",
        { className: "meta" },
        controls,
        createElement("span", { className: /^(browser|phone)-/.test(turn.room) ? "" : "room-name" }, isBrowserCall ? "browser" : turn.room),
        trigger && createElement("span", {}, trigger),
        createElement("time", {}, formatTimestamp(turn.started_at)),
      ),
      turn.text && createElement("p", {}, turn.text),
    ),
    createElement(
      "div",
      { className: "response" },
      createElement(
        "div",
        { className: "meta" },
        createElement("b", { "data-agent": turn.agent }, turn.agent),
        createElement("span", { className: "tools" }, (turn.tool_calls ?? []).map(createToolChip)),
        createElement("span", { className: "pill" }),
      ),
      createReply(turn),
      turn.detail && createElement("p", { className: "cause" }, turn.detail),
      createWaterfall(turn),
    ),
  );
  setBadge(element, turn.outcome ?? turn.phase);
  return element;
}
