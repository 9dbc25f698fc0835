import { setTimeout as sleep } from "node:timers/promises";
import { SLIDING } from "../peers/element-x.ts";
import { type Json, ok, path, type Reply, type User } from "../support/index.ts";
import { RoomMirror } from "../support/mirror.ts";
import type { Audit } from "./audit.ts";
import { logged } from "./exchanges.ts";
import { PATIENCE_MS } from "./network.ts";
import type { Plan } from "./plan.ts";

const LONGEST_BACK_OFF_MS = 500;
const MOST_PAGES = 100;

const epochIn = (token: string): string => token.split("_")[1];

/** Repeats a request, unchanged, until the server has answered it one way or the other. */
export async function persist(request: () => Promise<Reply>): Promise<Reply> {
  const deadline = Date.now() + 2 * PATIENCE_MS;
  for (let wait = 25; ; wait = Math.min(wait * 2, LONGEST_BACK_OFF_MS)) {
    const reply = await request().catch((error: Error) => error);
    if (!(reply instanceof Error) && reply.status < 500 && reply.status !== 429) return reply;
    if (Date.now() > deadline) {
      const last = reply instanceof Error ? reply.message : JSON.stringify(reply.body);
      throw new Error(`A request never got through: ${last}`);
    }
    await sleep(wait);
  }
}

/** One user's client, and all that it has been shown. */
export class Device {
  readonly user: User;
  readonly options: Plan["clients"][number];
  readonly mirrors: Map<string, RoomMirror>;
  /** Every copy of a timeline event that it has had, from a sync or from a page. */
  readonly shown: Json[] = [];
  readonly toDevice: Json[] = [];
  /** Its latest sync, until the reply has been taken in. */
  polling: Promise<News> | undefined;
  readonly #audit: Audit;
  #epoch: string | undefined;
  #position: string | undefined;
  #toDevicePosition: string | undefined;

  constructor(
    user: User,
    options: Plan["clients"][number],
    roomIds: readonly string[],
    audit: Audit,
  ) {
    this.#audit = audit;
    this.user = user;
    this.options = options;
    this.mirrors = new Map(roomIds.map((roomId) => [roomId, new RoomMirror()]));
  }

  /** A client has one sync under way at a time. If its reply is `lost`, the next one repeats it. */
  sync({ timeout = 0, lost = false } = {}): Promise<News> {
    const sliding = this.options.dialect === "sliding";
    const once = async (): Promise<News> => {
      let reply = await persist(() => this.#request(timeout));
      if (reply.body.errcode === "M_UNKNOWN_POS" && this.#audit.mayForget(this.#position)) {
        this.#position = undefined;
        reply = await persist(() => this.#request(0));
      }
      if (lost) return { events: [], toDevice: [] };
      const body = await ok(reply);
      this.#startAfreshInNewEpoch(sliding ? body.pos : body.next_batch);
      const news = sliding ? this.#takeSliding(body) : this.#take(body);
      this.shown.push(...news.events);
      this.toDevice.push(...news.toDevice);
      return news;
    };
    return (this.polling ??= once().finally(() => (this.polling = undefined)));
  }

  /** A room's events, newest first, for as long as the caller reads on. */
  async *scroll(roomId: string, from?: string, limit = 100): AsyncGenerator<Json> {
    for (let pages = 0; pages < MOST_PAGES; pages++) {
      const query = { dir: "b", from, limit };
      const reply = await persist(() => this.user.get(path`/rooms/${roomId}/messages`, query));
      if (reply.status === 403) return;
      const { chunk, end } = await ok(reply);
      this.shown.push(...chunk);
      yield* chunk;
      if (end === undefined) return;
      from = end;
    }
    throw new Error(`Paging through ${roomId} never ended for ${this.user.userId}`);
  }

  /** Matrix cannot take an event back, so after a recovery the user clears the client's cache. */
  #startAfreshInNewEpoch(token: string): void {
    const epoch = epochIn(token);
    if (epoch !== this.#epoch)
      for (const roomId of this.mirrors.keys()) this.mirrors.set(roomId, new RoomMirror());
    this.#epoch = epoch;
  }

  #request(timeout: number): Promise<Reply> {
    const { user, options: asked } = this;
    const sync = { user, asked, roomIds: [...this.mirrors.keys()], since: this.#position };
    return logged(this.#audit.exchanges, { ...sync, accessToken: user.accessToken }, () =>
      asked.dialect === "sliding" ? this.#slide(timeout) : this.#ask(timeout),
    );
  }

  #ask(timeout: number): Promise<Reply> {
    const { dialect, timelineLimit: limit } = this.options;
    return this.user.get("/sync", {
      since: this.#position,
      timeout,
      set_presence: "offline",
      use_state_after: dialect === "state_after",
      filter: { room: { rooms: [...this.mirrors.keys()], timeline: { limit } } },
    });
  }

  #take({ rooms, next_batch, to_device }: Json): News {
    this.#position = next_batch;
    for (const [roomId, mirror] of this.mirrors) mirror.applySync(rooms, roomId);
    const told = Object.values<Json>({ ...rooms.join, ...rooms.leave });
    const events = told.flatMap((room) => room.timeline.events);
    return { events, toDevice: to_device?.events ?? [] };
  }

  #slide(timeout: number): Promise<Reply> {
    const wanted = { timeline_limit: this.options.timelineLimit, required_state: [["*", "*"]] };
    const body = {
      room_subscriptions: Object.fromEntries([...this.mirrors.keys()].map((id) => [id, wanted])),
      extensions: { to_device: { enabled: true, since: this.#toDevicePosition } },
    };
    const query = { pos: this.#position, timeout, set_presence: "offline" };
    return this.user.post(SLIDING, body, { query });
  }

  #takeSliding({ rooms = {}, pos, extensions }: Json): News {
    this.#position = pos;
    this.#toDevicePosition = extensions?.to_device?.next_batch ?? this.#toDevicePosition;
    for (const [roomId, room] of Object.entries(rooms))
      this.mirrors.get(roomId)!.applySliding(room);
    const events = Object.values<Json>(rooms).flatMap((room) => room.timeline ?? []);
    return { events, toDevice: extensions?.to_device?.events ?? [] };
  }
}

interface News {
  events: Json[];
  toDevice: Json[];
}
