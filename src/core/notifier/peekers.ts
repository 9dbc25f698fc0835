import { WAKE } from "./messages.ts";

/**
 * The sockets of `GET /events` requests that peek into one room. Their users need not be members,
 * so the room has no other way to find them. The sockets hibernate, and a request that loses its
 * socket reads again.
 */
export class Peekers {
  readonly #state: DurableObjectState;

  constructor(state: DurableObjectState) {
    this.#state = state;
  }

  accept(): Response {
    const { 0: theirs, 1: ours } = new WebSocketPair();
    this.#state.acceptWebSocket(ours);
    return new Response(null, { status: 101, webSocket: theirs });
  }

  wake(): void {
    for (const socket of this.#state.getWebSockets()) {
      if (socket.readyState === WebSocket.OPEN) socket.send(WAKE);
    }
  }
}
