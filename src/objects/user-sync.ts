import { DurableObject } from "cloudflare:workers";
import type { Env } from "../platform/bindings.ts";

/**
 * One per local user. It holds the sockets of that user's waiting syncs, which hibernate with it
 * and so survive eviction. The Worker does the waiting: no request stays open here.
 */
export class UserSyncObject extends DurableObject<Env> {
  /** Opens a socket for a sync. */
  override fetch(): Response {
    const { 0: theirs, 1: ours } = new WebSocketPair();
    this.ctx.acceptWebSocket(ours);
    return new Response(null, { status: 101, webSocket: theirs });
  }

  /** Tells every waiting sync to read again. */
  wake(): void {
    for (const socket of this.ctx.getWebSockets()) {
      if (socket.readyState === WebSocket.OPEN) socket.send("wake");
    }
  }

  override webSocketClose(socket: WebSocket): void {
    socket.close();
  }
}
