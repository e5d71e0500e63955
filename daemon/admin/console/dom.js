// DOM helpers and labels shared by the console and <roomside-voice>.

export const STATE_LABELS = {
  idle: "Idle",
  listening: "Listening",
  thinking: "Thinking",
  tool_working: "Using a tool",
  confirming: "Waiting for approval",
  speaking: "Speaking",
  interrupted: "Interrupted",
  closed: "Closed",
};

const ICON_PATHS = {
  microphone: "M12 3a3 3 0 0 0-3 3v5a3 3 0 0 0 6 0V6a3 3 0 0 0-3-3ZM5.5 11a6.5 6.5 0 0 0 13 0M12 17.5V21",
  cross: "M6.5 6.5l11 11M17.5 6.5l-11 11",
  pause: "M9 6v12M15 6v12",
  play: "M8 6v12l10-6Z",
};

export const getElement = (id) => document.getElementById(id);

/** String children become text nodes, so untrusted text is never parsed as markup. Falsy children are skipped. */
export function createElement(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-") || key === "part") element.setAttribute(key, value);
    else element[key] = value;
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export function createIcon(name) {
  const createSvgElement = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const svg = createSvgElement("svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(createSvgElement("path")).setAttribute("d", ICON_PATHS[name]);
  return svg;
}

export const createIconButton = (iconName, ariaLabel, onclick) =>
  createElement("button", { type: "button", className: "icon", ariaLabel, onclick }, createIcon(iconName));

const renderedJson = new WeakMap();

/** Replaces the children of `element` only if `data` changed, which preserves focus and text selection. */
export function renderIfChanged(element, data, createChildren) {
  const json = JSON.stringify(data);
  if (renderedJson.get(element) === json) return;
  renderedJson.set(element, json);
  element.replaceChildren(...createChildren(data).filter(Boolean));
}

/** Assigns only a different text, so that a live region does not announce it again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const capitalizeText = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function formatCountdown(seconds) {
  const total = Math.max(0, Math.ceil(seconds));
  const padField = (value) => String(Math.floor(value) % 60).padStart(2, "0");
  const prefix = total >= 3600 ? `${Math.floor(total / 3600)}:${padField(total / 60)}` : Math.floor(total / 60);
  return `${prefix}:${padField(total)}`;
}

export function formatDuration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [unitSeconds, unit] = units.find(([unitSeconds]) => seconds >= unitSeconds) ?? [1, "s"];
  return `${Math.floor(seconds / unitSeconds)} ${unit}`;
}

/** The time of day, with the date unless it is today. */
export function formatTimestamp(unixTime) {
  const date = new Date(unixTime * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { timeStyle: "short", dateStyle: isToday ? undefined : "medium" });
}
