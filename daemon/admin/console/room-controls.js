// The room tabs and the selected room's state, level meter, mute, stop, agent and volume.

import { createHandler, showError } from "./actions.js";
import { STATE_LABELS, createElement, getElement, renderIfChanged, setText } from "./dom.js";

const METER_MIN_DB = -70;
const METER_MAX_DB = -10;
/** A held arrow key changes the slider many times a second. */
const VOLUME_DEBOUNCE_MS = 150;
const SELECT_AGENT_TIMEOUT_MS = 30000;
const DISPLAY_STATE_LABELS = { ...STATE_LABELS, muted: "Muted", ringing: "Timer ringing", alarm: "Alarm ringing" };

/** Options for the agent selector. Agents that share a name are selected by id. */
function listAgentOptions(agents, selectedAgent) {
  const agentsByName = Map.groupBy(agents ?? [], (agent) => agent.name);
  const options = (agents ?? []).map(({ id, name }) => {
    const isDuplicate = agentsByName.get(name).length > 1;
    const value = isDuplicate || id === selectedAgent ? id : name;
    return { value, label: isDuplicate ? `${name} (…${id.slice(-6)})` : name };
  });
  if (selectedAgent && !options.some((option) => option.value === selectedAgent)) {
    const suffix = !agents ? "" : agentsByName.has(selectedAgent) ? " (ambiguous)" : " (not found)";
    const name = selectedAgent.replace(/^agent-[\da-f-]{30}(?=[\da-f]{6}$)/, "…");
    options.push({ value: selectedAgent, label: name + suffix });
  }
  return options.sort((first, second) => first.label.localeCompare(second.label));
}

export class RoomControls {
  #device;
  #voice;
  #onSelectionChange;
  #selectedRoomName = new URLSearchParams(location.hash.slice(1)).get("room");
  #isCallSelected = false;
  #wasCallOpen = false;
  #isDraggingVolume = false;
  /** The debounce timer of a volume change, kept until the daemon has answered. */
  #volumeTimer = null;

  /** `voice` is the page's <roomside-voice>. While it has a call, the call is selectable as a room. */
  constructor(device, voice, onSelectionChange) {
    this.#device = device;
    this.#voice = voice;
    this.#onSelectionChange = onSelectionChange;
    voice.addEventListener("roomside-state", () => {
      if (this.#isCallOpen !== this.#wasCallOpen) this.#isCallSelected = this.#wasCallOpen = this.#isCallOpen;
      onSelectionChange();
    });
    getElement("mute").onclick = createHandler(() => this.sendCommand("PUT", "mute", { muted: !this.room.muted }));
    getElement("stop").onclick = createHandler(() => this.sendCommand("POST", "stop"));
    this.#bindAgentSelector(getElement("agent"));
    this.#bindVolumeSlider(getElement("volume"));
  }

  get physicalRooms() {
    return this.#device.status.rooms.filter((room) => ["local", "satellite"].includes(room.kind));
  }

  /** The room that every control acts on. Undefined if there is none, or while the call is connecting. */
  get room() {
    if (this.#isCallSelected) return this.#device.findRoom(this.#voice.room);
    const findRoom = (name) => this.physicalRooms.find((room) => room.name === name);
    return findRoom(this.#selectedRoomName) ?? findRoom(this.#device.status.name) ?? this.physicalRooms[0];
  }

  get #isCallOpen() {
    return this.#voice.state !== "off";
  }

  sendCommand(method, path, body, options) {
    return this.#device.sendCommand(this.room.name, method, path, body, options);
  }

  render() {
    const room = this.room;
    this.#renderTabs(room);
    getElement("room").dataset.state = this.#getDisplayState(room);
    setText(getElement("state"), this.#getStateLabel(room, this.#isCallSelected));
    getElement("mute").classList.toggle("engaged", Boolean(room?.muted));
    setText(getElement("mute").lastElementChild, room?.muted ? "Unmute" : "Mute");
    this.renderLevel(room?.level_db);

    const agent = (this.#isCallSelected ? this.#voice.agent : null) ?? room?.agent ?? this.#voice.agent;
    renderIfChanged(getElement("agent"), listAgentOptions(this.#device.agents, agent), (options) =>
      options.map(({ value, label }) => createElement("option", { value }, label)),
    );
    getElement("agent").value = agent;
    if (!this.#isCallOpen && agent && agent !== this.#voice.agent) this.#voice.agent = agent;

    const slider = getElement("volume");
    slider.disabled = !room;
    if (room && !this.#isDraggingVolume && !this.#volumeTimer) slider.value = room.volume;
    setText(getElement("volume-value"), room ? slider.value : "");
  }

  renderLevel(levelDb) {
    const room = this.room;
    const hasLevel = this.#device.isConnected && room && !room.muted;
    const clampedDb = hasLevel ? Math.max(METER_MIN_DB, Math.min(METER_MAX_DB, levelDb)) : METER_MIN_DB;
    getElement("meter").ariaValueNow = Math.round(clampedDb);
    getElement("meter").style.setProperty("--level", (clampedDb - METER_MIN_DB) / (METER_MAX_DB - METER_MIN_DB));
    // While disconnected, the microphone's state is unknown.
    const mutedText = this.#device.isConnected && room ? "mic off" : "";
    setText(getElement("decibels"), hasLevel ? `${Math.round(levelDb)} dB`.replace("-", "−") : mutedText);
  }

  #renderTabs(selectedRoom) {
    const tabs = this.physicalRooms.map((room) => ({ label: room.name, room, isCall: false }));
    if (this.#isCallOpen) tabs.unshift({ label: "This call", room: this.#device.findRoom(this.#voice.room), isCall: true });
    const container = getElement("rooms");
    container.hidden = tabs.length < 2;
    renderIfChanged(container, tabs.map(({ label, isCall }) => ({ label, isCall })), (entries) =>
      entries.map(({ label, isCall }) =>
        createElement(
          "button",
          { onclick: () => this.#selectTab(label, isCall) },
          createElement("i", { className: "dot" }),
          label,
          createElement("small"),
        ),
      ),
    );
    tabs.forEach(({ room, isCall }, index) => {
      const button = container.children[index];
      button.ariaPressed = isCall ? this.#isCallSelected : room === selectedRoom;
      button.dataset.state = this.#getDisplayState(room);
      setText(button.lastChild, this.#getStateLabel(room, isCall));
    });
  }

  #selectTab(roomName, isCall) {
    this.#isCallSelected = isCall;
    if (!isCall) {
      this.#selectedRoomName = roomName;
      history.replaceState(null, "", `#${new URLSearchParams({ room: roomName })}`);
    }
    this.#onSelectionChange();
  }

  #getDisplayState(room) {
    if (!this.#device.isConnected || !room) return "closed";
    if (room.state !== "idle") return room.state;
    if (room.kind === "browser") return room.muted ? "muted" : "listening";
    if (room.alarms.some((alarm) => alarm.ringing)) return "alarm";
    if (room.timers.some((timer) => timer.ringing)) return "ringing";
    return room.muted ? "muted" : "idle";
  }

  #getStateLabel(room, isCall) {
    if (!this.#device.isConnected) return "Offline";
    if (!room) return isCall ? "Connecting…" : "No room is open";
    return DISPLAY_STATE_LABELS[this.#getDisplayState(room)];
  }

  #bindAgentSelector(selector) {
    selector.onfocus = () => this.#device.refreshAgents();
    selector.onchange = () => {
      const agent = selector.value;
      if (this.#isCallSelected || !this.room) return void (this.#voice.agent = agent);
      this.sendCommand("PUT", "agent", { agent }, { timeoutMs: SELECT_AGENT_TIMEOUT_MS }).catch((error) => {
        showError(error);
        this.render();
      });
    };
  }

  #bindVolumeSlider(slider) {
    slider.onpointerdown = () => (this.#isDraggingVolume = true);
    // A drag that ends at its starting value fires no change event.
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => (this.#isDraggingVolume = false));
    slider.oninput = () => {
      const [roomName, volume] = [this.room.name, slider.valueAsNumber];
      setText(getElement("volume-value"), slider.value);
      clearTimeout(this.#volumeTimer);
      const timer = (this.#volumeTimer = setTimeout(async () => {
        await this.#device.sendCommand(roomName, "PUT", "volume", { volume }).catch(showError);
        if (timer !== this.#volumeTimer) return;
        this.#volumeTimer = null;
        this.#device.refreshStatus();
      }, VOLUME_DEBOUNCE_MS));
    };
  }
}
