// Event handlers that call the API: error toasts, and protection against repeated activation.

import { capitalizeText, createElement, getElement } from "./dom.js";

const TOAST_MS = 3500;
const ERROR_TOAST_MS = 8000;
const DOUBLE_TAP_MS = 500;
const DOUBLE_TAP_PIXELS = 24;

let toastTimer;

export function showToast(text, { isError = false } = {}) {
  Object.assign(getElement("toast"), { textContent: text, className: isError ? "bad" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (getElement("toast").textContent = ""), isError ? ERROR_TOAST_MS : TOAST_MS);
}

export const showError = (error) => showToast(capitalizeText(error.message), { isError: true });

/** Returns an event handler that shows the error if `action` fails, and ignores events while it runs. */
export function createHandler(action) {
  let isRunning = false;
  return async (event) => {
    if (event?.type === "submit") event.preventDefault();
    if (isRunning) return;
    isRunning = true;
    try {
      await action(event);
    } catch (error) {
      showError(error);
    } finally {
      isRunning = false;
    }
  };
}

export const createActionButton = (label, action, className = "quiet") =>
  createElement("button", { type: "button", className, onclick: createHandler(action) }, label);

/** Discards the second click of a double tap, which may land on a button that has just moved under it. */
export function suppressDoubleTaps() {
  let previous = null;
  const filterClick = (event) => {
    const isRepeatedTap =
      event.pointerType === "touch" &&
      event.timeStamp - previous?.timeStamp < DOUBLE_TAP_MS &&
      Math.hypot(event.clientX - previous.clientX, event.clientY - previous.clientY) < DOUBLE_TAP_PIXELS;
    previous = event;
    if ((event.detail > 1 || isRepeatedTap) && event.target.closest("button")) {
      event.preventDefault();
      event.stopPropagation();
    }
  };
  addEventListener("click", filterClick, { capture: true });
}
