// The admin API's client, shared by the console and <roomside-voice>.

const REQUEST_TIMEOUT_MS = 8000;
/** The daemon refuses a write that arrives later than this. It is shorter than the timeout. */
const DELIVERY_DEADLINE_SECONDS = 5;
/** The daemon sends a heartbeat every 10 s. */
const STREAM_TIMEOUT_MS = 15000;
const RECONNECT_DELAY_MS = 2000;

/** A request got no response. */
export class ConnectionError extends Error {}

export class ApiClient {
  #baseUrl;
  #clockOffsetSeconds = null;

  /** `baseUrl` is the daemon's address. The default is the one that served this file. */
  constructor(baseUrl) {
    this.#baseUrl = baseUrl ? baseUrl.replace(/\/?$/, "/") : new URL(".", import.meta.url);
  }

  /** The device's clock, in Unix seconds. */
  get deviceTime() {
    return Date.now() / 1000 + this.#clockOffsetSeconds;
  }

  synchronizeClock(deviceTime) {
    this.#clockOffsetSeconds = deviceTime - Date.now() / 1000;
  }

  /** Resolves to the decoded JSON response. Rejects with an Error whose message is fit to display. */
  async sendRequest(method, path, { body, query, keepalive, signal: callerSignal, timeoutMs = REQUEST_TIMEOUT_MS } = {}) {
    const headers = body ? { "Content-Type": "application/json" } : {};
    if (method !== "GET" && this.#clockOffsetSeconds !== null) {
      headers["Roomside-Deadline"] = this.deviceTime + DELIVERY_DEADLINE_SECONDS;
    }
    const signal = AbortSignal.any([AbortSignal.timeout(timeoutMs), callerSignal].filter(Boolean));
    let response, text;
    try {
      response = await fetch(this.#getUrl(path, query), { method, headers, body: JSON.stringify(body), keepalive, signal });
      text = await response.text();
    } catch {
      if (callerSignal?.aborted) throw new Error("Cancelled.");
      throw new ConnectionError(
        signal.aborted
          ? `Roomside did not answer within ${timeoutMs / 1000} seconds.`
          : "Roomside cannot be reached, or does not accept this page's origin.",
      );
    }
    const result = text && response.headers.get("Content-Type") === "application/json" ? JSON.parse(text) : null;
    if (response.ok) return result;
    throw Object.assign(new Error(result?.detail ?? `Roomside answered ${response.status}.`), { status: response.status });
  }

  /** Follows the event stream, reconnecting, until `signal` aborts. Each connection begins with a `snapshot`. */
  async followEvents(query, { onEvent, onDisconnect, signal }) {
    while (!signal.aborted) {
      await this.#readEventStream(query, onEvent, signal).catch(() => {});
      if (signal.aborted) return;
      onDisconnect?.();
      await new Promise((resolve) => setTimeout(resolve, RECONNECT_DELAY_MS));
    }
  }

  /** Uses fetch because EventSource hides heartbeats, so it cannot detect a silent connection. */
  async #readEventStream(query, onEvent, signal) {
    const watchdog = new AbortController();
    const startWatchdog = () => setTimeout(() => watchdog.abort(), STREAM_TIMEOUT_MS);
    let timer = startWatchdog();
    try {
      const response = await fetch(this.#getUrl("events", query), { signal: AbortSignal.any([signal, watchdog.signal]) });
      if (!response.ok) return;
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let partialLine = "";
      for (let chunk; !(chunk = await reader.read()).done && !signal.aborted; ) {
        clearTimeout(timer);
        timer = startWatchdog();
        const lines = chunk.value.split("\n");
        lines[0] = partialLine + lines[0];
        partialLine = lines.pop();
        for (const line of lines.filter((line) => line.startsWith("data:"))) {
          const event = JSON.parse(line.slice(5));
          if (event.type === "snapshot") this.synchronizeClock(event.time);
          try {
            onEvent(event);
          } catch (error) {
            reportError(error);
          }
        }
      }
    } finally {
      clearTimeout(timer);
      watchdog.abort();
    }
  }

  #getUrl(path, query = {}) {
    return `${new URL(`api/v1/${path}`, this.#baseUrl)}?${new URLSearchParams(query)}`;
  }
}
