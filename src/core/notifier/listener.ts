import { waitUntil } from "cloudflare:workers";
import { objectStub } from "../../platform/bindings.ts";
import { limitExceeded, unavailable } from "../../protocol/errors.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import type { LocalUser } from "../../store/room/sync-leases.ts";
import type { Server } from "../server/server.ts";
import { holdLease } from "./leases.ts";
import {
  type DeviceWake,
  ECHO,
  type Handoff,
  PROFILE_WAKE,
  type Subscription,
  type TypingMessage,
  WAKE,
} from "./messages.ts";
import type { RoomNews } from "./room-news.ts";
import type { TypingChange } from "./typing-lists.ts";
import { notifierOf } from "./wake.ts";

/** How often a waiting sync reads again if its lease could not be stored. */
const POLL_WITHOUT_LEASE_MS = 2000;

const SUBSCRIPTION_HEADER = "Subscription";
/**
 * How long to wait for the object's first message. It is sent with the upgrade, so this time runs
 * out only if something broke.
 */
const FIRST_MESSAGE_MS = 10_000;
/** A socket that takes longer than this over an echo may be holding a wake. */
const ECHO_MS = 1000;
/** When to try again, for a user who has too many requests waiting. */
const TOO_MANY_RETRY_MS = 5000;

/**
 * The most reads that one waiting request makes. A wake that brings nothing for this client still
 * costs queries, and a Worker invocation may make only 1,000.
 */
export const READS_PER_REQUEST = 100;

/** Reads the subscription from the request that opens a socket to a notifier. */
export const subscriptionOf = ({ headers }: Request): Subscription =>
  JSON.parse(headers.get(SUBSCRIPTION_HEADER) ?? "") as Subscription;

/**
 * A sync's end of the WebSocket to its user's notifier. That object can hibernate while the sync
 * waits.
 */
export class Listener {
  /** Set if the lease could not be stored. No room will wake this listener, so it must poll. */
  polls = false;
  /** Set if the sync sends profiles, and so must read D1 when one has changed. */
  followsProfiles = false;
  readonly #socket: WebSocket | undefined;
  /** The state that the device's previous sync handed off, if the notifier still had it. */
  handedOff: string | undefined;
  /** The latest typing in each room, or undefined until the notifier's first message. */
  #typing: Map<RoomId, TypingChange> | undefined;
  /** The devices whose wakes have not been taken, or undefined if a plain wake came with them. */
  #devices: Set<number> | undefined = new Set();
  /** The news that has not been taken, or undefined if a plain wake came with it. */
  #news: RoomNews[] | undefined = [];
  #hasProfileWake = false;
  /** How many wakes of any kind the object has sent, and how many have been taken. */
  #received = 0;
  #consumed = 0;
  #closed = false;
  readonly #dropped = Promise.withResolvers<void>();
  #onWake: (() => void) | undefined;
  #onEcho: (() => void) | undefined;
  /** When the first of the changes since the last wait is due to be sent. */
  #dueAt = Infinity;

  /** Opens the socket, and returns once the notifier has sent its first message. */
  static async connect(server: Server, subscription: Subscription): Promise<Listener> {
    const { webSocket, status } = await notifierOf(server, subscription).fetch("https://sync/", {
      headers: { Upgrade: "websocket", [SUBSCRIPTION_HEADER]: JSON.stringify(subscription) },
    });
    if (status === 429) throw limitExceeded(TOO_MANY_RETRY_MS, "You have too many syncs waiting");
    if (!webSocket) throw new Error("The notifier did not open a socket");
    const listener = new Listener(webSocket);
    await listener.wakesBy(Date.now() + FIRST_MESSAGE_MS);
    if (listener.#typing) return listener;
    listener.close();
    throw unavailable("The sync was interrupted. Try again");
  }

  /** Connects and takes out a lease, for a confirmed caller who reads D1 at every wake. */
  static async open(server: Server, { userId, userKey }: LocalUser): Promise<Listener> {
    const leasing = holdLease(server, userId);
    const listener = await Listener.connect(server, { userId, userKey, typingAfter: Date.now() });
    listener.polls = !(await leasing);
    return listener;
  }

  /** Listens to a room's object, which sends a wake for each write and nothing else. */
  static async openOnRoom(server: Server, roomId: RoomId): Promise<Listener> {
    const { webSocket } = await objectStub(server, "ROOMS", roomId).fetch("https://room/", {
      headers: { Upgrade: "websocket" },
    });
    if (!webSocket) throw new Error("The room did not open a socket");
    return new Listener(webSocket);
  }

  /** A listener with no socket, for a request that will not wait. */
  static withoutSocket(): Listener {
    return new Listener(undefined);
  }

  private constructor(socket: WebSocket | undefined) {
    this.#socket = socket;
    if (!socket) return;
    // A wake may have been lost with the socket, so losing the socket counts as a plain wake.
    const drop = (): void => {
      this.#closed = true;
      this.#news = this.#devices = undefined;
      this.#dropped.resolve();
      this.#onEcho?.();
      this.#wake();
    };
    socket.addEventListener("message", ({ data }) => this.#receive(data as string));
    socket.addEventListener("close", drop);
    socket.addEventListener("error", drop);
    socket.accept();
  }

  get closed(): boolean {
    return this.#closed;
  }

  get typing(): TypingChange[] {
    return [...(this.#typing?.values() ?? [])];
  }

  /** Whether a plain wake has come since `takeDeviceWake` was last called, or may be on its way. */
  async mayHavePlainWake(): Promise<boolean> {
    if (!this.#devices || this.#socket?.readyState !== WebSocket.OPEN) return true;
    const { promise, resolve } = Promise.withResolvers<boolean>();
    const timer = setTimeout(() => resolve(true), ECHO_MS);
    this.#onEcho = () => resolve(!this.#devices);
    this.#socket.send(ECHO);
    return promise.finally(() => clearTimeout(timer));
  }

  /** Says whether a device's messages or key counts may have changed since the last call. */
  takeDeviceWake(deviceKey: number): boolean {
    const isWoken = this.#devices?.has(deviceKey) ?? true;
    this.#devices = this.#closed ? undefined : new Set();
    return isWoken;
  }

  /** Takes the news since the last call. It returns undefined if anything else may have changed. */
  takeNews(): RoomNews[] | undefined {
    const mustRead = this.polls || (this.followsProfiles && this.#hasProfileWake);
    const news = mustRead ? undefined : this.#news;
    this.#hasProfileWake = false;
    this.#news = this.#closed ? undefined : [];
    this.#consumed = this.#received;
    return news;
  }

  /** Waits until a change is due, or the deadline. Returns true if any has come since the last call. */
  async wakesBy(deadline: number): Promise<boolean> {
    const pollAt = Date.now() + POLL_WITHOUT_LEASE_MS;
    if (this.polls && pollAt < deadline) this.#dueAt = Math.min(this.#dueAt, pollAt);
    for (let hasEnded = false; !hasEnded && this.#dueAt > Date.now();) {
      const { promise, resolve } = Promise.withResolvers<boolean>();
      const timer = setTimeout(() => resolve(true), Math.min(this.#dueAt, deadline) - Date.now());
      this.#onWake = () => resolve(false);
      hasEnded = await promise;
      clearTimeout(timer);
    }
    const hasChanged = this.#dueAt < Infinity;
    this.#dueAt = Infinity;
    return hasChanged;
  }

  handOff(handoff: Omit<Handoff, "consumed">): void {
    if (this.#socket?.readyState !== WebSocket.OPEN) return;
    this.#socket.send(JSON.stringify({ ...handoff, consumed: this.#consumed } satisfies Handoff));
    // A message that is still being sent when its request ends would be cancelled.
    waitUntil(this.#dropped.promise);
  }

  close(): void {
    if (!this.#closed) this.#socket?.close(1000);
    this.#closed = true;
  }

  #receive(data: string): void {
    if (data === ECHO) return this.#onEcho?.();
    if (data === PROFILE_WAKE) return this.#receiveProfileWake();
    const message =
      data === WAKE ? undefined : (JSON.parse(data) as RoomNews | DeviceWake | TypingMessage);
    if (message && "typing" in message) return this.#receiveTyping(message);
    this.#received++;
    if (!message) this.#news = this.#devices = undefined;
    else if ("roomId" in message) this.#news?.push(message);
    else for (const deviceKey of message.deviceKeys) this.#devices?.add(deviceKey);
    this.#wake(message && "roomId" in message ? message.canWaitMs : 0);
  }

  #receiveProfileWake(): void {
    this.#hasProfileWake = true;
    if (this.followsProfiles) this.#wake();
    // A sync that has no use for the wake keeps it out of the next one's backlog.
    else if (this.#consumed === this.#received) this.#consumed++;
    this.#received++;
  }

  #receiveTyping({ typing, resumed, canWaitMs }: TypingMessage): void {
    this.#typing ??= new Map();
    for (const change of typing) this.#typing.set(change.roomId, change);
    this.handedOff ??= resumed?.state;
    for (const wake of resumed?.backlog ?? []) this.#receive(wake);
    this.#wake(canWaitMs);
  }

  #wake(delayMs = 0): void {
    this.#dueAt = Math.min(this.#dueAt, delayMs > 0 ? Date.now() + delayMs : 0);
    this.#onWake?.();
  }
}
