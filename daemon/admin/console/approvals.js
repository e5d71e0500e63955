// The console's pending confirmations from every room, and notices for those that timed out.

import { createActionButton, createHandler } from "./actions.js";
import { createConfirmationContent, describeTimeout, updateExpiryCountdowns } from "./confirmation.js";
import { createElement, getElement, renderIfChanged } from "./dom.js";

export class ApprovalsPanel {
  #device;
  /** Text by room name. */
  #timeoutNotices = new Map();

  constructor(device) {
    this.#device = device;
  }

  /** Call it before the event is applied to `room`. */
  handleEvent(event, room) {
    if (event.type === "confirmation") this.#timeoutNotices.delete(event.room);
    if (event.type === "confirmed" && event.reason === "timeout" && room?.confirmation) {
      this.#timeoutNotices.set(event.room, describeTimeout(room.confirmation));
    }
  }

  render() {
    const pending = this.#device.status.rooms
      .filter((room) => room.confirmation)
      .map(({ name, confirmation: { id, question, actions, expires_at } }) => [name, { id, question, actions, expires_at }]);
    const notices = [...this.#timeoutNotices];
    renderIfChanged(getElement("approvals"), { pending, notices }, () => [
      ...pending.map(([roomName, confirmation]) => this.#createCard(roomName, confirmation)),
      ...notices.map(([roomName, text]) => this.#createNotice(roomName, text)),
    ]);
    updateExpiryCountdowns(getElement("approvals"), this.#device.api.deviceTime);
  }

  #createCard(roomName, confirmation) {
    const sendDecision = createHandler((approve) =>
      this.#device.sendCommand(roomName, "POST", `confirmations/${confirmation.id}`, { approve }),
    );
    return createElement(
      "section",
      { className: "card approval" },
      createElement("h2", {}, `Approval needed · ${getRoomLabel(roomName)}`),
      createConfirmationContent(confirmation, sendDecision),
    );
  }

  #createNotice(roomName, text) {
    const dismissNotice = () => {
      this.#timeoutNotices.delete(roomName);
      this.render();
    };
    return createElement(
      "section",
      { className: "card notice" },
      createElement("p", {}, createElement("b", {}, `${getRoomLabel(roomName)}: `), text),
      createActionButton("Dismiss", dismissNotice),
    );
  }
}

const getRoomLabel = (name) => (name.startsWith("browser-") ? "browser call" : name);
