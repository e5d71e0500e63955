// One WebRTC call to the daemon. A closed call cannot be reopened; <roomside-voice> creates another to reconnect.

/** The first call makes the daemon import its WebRTC stack, which is slow on a small board. */
const OFFER_TIMEOUT_MS = 60000;

export class Call {
  room = null;
  api;
  #abortController = new AbortController();
  // No STUN or TURN server is needed: both peers are on the tailnet.
  #peer = new RTCPeerConnection({ iceServers: [] });

  constructor(api) {
    this.api = api;
  }

  /** Resolves when the peers are connected. After that, `onDisconnect` is called if the call is lost. */
  async open({ microphone, audioElement, agent, onEvent, onDisconnect }) {
    const peer = this.#peer;
    const { signal } = this.#abortController;
    peer.addTrack(microphone.getAudioTracks()[0], microphone);
    peer.ontrack = ({ track }) => (audioElement.srcObject = new MediaStream([track]));
    await peer.setLocalDescription();
    const body = { sdp: peer.localDescription.sdp, agent };
    const answer = await this.api.sendRequest("POST", "voice", { body, timeoutMs: OFFER_TIMEOUT_MS });
    this.room = answer.room;
    if (signal.aborted) return this.close();

    await new Promise((resolve, reject) => {
      let hasConnected = false;
      let roomState = null;
      const handleFailure = () =>
        hasConnected ? onDisconnect() : reject(new Error("No audio gets through. The tailnet must allow UDP to the device."));
      signal.addEventListener("abort", resolve);
      peer.onconnectionstatechange = () => {
        if (peer.connectionState === "failed") return handleFailure();
        const isConnected = peer.connectionState === "connected";
        // The "disconnected" state may recover by itself, but no audio reaches the daemon during it.
        if (hasConnected && roomState) onEvent({ type: "state", state: isConnected ? roomState : "reconnecting" });
        hasConnected ||= isConnected;
        if (isConnected) resolve();
      };
      const handleEvent = (event) => {
        const room = event.type === "snapshot" && event.rooms.find(({ name }) => name === this.room);
        roomState = (room || event).state ?? roomState;
        const isRoomClosed = event.type === "snapshot" ? !room : event.type === "room" && !event.open;
        if (isRoomClosed) handleFailure();
        else onEvent(room ? { ...room, type: "snapshot" } : event);
      };
      // If only the event stream fails, the call continues, and the next snapshot restores its state.
      this.api.followEvents({ room: this.room }, { onEvent: handleEvent, signal });
      peer.setRemoteDescription({ type: "answer", sdp: answer.sdp }).catch(reject);
    });
  }

  sendCommand(method, path, body) {
    return this.api.sendRequest(method, path, { body, query: { room: this.room } });
  }

  async close() {
    this.#abortController.abort();
    // The daemon also detects the disconnection, so a failure of this request leaks nothing.
    const request = this.room && this.api.sendRequest("DELETE", `voice/${this.room}`, { keepalive: true }).catch(() => {});
    this.#peer.close();
    await request;
  }
}
