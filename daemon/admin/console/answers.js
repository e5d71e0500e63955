// The answers of background runs that have not been spoken yet.

import { createActionButton } from "./actions.js";
import { createElement, formatTimestamp, getElement, renderIfChanged } from "./dom.js";

export function renderWaitingAnswers(device) {
  const answers = device.status.waiting_answers;
  getElement("waiting").hidden = !answers.length;
  renderIfChanged(getElement("answers"), answers, () =>
    answers.map(({ id, agent, text, reply, answered_at }) =>
      createElement(
        "li",
        {},
        createElement("span", { className: "name" }, device.getAgentName(agent), createElement("small", {}, formatTimestamp(answered_at), text && ` · ${text}`)),
        createActionButton("Dismiss", () => device.sendRequest("DELETE", `answers/${id}`)),
        createElement("p", { tabIndex: 0 }, reply),
      ),
    ),
  );
}
