// The selected room's timers and alarms.

import { createActionButton, createHandler } from "./actions.js";
import {
  capitalizeText,
  createElement,
  createIconButton,
  formatCountdown,
  formatDuration,
  getElement,
  renderIfChanged,
  setText,
} from "./dom.js";

const MAX_MINUTES = 366 * 24 * 60;
const WEEKDAY_GROUPS = { "mon,tue,wed,thu,fri,sat,sun": "Daily", "mon,tue,wed,thu,fri": "Weekdays", "sat,sun": "Weekends" };

export class TimersPanel {
  #device;
  #controls;

  constructor(device, controls) {
    this.#device = device;
    this.#controls = controls;
    getElement("new-timer").onsubmit = createHandler(({ target }) => this.#startTimer(target));
    getElement("new-alarm").onsubmit = createHandler(({ target }) => this.#setAlarm(target));
    getElement("add-alarm").onclick = () => this.#showAlarmForm(getElement("new-alarm").hidden);
  }

  render() {
    const timers = this.#controls.room?.timers.filter(({ kind }) => kind === "timer") ?? [];
    const alarms = this.#controls.room?.alarms ?? [];
    const now = this.#device.api.deviceTime;
    // The times change with every status, so they are updated in place.
    const omitTimes = ({ due_at, seconds_left, ...fields }) => fields;
    renderIfChanged(getElement("timers"), timers.map(omitTimes), () => timers.map((timer) => this.#createTimerRow(timer)));
    getElement("timers").querySelectorAll("time").forEach((element, index) => {
      const { ringing, paused, due_at, seconds_left } = timers[index];
      setText(element, ringing ? "Ringing" : formatCountdown(paused ? seconds_left : due_at - now));
    });
    renderIfChanged(getElement("alarms"), alarms.map(omitTimes), () => alarms.map((alarm) => this.#createAlarmRow(alarm)));
    getElement("alarms").querySelectorAll("small").forEach((element, index) => {
      const { weekdays, date, ringing, snoozed, due_at } = alarms[index];
      const days = WEEKDAY_GROUPS[weekdays] ?? (weekdays.map(capitalizeText).join(", ") || date);
      const nextRing = `${snoozed ? "snoozed, rings " : ""}in ${formatDuration(Math.max(0, due_at - now))}`;
      setText(element, `${days} · ${ringing ? "ringing" : nextRing}`);
    });
  }

  async #startTimer(form) {
    const minutes = form.elements.minutes.valueAsNumber;
    if (!(minutes > 0)) throw new Error("Enter a number of minutes greater than 0.");
    if (minutes > MAX_MINUTES) throw new Error(`A timer lasts at most a year (${MAX_MINUTES.toLocaleString()} minutes).`);
    await this.#createItem(form, "timers", { name: form.elements.label.value, seconds: minutes * 60 });
  }

  async #setAlarm(form) {
    const fields = new FormData(form);
    if (!fields.get("time")) throw new Error("Enter a time first.");
    const [time, name, date] = ["time", "label", "date"].map((key) => fields.get(key));
    await this.#createItem(form, "alarms", { time, name, date: date || null, repeat: fields.getAll("repeat").join() });
    this.#showAlarmForm(false);
  }

  async #createItem(form, path, body) {
    try {
      await this.#controls.sendCommand("POST", path, body);
      form.reset();
    } catch (error) {
      // With status 507 the item exists, so submitting the form again would duplicate it.
      if (error.status === 507) form.reset();
      throw error;
    }
  }

  #showAlarmForm(isVisible) {
    getElement("new-alarm").hidden = !isVisible;
    getElement("add-alarm").ariaExpanded = isVisible;
  }

  #createTimerRow({ id, name, ringing, paused }) {
    const sendRequest = (method, body) => this.#controls.sendCommand(method, `timers/${id}`, body);
    const label = `${name || "the"} timer`;
    const createExtendButton = (text, add_seconds, ariaLabel) =>
      Object.assign(createActionButton(text, () => sendRequest("PATCH", { add_seconds }), "icon"), { ariaLabel });
    const togglePaused = createHandler(() => sendRequest("PATCH", { paused: !paused }));
    return createElement(
      "li",
      { className: ringing ? "ringing" : paused ? "paused" : "" },
      createElement("span", { className: "name" }, name || "Timer"),
      createElement("time"),
      createElement(
        "span",
        { className: "row-actions" },
        !ringing && createExtendButton("−1", -60, `Remove a minute from ${label}`),
        createExtendButton("+1", 60, `Add a minute to ${label}`),
        !ringing && createIconButton(paused ? "play" : "pause", `${paused ? "Resume" : "Pause"} ${label}`, togglePaused),
        createIconButton("cross", `Cancel ${label}`, createHandler(() => sendRequest("DELETE"))),
      ),
    );
  }

  #createAlarmRow({ id, name, time, weekdays, ringing, snoozed }) {
    const createButton = (text, action) =>
      createActionButton(text, () => this.#controls.sendCommand("POST", `alarms/${id}/${action}`));
    const cancelAlarm = createHandler(() => this.#controls.sendCommand("DELETE", `alarms/${id}`));
    return createElement(
      "li",
      { className: ringing ? "ringing" : "" },
      createElement("span", { className: "name" }, createElement("time", {}, time), ` ${name}`, createElement("small")),
      createElement(
        "span",
        { className: "row-actions" },
        ringing && createButton("Snooze", "snooze"),
        ringing || snoozed ? createButton("Stop", "stop") : weekdays.length > 0 && createButton("Skip next", "skip"),
        !ringing && createIconButton("cross", `Cancel the ${time} alarm`, cancelAlarm),
      ),
    );
  }
}
