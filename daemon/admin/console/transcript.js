// The transcript: stored turns, unfinished runs, paging, and erasing with undo.

import { createActionButton, createHandler, showError } from "./actions.js";
import { createIconButton, getElement, setText } from "./dom.js";
import { createToolChip, createTurnElement, setBadge } from "./turn-view.js";

const PAGE_SIZE = 30;
const MAX_RENDERED_TURNS = 300;
const UNDO_WINDOW_MS = 6000;
const AUTOSCROLL_MARGIN_PIXELS = 60;

const getRunKey = (roomName, generation) => `${roomName} ${generation}`;

export class TranscriptView {
  #device;
  #list = getElement("turns");
  #scroller = getElement("scroller");
  /** The elements of unfinished runs, by `getRunKey`. */
  #runElements = new Map();
  /** The timers of erasures that can still be undone, by turn id. */
  #pendingErasures = new Map();
  #isAutoscrolling = true;
  #scrollFrame = 0;

  constructor(device) {
    this.#device = device;
    let previousTop = 0;
    this.#scroller.onscroll = ({ target: { scrollHeight, scrollTop, clientHeight } }) => {
      const isAtBottom = scrollHeight - scrollTop - clientHeight < AUTOSCROLL_MARGIN_PIXELS;
      this.#isAutoscrolling = isAtBottom || (this.#isAutoscrolling && scrollTop >= previousTop);
      previousTop = scrollTop;
    };
    new ResizeObserver(() => this.#scrollToLatest()).observe(this.#scroller);
    getElement("earlier").onclick = createHandler(() => this.#loadPage(this.#findStoredTurns()[0]?.dataset.id));
    getElement("erase").onclick = createHandler(async () => {
      if (!confirm("Erase every transcript from this device? This cannot be undone. Letta keeps its own history.")) return;
      await device.sendRequest("DELETE", "transcripts");
    });
    // Timers do not run in a closed page, so leaving it ends the undo window.
    const commitErasures = () => [...this.#pendingErasures.keys()].forEach((id) => this.#commitErasure(id));
    addEventListener("pagehide", commitErasures);
    document.addEventListener("visibilitychange", () => document.hidden && commitErasures());
  }

  /** Adds, updates and removes the elements of unfinished runs to match the device's status. */
  render({ isOperator, hasSeveralRooms }) {
    this.#list.classList.toggle("read-only", !isOperator);
    this.#list.classList.toggle("single-room", !hasSeveralRooms);
    const runs = new Map(
      this.#device.status.rooms.flatMap(({ name, runs }) =>
        runs.map((run) => [getRunKey(name, run.generation), { ...run, room: name }]),
      ),
    );
    for (const [key, element] of this.#runElements) {
      if (runs.has(key)) continue;
      element.remove();
      this.#runElements.delete(key);
    }
    for (const [key, run] of runs) {
      if (!this.#runElements.has(key)) {
        const element = createTurnElement({ ...run, tool_calls: run.tool_calls.map((name) => ({ name })) });
        element.classList.add("unfinished");
        this.#runElements.set(key, element);
        this.#list.append(element);
        this.#scrollToLatest();
      }
      setBadge(this.#runElements.get(key), run.phase);
    }
    this.#resolveAgentIds();
  }

  handleEvent(event) {
    const key = getRunKey(event.room, event.generation);
    const runElement = this.#runElements.get(key);
    switch (event.type) {
      case "snapshot":
        this.#runElements.clear();
        this.#list.replaceChildren();
        return void this.#loadPage().catch(showError);
      case "assistant_text":
        runElement?.querySelector(".reply").append(event.text);
        break;
      case "tool_call":
        // Text before a tool call is not part of the answer.
        runElement?.querySelector(".reply").replaceChildren();
        runElement?.querySelector(".tools").append(createToolChip(event));
        break;
      case "tool_result":
        runElement?.querySelector(".tools .unknown")?.classList.replace("unknown", event.ok ? "succeeded" : "failed");
        break;
      case "turn":
        runElement?.remove();
        this.#runElements.delete(key);
        this.#findStoredTurns(event.id).forEach((duplicate) => duplicate.remove());
        this.#list.insertBefore(this.#createStoredTurn(event), this.#list.querySelector(".unfinished"));
        this.#expandLatestWaterfall();
        break;
      case "deleted":
        this.#findStoredTurns(event.id).forEach((element) => element.remove());
        break;
      default:
        return;
    }
    this.#scrollToLatest();
  }

  /** The turns of an agent that shares its name record its id. */
  #resolveAgentIds() {
    for (const element of this.#list.querySelectorAll("[data-agent^=agent-]")) {
      setText(element, this.#device.getAgentName(element.dataset.agent));
    }
  }

  /** The element of the turn `id`, or of every stored turn if `id` is null. */
  #findStoredTurns(id) {
    return [...this.#list.querySelectorAll("[data-id]")].filter((element) => !id || element.dataset.id === id);
  }

  async #loadPage(before) {
    const query = { limit: PAGE_SIZE, ...(before && { before }) };
    const turns = await this.#device.sendRequest("GET", "transcripts", { query });
    const newTurns = turns.filter((turn) => !this.#findStoredTurns(turn.id).length);
    const distanceFromBottom = this.#scroller.scrollHeight - this.#scroller.scrollTop;
    getElement("earlier").hidden = turns.length < PAGE_SIZE;
    this.#list.prepend(...newTurns.toReversed().map((turn) => this.#createStoredTurn(turn)));
    this.#resolveAgentIds();
    if (!before) this.#expandLatestWaterfall();
    this.#scroller.scrollTop = this.#scroller.scrollHeight - (before ? distanceFromBottom : 0);
  }

  #createStoredTurn(turn) {
    const element = createTurnElement(
      turn,
      createIconButton("cross", "Erase this turn", () => this.#scheduleErasure(turn.id)),
      createActionButton("Undo erase", () => this.#cancelErasure(turn.id), "quiet undo"),
    );
    element.dataset.id = turn.id;
    element.classList.toggle("erasing", this.#pendingErasures.has(turn.id));
    return element;
  }

  #scheduleErasure(id) {
    this.#pendingErasures.set(id, setTimeout(() => this.#commitErasure(id), UNDO_WINDOW_MS));
    const [element] = this.#findStoredTurns(id);
    element.classList.add("erasing");
    element.querySelector(".undo").focus({ preventScroll: true });
  }

  #cancelErasure(id) {
    clearTimeout(this.#pendingErasures.get(id));
    this.#pendingErasures.delete(id);
    this.#findStoredTurns(id)[0]?.classList.remove("erasing");
  }

  async #commitErasure(id) {
    clearTimeout(this.#pendingErasures.get(id));
    this.#pendingErasures.delete(id);
    this.#findStoredTurns(id)[0]?.querySelector(".undo").toggleAttribute("disabled", true);
    try {
      await this.#device.sendRequest("DELETE", `transcripts/${id}`, { keepalive: true });
    } catch (error) {
      if (error.status === 404) return; // Another client erased it first.
      this.#findStoredTurns(id)[0]?.querySelector(".undo").toggleAttribute("disabled", false);
      this.#cancelErasure(id);
      showError(error);
    }
  }

  #expandLatestWaterfall() {
    const previous = this.#list.querySelector("details.latest");
    previous?.toggleAttribute("open", false);
    previous?.classList.remove("latest");
    const latest = [...this.#list.querySelectorAll("details")].at(-1);
    latest?.classList.add("latest");
    latest?.toggleAttribute("open", true);
  }

  /** Does nothing if the user has scrolled up. */
  #scrollToLatest() {
    if (!this.#isAutoscrolling) return;
    while (this.#list.children.length > MAX_RENDERED_TURNS) {
      this.#list.firstChild.remove();
      getElement("earlier").hidden = false;
    }
    // At most once a frame: scrolling forces a layout, which takes seconds if done for each token of a long reply.
    this.#scrollFrame ||= requestAnimationFrame(() => {
      this.#scrollFrame = 0;
      if (this.#isAutoscrolling) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    });
  }
}
