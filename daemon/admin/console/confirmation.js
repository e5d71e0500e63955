// The content of a confirmation, shared by the console and <roomside-voice>.

import { createElement, formatCountdown } from "./dom.js";

/** Control and format characters are escaped: they could hide or reorder part of an argument. */
function formatArgument(value) {
  const text = typeof value === "string" && value ? value : JSON.stringify(value, null, 2);
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
}

/** The question, then every argument in full, then the buttons. `onDecision` receives true to approve. */
export function createConfirmationContent({ question, actions, expires_at }, onDecision) {
  const createCall = ({ tool, arguments: parameters }) =>
    createElement(
      "div",
      { className: "call" },
      createElement("code", {}, tool),
      createElement(
        "dl",
        {},
        Object.entries(parameters).map(([name, value]) => [
          createElement("dt", {}, formatArgument(name)),
          createElement("dd", {}, formatArgument(value)),
        ]),
      ),
    );
  return [
    // The question is worded for speech. Where the calls follow, it only repeats them, so it is abbreviated.
    createElement("p", { className: actions.length ? "abbreviated" : "" }, question),
    ...actions.map(createCall),
    createElement(
      "div",
      { className: "buttons" },
      createElement("button", { className: "primary", onclick: () => onDecision(true) }, "Approve"),
      createElement("button", { onclick: () => onDecision(false) }, "Deny"),
      expires_at && createElement("span", { className: "expiry", role: "timer", "data-expires-at": expires_at }),
    ),
  ];
}

export function updateExpiryCountdowns(container, deviceTime) {
  for (const element of container.querySelectorAll("[data-expires-at]")) {
    element.textContent = `Denied automatically in ${formatCountdown(element.dataset.expiresAt - deviceTime)}`;
  }
}

export function describeTimeout({ actions }) {
  const tools = actions.map((action) => action.tool).join(", ");
  return `Nobody answered in time, so ${tools ? `${tools} did not run` : "the request was not sent"}.`;
}
