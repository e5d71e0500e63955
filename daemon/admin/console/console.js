// The console's entry point: connects the device model to the panels.

import { createHandler, showError, showToast, suppressDoubleTaps } from "./actions.js";
import { renderWaitingAnswers } from "./answers.js";
import { ApprovalsPanel } from "./approvals.js";
import { DeviceModel } from "./device.js";
import { formatDuration, getElement, setText } from "./dom.js";
import { renderHealth, renderMemory, showDetections, showLog } from "./panels.js";
import { RoomControls } from "./room-controls.js";
import "./roomside-voice.js";
import { bindSpeakersDialog } from "./speakers.js";
import { TimersPanel } from "./timers.js";
import { TranscriptView } from "./transcript.js";

const COUNTDOWN_INTERVAL_MS = 500;
const RELOAD_TIMEOUT_MS = 60000;
const LISTEN_TIMEOUT_MS = 600000;
const DIALOG_ROW_COUNT = 200;

const device = new DeviceModel({ onChange: render, onEvent: handleEvent });
const controls = new RoomControls(device, document.querySelector("roomside-voice"), render);
const approvals = new ApprovalsPanel(device);
const timers = new TimersPanel(device, controls);
const transcript = new TranscriptView(device);

function render() {
  const { status, isConnected } = device;
  if (!status) return;
  const isOperator = status.you.role === "operator";
  const hasSeveralRooms = controls.physicalRooms.length > 1;
  document.title = `${status.name} · Roomside`;
  setText(getElement("device"), status.name);
  setText(getElement("user"), isOperator ? status.you.who : `${status.you.who} · view only`);
  setText(getElement("connection"), isConnected ? "Live" : "Reconnecting");
  getElement("connection").className = `pill ${isConnected ? "good" : "bad"}`;
  setText(getElement("about"), `Version ${status.version} · up ${formatDuration(status.uptime_seconds)}`);
  getElement("call").hidden = !isOperator;
  getElement("say-all").hidden = !hasSeveralRooms;
  for (const fieldset of document.querySelectorAll("[data-requires]")) {
    fieldset.disabled = !isConnected || !isOperator || (fieldset.dataset.requires === "room" && !controls.room);
  }
  controls.render();
  approvals.render();
  timers.render();
  transcript.render({ isOperator, hasSeveralRooms });
  renderWaitingAnswers(device);
  renderHealth(status.health, isConnected);
  renderMemory(status.memory);
}

function handleEvent(event, room) {
  if (event.type === "level") return void (room && room === controls.room && controls.renderLevel(event.db));
  approvals.handleEvent(event, room);
  transcript.handleEvent(event, room);
}

async function announceAndListen(text, urgent) {
  const output = getElement("spoken-answer");
  setText(output, "Waiting for an answer…");
  try {
    const { answer } = await controls.sendCommand("POST", "say", { text, urgent, listen: true }, { timeoutMs: LISTEN_TIMEOUT_MS });
    setText(output, answer === null ? "Nobody answered." : `Answer: “${answer}”`);
  } catch (error) {
    setText(output, "");
    getElement("message").value ||= text;
    showError(error);
  }
}

async function submitMessage({ submitter }) {
  const input = getElement("message");
  const text = input.value;
  const action = submitter?.value ?? "ask";
  const listen = getElement("listen").checked;
  const urgent = getElement("urgent").checked;
  if (!text.trim()) throw new Error("Type a message first.");
  if (listen && action === "say-all") throw new Error("Only one room can listen for an answer.");
  input.value = "";
  setText(getElement("spoken-answer"), "");
  try {
    // A waiting request would be withdrawn by a page reload, and would hold one of the browser's six connections.
    if (action === "ask") return await controls.sendCommand("POST", "ask", { text, listen, wait: false });
    if (listen) return void announceAndListen(text, urgent);
    const { rooms } = await device.sendCommand(action === "say-all" ? "*" : controls.room.name, "POST", "say", { text, urgent });
    showToast(`Announcing in ${rooms.map((room) => (room.kind === "browser" ? "this call" : room.name)).join(", ")}`);
  } catch (error) {
    input.value ||= text;
    throw error;
  }
}

getElement("composer").onsubmit = createHandler(submitMessage);
for (const retry of [false, true]) {
  getElement(retry ? "retry" : "sync").onclick = createHandler(async () => {
    await device.sendRequest("POST", "memory/sync", { query: { retry } });
    showToast("Memory sync started");
    setTimeout(() => device.refreshStatus(), 1000);
  });
}
getElement("reload").onclick = createHandler(async () => {
  const { needs_restart: sections } = await device.sendRequest("POST", "reload", { timeoutMs: RELOAD_TIMEOUT_MS });
  showToast(sections.length ? `Reloaded. A restart is needed for: ${sections.join(", ")}` : "Config reloaded");
});
getElement("show-log").onclick = createHandler(async () =>
  showLog(await device.sendRequest("GET", "logs", { query: { limit: DIALOG_ROW_COUNT } })),
);
getElement("show-detections").onclick = createHandler(async () =>
  showDetections(await device.sendRequest("GET", "detections", { query: { limit: DIALOG_ROW_COUNT } })),
);
for (const button of document.querySelectorAll("dialog .close")) button.onclick = () => button.closest("dialog").close();

bindSpeakersDialog(device, controls);
suppressDoubleTaps();
setInterval(() => {
  if (!device.status) return;
  approvals.render();
  timers.render();
}, COUNTDOWN_INTERVAL_MS);
device.start();
