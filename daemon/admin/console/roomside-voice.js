// <roomside-voice agent="Frita">: talk to a Letta agent from any page. docs/admin.md describes it.

import { ApiClient } from "./api-client.js";
import { Call } from "./call.js";
import { createConfirmationContent, describeTimeout, updateExpiryCountdowns } from "./confirmation.js";
import { STATE_LABELS, createElement, createIcon } from "./dom.js";

const LABELS = {
  ...STATE_LABELS,
  idle: "Listening",
  off: "Talk",
  connecting: "Connecting…",
  reconnecting: "Reconnecting…",
};
const RECONNECT_DELAYS_SECONDS = [0, 1, 2, 4, 8, 15];
const COUNTDOWN_INTERVAL_MS = 500;

const style = new CSSStyleSheet();
style.replaceSync(`
  :host { display: block; --state-color: var(--roomside-accent, #0f766e); }
  :host([hidden]), [hidden] { display: none !important; }
  :host([state=idle]), :host([state=listening]), :host([state=interrupted]) { --state-color: var(--roomside-listening, #15803d); }
  :host([state=thinking]) { --state-color: var(--roomside-thinking, #7c3aed); }
  :host([state=tool_working]), :host([state=confirming]) { --state-color: var(--roomside-working, #b45309); }
  :host([state=speaking]) { --state-color: var(--roomside-speaking, #2563eb); }
  :host([state$=connecting]) { --state-color: #6b7280; }
  [part=row] { display: flex; align-items: center; gap: .9em; }
  button { font: inherit; cursor: pointer; }
  button:focus-visible { outline: 2px solid currentColor; outline-offset: 3px; }
  [part=button] { flex: none; position: relative; display: grid; place-items: center; width: 3.4em; height: 3.4em;
    padding: 0; border: 0; border-radius: 50%; color: inherit; background: var(--state-color); transition: background .2s; }
  [part=button]:hover { filter: brightness(1.12); }
  [aria-pressed=true]::after { content: ""; position: absolute; inset: 0; border-radius: 50%;
    border: 2px solid var(--state-color); animation: ring 1.6s ease-out infinite; }
  @keyframes ring { to { transform: scale(1.35); opacity: 0; } }
  @media (prefers-reduced-motion: reduce) { [aria-pressed=true]::after { animation: none; inset: -4px; } }
  svg { width: 1.6em; fill: none; stroke: #fff; stroke-width: 1.9; stroke-linecap: round; }
  [part=words] { min-width: 0; }
  [part=state] { font-weight: 600; overflow-wrap: anywhere; }
  [part=caption] { font-size: .875em; opacity: .75; overflow: hidden; overflow-wrap: anywhere;
    display: -webkit-box; -webkit-box-orient: vertical; -webkit-line-clamp: 3; }
  [part=caption].error { opacity: 1; color: light-dark(#b91c1c, #fca5a5); -webkit-line-clamp: none; }
  [part=question] p { margin: .9em 0 .6em; overflow-wrap: anywhere; }
  [part=question] .abbreviated { overflow: hidden; white-space: nowrap; text-overflow: ellipsis; }
  [part=question] .call { margin-bottom: .6em; font-size: .875em; overflow-wrap: anywhere; }
  [part=question] code { font-weight: 600; }
  [part=question] dl { margin: .2em 0 0; }
  [part=question] dt { opacity: .75; }
  [part=question] dd { margin: 0 0 .2em 1em; font-family: ui-monospace, monospace; white-space: pre-wrap; }
  [part=question] .expiry { display: block; margin-top: .4em; font-size: .875em; opacity: .75; }
  [part=question] button { min-height: 2.6em; margin-right: .5em; padding: 0 1.1em; border-radius: .6em;
    border: 1px solid #8888; color: inherit; background: none; font-weight: 600; }
`);

class RoomsideVoice extends HTMLElement {
  static observedAttributes = ["agent"];

  #microphone = null;
  #call = null;
  /** Incremented by each start, stop and reconnection, so that stale asynchronous work can exit. */
  #epoch = 0;
  /** The agent of the call's room. Null until the first snapshot. */
  #roomAgent = null;
  #agentChanges = Promise.resolve();
  #reply = "";
  #isMuted = false;
  #confirmation = null;
  #countdownTimer = null;
  #audioElement = createElement("audio", { autoplay: true });
  #button = createElement("button", { part: "button", onclick: () => (this.state === "off" ? this.start() : this.stop()) });
  #label = createElement("div", { part: "state", role: "status" });
  #caption = createElement("div", { part: "caption" });
  #question = createElement("div", { part: "question", role: "alert", hidden: true });
  #handlePageHide = () => this.stop();

  constructor() {
    super();
    const root = this.attachShadow({ mode: "open" });
    root.adoptedStyleSheets = [style];
    this.#button.append(createIcon("microphone"));
    this.#button.ariaLabel = "Talk from this browser";
    const text = createElement("div", { part: "words" }, this.#label, this.#caption);
    root.append(createElement("div", { part: "row" }, this.#button, text), this.#question, this.#audioElement);
  }

  get agent() {
    return this.getAttribute("agent") || null;
  }

  set agent(name) {
    this.setAttribute("agent", name ?? "");
  }

  get state() {
    return this.getAttribute("state") ?? "off";
  }

  /** The call's room in the API, or null. */
  get room() {
    return this.#call?.room ?? null;
  }

  connectedCallback() {
    this.#showInactive();
    addEventListener("pagehide", this.#handlePageHide);
  }

  disconnectedCallback() {
    removeEventListener("pagehide", this.#handlePageHide);
    this.stop();
  }

  attributeChangedCallback() {
    if (this.state === "off") this.#setState("off");
    this.#applyAgentAttribute();
  }

  async start() {
    if (this.state !== "off") return;
    const epoch = ++this.#epoch;
    this.#setState("connecting");
    this.#setCaption("");
    try {
      if (!isSecureContext) throw new Error("Browsers give the microphone only to HTTPS pages: use tailscale serve.");
      const microphone = await navigator.mediaDevices
        .getUserMedia({ audio: { echoCancellation: true, channelCount: 1 } })
        .catch((error) => {
          throw new Error(`The microphone is unavailable: ${error.message}`);
        });
      if (epoch !== this.#epoch) return microphone.getTracks().forEach((track) => track.stop());
      this.#microphone = microphone;
      microphone.getAudioTracks()[0].onended = () => this.#stopWithError(new Error("The microphone was disconnected."));
      await this.#connect();
    } catch (error) {
      if (epoch === this.#epoch) this.#stopWithError(error);
    }
  }

  stop() {
    this.#epoch++;
    this.#call?.close();
    this.#microphone?.getTracks().forEach((track) => track.stop());
    this.#call = this.#microphone = this.#roomAgent = this.#audioElement.srcObject = null;
    this.#isMuted = false;
    this.#showInactive();
  }

  async #connect() {
    const call = (this.#call = new Call(new ApiClient(this.getAttribute("host"))));
    const agent = this.agent;
    const snapshot = Promise.withResolvers();
    await call.open({
      microphone: this.#microphone,
      audioElement: this.#audioElement,
      agent,
      onEvent: (event) => (event.type === "snapshot" && snapshot.resolve(event), this.#roomAgent && this.#handleEvent(event)),
      onDisconnect: () => this.#reconnect(),
    });
    if (call !== this.#call) return;
    const room = await snapshot.promise;
    this.#roomAgent = agent ?? room.agent;
    this.#handleEvent(room);
    this.#setCaption("Speak now, and interrupt whenever you like. Press again to hang up.");
    this.#applyAgentAttribute();
  }

  async #reconnect() {
    // A new call starts unmuted, which would reopen the microphone without consent.
    if (this.#isMuted) return this.stop();
    const epoch = ++this.#epoch;
    let lastError;
    this.#setState("reconnecting");
    this.#showConfirmation(null);
    for (const seconds of RECONNECT_DELAYS_SECONDS) {
      this.#roomAgent = null;
      await this.#call.close();
      await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
      if (epoch !== this.#epoch) return;
      try {
        return await this.#connect();
      } catch (error) {
        if (epoch !== this.#epoch) return;
        lastError = error;
      }
    }
    this.#stopWithError(lastError);
  }

  /** Changes are serialised, so that the last one wins. */
  #applyAgentAttribute() {
    this.#agentChanges = this.#agentChanges.then(async () => {
      const [call, agent] = [this.#call, this.agent];
      if (!this.#roomAgent || !agent || agent === this.#roomAgent) return;
      try {
        await call.sendCommand("PUT", "agent", { agent });
        if (call === this.#call) this.#roomAgent = agent;
      } catch (error) {
        // Continuing would send the user's speech to an agent other than the one that the page shows.
        if (call === this.#call) this.#stopWithError(error);
      }
    });
  }

  #handleEvent(event) {
    switch (event.type) {
      case "snapshot":
        this.#setMuted(event.muted);
        this.#showConfirmation(event.confirmation);
        this.#setState(event.state);
        break;
      case "state":
        if (event.state !== "closed") this.#setState(event.state);
        break;
      case "muted":
        this.#setMuted(event.muted);
        this.#setState(this.state);
        break;
      case "agent":
        // Follow a change made by voice or by another client, unless the page's own change is pending.
        if (!this.agent || this.agent === this.#roomAgent) this.agent = this.#roomAgent = event.agent;
        break;
      case "transcript":
        this.#reply = "";
        this.#setCaption(`“${event.text}”`);
        break;
      case "assistant_text":
        this.#setCaption((this.#reply += event.text));
        break;
      case "tool_call":
        this.#reply = "";
        this.#setCaption(event.name);
        break;
      case "confirmation":
        this.#showConfirmation(event);
        break;
      case "confirmation_deadline":
        if (this.#confirmation) this.#showConfirmation({ ...this.#confirmation, expires_at: event.expires_at });
        break;
      case "confirmed":
        if (event.reason === "timeout" && this.#confirmation) this.#setCaption(describeTimeout(this.#confirmation));
        this.#showConfirmation(null);
        break;
    }
    if (event.type !== "snapshot") this.#emitEvent("roomside-event", event);
  }

  /** Also disables the local track, so that no speech leaves the browser while the call is muted. */
  #setMuted(isMuted) {
    this.#isMuted = isMuted;
    this.#microphone.getAudioTracks()[0].enabled = !isMuted;
  }

  #showConfirmation(confirmation) {
    this.#confirmation = confirmation;
    this.#question.hidden = !confirmation;
    clearInterval(this.#countdownTimer);
    if (!confirmation) return this.#question.replaceChildren();
    const call = this.#call;
    const sendDecision = (approve) =>
      call.sendCommand("POST", `confirmations/${confirmation.id}`, { approve }).catch((error) => this.#setCaption(error));
    this.#question.replaceChildren(...createConfirmationContent(confirmation, sendDecision));
    const updateCountdown = () => updateExpiryCountdowns(this.#question, call.api.deviceTime);
    updateCountdown();
    this.#countdownTimer = setInterval(updateCountdown, COUNTDOWN_INTERVAL_MS);
  }

  #showInactive() {
    this.#setState("off");
    this.#showConfirmation(null);
    this.#setCaption("From this browser.");
  }

  #stopWithError(error) {
    this.stop();
    this.#setCaption(error);
    this.#emitEvent("roomside-error", { message: error.message });
  }

  #setCaption(content) {
    this.#caption.className = content instanceof Error ? "error" : "";
    this.#caption.role = content instanceof Error ? "alert" : null;
    this.#caption.textContent = content.message ?? content;
  }

  #setState(state) {
    const hasChanged = state !== this.state;
    this.setAttribute("state", state);
    this.#button.ariaPressed = state !== "off";
    const showsAgent = state === "off" && this.agent && !this.agent.startsWith("agent-");
    const showsMuted = this.#isMuted && (state === "idle" || state === "listening");
    this.#label.textContent = showsAgent ? `Talk to ${this.agent}` : showsMuted ? "Muted" : LABELS[state];
    if (hasChanged) this.#emitEvent("roomside-state", { state });
  }

  #emitEvent(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail, bubbles: true, composed: true }));
  }
}

if (!customElements.get("roomside-voice")) customElements.define("roomside-voice", RoomsideVoice);
