// The dialog that enrols, lists and deletes speakers.

import { createActionButton, createHandler } from "./actions.js";
import { capitalizeText, createElement, formatTimestamp, getElement, setText } from "./dom.js";

/** The first enrolment also downloads the model. */
const ENROLMENT_TIMEOUT_MS = 600000;

export function bindSpeakersDialog(device, controls) {
  const dialog = getElement("speakers");
  const statusLine = dialog.querySelector("[role=status]");
  let enrolment = null;

  /** A modal dialog covers the toast, so errors go to its status line. */
  async function runAndRefresh(action) {
    try {
      await action();
      const { speakers } = await device.sendRequest("GET", "speakers");
      dialog.querySelector("ul").replaceChildren(...speakers.map(createRow));
    } catch (error) {
      setText(statusLine, capitalizeText(error.message));
    }
  }

  function createRow({ name, enrolled_at, agent, is_usable }) {
    const details = [formatTimestamp(Date.parse(enrolled_at) / 1000), agent, !is_usable && "needs enrolling again"];
    const deleteSpeaker = () => device.sendRequest("DELETE", `speakers/${encodeURIComponent(name)}`);
    return createElement(
      "li",
      {},
      createElement("span", { className: "name" }, name, createElement("small", {}, details.filter(Boolean).join(" · "))),
      createActionButton("Delete", () => confirm(`Delete the voiceprint of ${name}?`) && runAndRefresh(deleteSpeaker)),
    );
  }

  async function enrolSpeaker(form) {
    const name = form.elements.speaker.value.trim();
    if (!name) throw new Error("Enter a name first.");
    setText(statusLine, `${name}: talk or read aloud in ${controls.room.name} for about 20 seconds.`);
    enrolment = new AbortController();
    await controls.sendCommand("POST", "speakers", { name }, { timeoutMs: ENROLMENT_TIMEOUT_MS, signal: enrolment.signal });
    setText(statusLine, `${name} is enrolled.`);
    form.reset();
  }

  getElement("show-speakers").onclick = () => {
    setText(statusLine, "");
    dialog.showModal();
    runAndRefresh(() => {});
  };
  dialog.querySelector("form").onsubmit = createHandler(({ target }) => runAndRefresh(() => enrolSpeaker(target)));
  // Closing the request's connection stops the recording.
  dialog.onclose = () => enrolment?.abort();
}
