// The health and memory sync panels, and the dialogs for the log and for detections.

import { capitalizeText, createElement, formatTimestamp, getElement, renderIfChanged, setText } from "./dom.js";

/** A label and a colour class for each worker state. */
const WORKER_STATES = {
  starting: ["Starting", ""],
  idle: ["In sync", "good"],
  working: ["Syncing", "good"],
  waiting: ["Retrying", "warn"],
  open: ["Failing", "bad"],
  off: ["Off", ""],
};
const WORKER_COUNTERS = ["sent", "learned", "pending", "withheld", "failed"];

/** Turns text between backticks into <code> elements. */
const renderInlineCode = (text) =>
  text.split("`").map((segment, index) => (index % 2 ? createElement("code", {}, segment) : segment));

const createIssueParagraphs = (problem, fix) => [
  problem && createElement("p", {}, renderInlineCode(capitalizeText(problem))),
  fix && createElement("p", { className: "fix" }, createElement("b", {}, "Fix: "), renderInlineCode(fix)),
];

export function renderHealth({ checks }, isConnected) {
  const failedChecks = checks.filter((check) => !check.ok);
  const summary = getElement("health-summary");
  setText(summary, !isConnected ? "Unknown" : failedChecks.length ? `${failedChecks.length} to fix` : "All well");
  summary.className = `pill ${!isConnected ? "" : failedChecks.length ? "bad" : "good"}`;
  // A browser room exists only during its call, so its check is listed only if it fails.
  const passedChecks = checks.filter((check) => check.ok && !check.name.startsWith("room browser-"));
  renderIfChanged(getElement("health"), isConnected ? [...failedChecks, ...passedChecks] : [], (visibleChecks) =>
    visibleChecks.map(({ name, ok, problem, fix }) =>
      createElement(
        "li",
        { className: ok ? "passed" : "failed" },
        createElement("span", {}, capitalizeText(name)),
        createIssueParagraphs(problem, fix),
      ),
    ),
  );
}

function createWorkerRow(worker) {
  const [label, colorClass] = WORKER_STATES[worker.state];
  const counts = WORKER_COUNTERS.filter((key) => worker[key]).map((key) => `${worker[key].toLocaleString()} ${key}`);
  const name = capitalizeText(worker.name.replace(":", ": "));
  return createElement(
    "li",
    {},
    createElement("span", { className: "name" }, name, createElement("small", {}, counts.join(" · "))),
    createElement("span", { className: `pill ${colorClass}` }, label),
    createIssueParagraphs(worker.problem, worker.fix),
  );
}

export function renderMemory(memory) {
  getElement("memory-actions").hidden = !memory;
  getElement("retry").hidden = !memory?.workers.some((worker) => worker.failed || worker.state === "open");
  renderIfChanged(getElement("memory"), memory, () => {
    const createNote = (text) => createElement("p", { className: "note" }, text);
    if (!memory) return [createNote("Off. Set up Stigmem or Zep under [memory] to share facts.")];
    return [
      createNote(`Facts: ${memory.facts.toLocaleString()}${memory.paused ? " · paused while you talk" : ""}`),
      createElement("ul", { className: "rows" }, memory.workers.map(createWorkerRow)),
    ];
  });
}

export function showDetections(detections) {
  const createRow = (tag, cells) => createElement("tr", {}, cells.map((cell) => createElement(tag, {}, cell)));
  const rows = detections.map(({ time, room, kind, word, score, level_db }) => {
    const isWake = kind === "wake_without_request";
    return createRow("td", [
      formatTimestamp(time),
      room,
      isWake ? `Woke on ${word}; no request` : "Ignored speech",
      score?.toFixed(2) ?? "",
      `${level_db > 0 ? "+" : ""}${Math.round(level_db)}\u00a0dB`,
    ]);
  });
  const table = getElement("detections").querySelector("table");
  table.replaceChildren(...(rows.length ? [createRow("th", ["Time", "Room", "Event", "Score", "Level"]), ...rows] : []));
  getElement("detections").showModal();
}

export function showLog(records) {
  const list = getElement("log").querySelector("ol");
  list.replaceChildren(
    ...records.map(({ time, level, message, fields }) =>
      createElement(
        "li",
        { className: level },
        createElement("time", {}, new Date(time * 1000).toLocaleTimeString()),
        " ",
        createElement("b", {}, message),
        Object.entries(fields).map(([key, value]) => ` ${key}=${JSON.stringify(value)}`),
      ),
    ),
  );
  getElement("log").showModal();
  list.scrollTop = list.scrollHeight;
}
