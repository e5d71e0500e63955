// The console's copy of the device's status, kept current from the event stream and by polling.

import { ApiClient, ConnectionError } from "./api-client.js";

const POLL_INTERVAL_MS = 5000;
const POLLS_PER_AGENT_REFRESH = 6;
const RETRY_DELAY_MS = 200;
/** Events after which `/status` is fetched again. */
const REFRESH_EVENTS = ["health", "reloaded", "room", "timers", "answers"];

export class DeviceModel {
  api = new ApiClient();
  status = null;
  /** Null until Letta has listed them. */
  agents = null;
  isConnected = false;

  #onChange;
  #onEvent;
  #subscription = null;
  /** Incremented by each event that changes `status`, so that an older response does not overwrite it. */
  #revision = 0;
  #isRefreshing = false;

  /** `onEvent(event, room)` is called before the event is applied; `onChange()` after `status` changed. */
  constructor({ onChange, onEvent }) {
    this.#onChange = onChange;
    this.#onEvent = onEvent;
  }

  start() {
    document.addEventListener("visibilitychange", () => this.#resubscribe());
    this.#resubscribe();
    let pollCount = 0;
    setInterval(() => {
      if (!this.isConnected || document.hidden) return;
      this.refreshStatus();
      if (++pollCount % POLLS_PER_AGENT_REFRESH === 0) this.refreshAgents();
    }, POLL_INTERVAL_MS);
  }

  findRoom(name) {
    return this.status?.rooms.find((room) => room.name === name);
  }

  /** The name of `agent`, which is a name or an id. */
  getAgentName(agent) {
    return this.agents?.find(({ id }) => id === agent)?.name ?? agent;
  }

  /** Like `ApiClient.sendRequest`, but a request with no response marks the connection as lost. */
  async sendRequest(method, path, options) {
    const subscription = this.#subscription;
    try {
      return await this.api.sendRequest(method, path, options);
    } catch (error) {
      if (error instanceof ConnectionError && subscription === this.#subscription) {
        this.#markDisconnected();
        this.#resubscribe();
      }
      throw error;
    }
  }

  sendCommand(roomName, method, path, body, options = {}) {
    return this.sendRequest(method, path, { body, query: { room: roomName }, ...options });
  }

  async refreshStatus() {
    const revision = ++this.#revision;
    if (this.#isRefreshing) return;
    this.#isRefreshing = true;
    const status = await this.sendRequest("GET", "status").catch(() => null);
    this.#isRefreshing = false;
    if (!status) return;
    if (revision !== this.#revision) return void setTimeout(() => this.refreshStatus(), RETRY_DELAY_MS);
    this.api.synchronizeClock(status.time);
    this.status = status;
    this.#onChange();
  }

  async refreshAgents() {
    // On failure the last list stays, and the health panel shows why Letta is unreachable.
    this.agents = await this.api.sendRequest("GET", "agents").catch(() => this.agents);
    this.#onChange();
  }

  /** A hidden tab closes its stream, so it costs the device nothing, and gets a new snapshot when shown. */
  #resubscribe() {
    this.#subscription?.abort();
    this.#subscription = new AbortController();
    if (document.hidden) return;
    const handlers = { onEvent: (event) => this.#applyEvent(event), onDisconnect: () => this.#markDisconnected() };
    this.api.followEvents({ levels: true }, { ...handlers, signal: this.#subscription.signal });
  }

  #markDisconnected() {
    this.isConnected = false;
    if (this.status) this.#onChange();
  }

  #applyEvent(event) {
    const room = this.findRoom(event.room);
    this.#onEvent(event, room);
    const updateRoom = (fields) => {
      this.#revision++;
      if (room) Object.assign(room, fields);
      this.#onChange();
    };
    switch (event.type) {
      case "snapshot":
        this.isConnected = true;
        this.status = event;
        return updateRoom({}), this.refreshAgents();
      case "level":
        if (room) room.level_db = event.db;
        return;
      case "state":
      case "muted":
      case "volume":
      case "agent":
      case "runs":
        return updateRoom(event.type in event ? { [event.type]: event[event.type] } : {});
      case "confirmation":
        return updateRoom({ confirmation: event });
      case "confirmation_deadline":
        return updateRoom({ confirmation: room?.confirmation && { ...room.confirmation, expires_at: event.expires_at } });
      case "confirmed":
        return updateRoom({ confirmation: null });
      case "turn":
        return updateRoom({ runs: room?.runs.filter((run) => run.generation !== event.generation) });
      case "health":
      case "reloaded":
        this.refreshAgents();
    }
    if (REFRESH_EVENTS.includes(event.type)) this.refreshStatus();
  }
}
