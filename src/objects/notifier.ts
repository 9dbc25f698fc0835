import { DurableObject } from "cloudflare:workers";
import { type CommitNews, newsFor } from "../core/listeners/commit-news.ts";
import { Handoffs } from "../core/notifier/handoffs.ts";
import { subscriptionOf } from "../core/notifier/listener.ts";
import {
  type DeviceWake,
  ECHO,
  type Handoff,
  PROFILE_WAKE,
  type TypingMessage,
  WAKE,
} from "../core/notifier/messages.ts";
import { type RoomTyping, TypingLists } from "../core/notifier/typing-lists.ts";
import { reportPosition } from "../core/server/stream-head.ts";
import { Alarm } from "../platform/alarm.ts";
import type { Env } from "../platform/bindings.ts";
import { BACKUP_LIMITS } from "../platform/limits/backup.ts";
import type { RoomId, UserId } from "../protocol/identifiers.ts";
import { notePosition } from "../store/database/stream.ts";
import type { LocalUser } from "../store/room/sync-leases.ts";

/** With this many for each of its users, an object is still within Cloudflare's 32,768 sockets. */
const SOCKETS_PER_USER = 120;
/**
 * News is replaced by a plain wake if its copies for one user's sockets would be longer than this.
 * So no room or user can make one call fill the memory that all of the object's users share.
 */
const NEWS_CHARACTERS_PER_USER = 64_000;
/** How long a sync delays the news that typing stopped, to send it with the typed message. */
const TYPING_STOP_WAIT_MS = 500;

/** What the object remembers of a socket while it hibernates. */
interface Attachment {
  userId: UserId;
  /** How many wakes have been sent on it. */
  count: number;
}

const attachmentOf = (socket: WebSocket): Attachment =>
  socket.deserializeAttachment() as Attachment;

const isOpen = ({ readyState }: WebSocket): boolean => readyState === WebSocket.OPEN;

/**
 * The notifier, one per group of local users. It holds the sockets of their waiting syncs, each
 * tagged with its user, and the typing in their rooms. Both survive eviction, and the handoffs
 * between syncs do not. The Worker does the waiting, so that this object can hibernate: every method
 * returns at once, and only the alarm makes an outgoing call.
 */
export class NotifierObject extends DurableObject<Env> {
  readonly #alarm = new Alarm(this.ctx.storage);
  readonly #typing = new TypingLists(this.ctx.storage.kv);
  readonly #handoffs = new Handoffs();
  readonly #instanceId = crypto.randomUUID();

  constructor(ctx: DurableObjectState, env: Env) {
    super(ctx, env);
    ctx.setWebSocketAutoResponse(new WebSocketRequestResponsePair(ECHO, ECHO));
  }

  /** Opens a socket for a sync, and sends it the typing and the handoff that are waiting. */
  override fetch(request: Request): Response {
    const subscription = subscriptionOf(request);
    const { userId, userKey, typingAfter } = subscription;
    if (this.#openSockets(userId).length >= SOCKETS_PER_USER)
      return new Response(null, { status: 429 });
    const { 0: theirs, 1: ours } = new WebSocketPair();
    this.ctx.acceptWebSocket(ours, [userId]);
    const resumed = this.#handoffs.take(ours, subscription);
    ours.serializeAttachment({ userId, count: resumed?.backlog.length ?? 0 } satisfies Attachment);
    const typing = this.#typing.read(userKey, typingAfter);
    ours.send(JSON.stringify({ typing, resumed } satisfies TypingMessage));
    return new Response(null, { status: 101, webSocket: theirs });
  }

  override webSocketMessage(socket: WebSocket, message: string): void {
    this.#handoffs.keep(socket, attachmentOf(socket), JSON.parse(message) as Handoff);
  }

  override webSocketClose(socket: WebSocket): void {
    this.#handoffs.forgetSocket(attachmentOf(socket).userId, socket);
    socket.close();
  }

  /**
   * Makes the users' waiting syncs, and each device's next one, read again, and says if any heard.
   * `unreported` is a stream position that the caller has not reported, which the alarm passes to
   * `reportPosition`.
   */
  async wake(users: readonly LocalUser[], unreported?: number): Promise<boolean> {
    const heard = users.filter(({ userId }) => this.#sendWake(userId, () => WAKE));
    if (unreported !== undefined) {
      notePosition(unreported);
      await this.#alarm.ringWithin(BACKUP_LIMITS.reportPositionMs);
    }
    return heard.length > 0;
  }

  /** Gives a plain wake to everybody who has a socket or a handoff, and says if anybody has. */
  wakeAll(): boolean {
    const waiting = this.ctx.getWebSockets().map((socket) => attachmentOf(socket).userId);
    const userIds = new Set([...waiting, ...this.#handoffs.userIds]);
    for (const userId of userIds) this.#sendWake(userId, () => WAKE);
    return userIds.size > 0;
  }

  /**
   * Gives each user's syncs their own news of a room's plain commits, so that they need not read D1,
   * and says if any heard.
   */
  deliverNews(
    users: readonly LocalUser[],
    roomId: RoomId,
    commits: readonly CommitNews[],
  ): boolean {
    const heard = users.filter((user) =>
      this.#sendWake(user.userId, () => {
        const news = JSON.stringify(newsFor(user, roomId, commits));
        const copies = Math.max(1, this.#openSockets(user.userId).length);
        return news.length * copies <= NEWS_CHARACTERS_PER_USER ? news : WAKE;
      }),
    );
    return heard.length > 0;
  }

  /** Makes these devices' syncs read their user's sync object. */
  wakeDevices({ userId }: LocalUser, deviceKeys: readonly number[]): void {
    this.#sendWake(userId, () => JSON.stringify({ deviceKeys } satisfies DeviceWake));
  }

  /** Makes those of the users' syncs that follow profiles read again. */
  wakeForProfiles(users: readonly LocalUser[]): void {
    for (const { userId } of users) this.#sendWake(userId, () => PROFILE_WAKE);
  }

  setTyping(members: readonly LocalUser[], typing: RoomTyping): void {
    const userKeys = members.map(({ userKey }) => userKey);
    const set = this.#typing.set(typing, userKeys);
    if (!set) return;
    const canWaitMs = set.hasStart ? 0 : TYPING_STOP_WAIT_MS;
    const message: TypingMessage = { typing: [set.change], canWaitMs };
    const json = JSON.stringify(message);
    for (const { userId } of members)
      for (const socket of this.#openSockets(userId)) socket.send(json);
  }

  /** Changes whenever the object loses its memory, by which the doctor sees that it hibernated. */
  instanceId(): string {
    return this.#instanceId;
  }

  override async alarm(): Promise<void> {
    this.#alarm.rang();
    await reportPosition(this.env);
  }

  #openSockets(userId: UserId): WebSocket[] {
    return this.ctx.getWebSockets(userId).filter(isOpen);
  }

  /**
   * Returns whether the user has a socket or a handoff to hear the wake. A socket that is closing is
   * counted too, since its handoff may not have arrived yet.
   */
  #sendWake(userId: UserId, makeWake: () => string): boolean {
    const sockets = this.ctx.getWebSockets(userId);
    if (sockets.length === 0 && !this.#handoffs.takesWakes(userId)) return false;
    const wake = makeWake();
    this.#handoffs.add(userId, sockets, wake);
    for (const socket of sockets) {
      const count = attachmentOf(socket).count + 1;
      socket.serializeAttachment({ userId, count } satisfies Attachment);
      if (isOpen(socket)) socket.send(wake);
    }
    return true;
  }
}
