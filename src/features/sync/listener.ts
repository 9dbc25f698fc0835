import { objectStub, type Placement } from "../../platform/bindings.ts";
import type { UserId } from "../../protocol/identifiers.ts";

/** A sync's end of the socket to its user's object. While it waits, the object may hibernate. */
export class Listener {
  readonly #socket: WebSocket;
  #woken = false;
  #closed = false;
  #onWake: (() => void) | undefined;

  static async open(placement: Placement, userId: UserId): Promise<Listener> {
    const { webSocket } = await objectStub(placement, "USER_SYNCS", userId).fetch("https://sync/", {
      headers: { Upgrade: "websocket" },
    });
    if (!webSocket) throw new Error("The sync object did not open a socket");
    return new Listener(webSocket);
  }

  private constructor(socket: WebSocket) {
    this.#socket = socket;
    const wake = (): void => {
      this.#woken = true;
      this.#onWake?.();
    };
    // A wake may have been lost with the socket, so losing it counts as one.
    const drop = (): void => {
      this.#closed = true;
      wake();
    };
    socket.addEventListener("message", wake);
    socket.addEventListener("close", drop);
    socket.addEventListener("error", drop);
    socket.accept();
  }

  get closed(): boolean {
    return this.#closed;
  }

  /** Whether a wake has come since the last call, or comes by the deadline. */
  async wakesBy(deadline: number): Promise<boolean> {
    if (!this.#woken) {
      const { promise, resolve } = Promise.withResolvers<void>();
      const timer = setTimeout(resolve, deadline - Date.now());
      this.#onWake = resolve;
      await promise;
      clearTimeout(timer);
    }
    const woken = this.#woken;
    this.#woken = false;
    return woken;
  }

  close(): void {
    if (!this.#closed) this.#socket.close(1000);
    this.#closed = true;
  }
}
