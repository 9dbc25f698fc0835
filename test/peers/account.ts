import { randomUUID } from "node:crypto";
import { expect } from "vitest";
import type { Json } from "../support/client.ts";

/** A homeserver as its clients see it. */
export interface Home {
  name: string;
  url: string;
}

export const escape = encodeURIComponent;

/** A user of any homeserver. Its calls throw unless the reply is a 200. */
export class Account {
  readonly home: Home;
  userId = "";
  #token = "";

  private constructor(home: Home) {
    this.home = home;
  }

  static async register(home: Home): Promise<Account> {
    const account = new Account(home);
    const login = await account.call("POST", "/register", {
      username: `user-${randomUUID().slice(0, 8)}`,
      password: randomUUID(),
      auth: { type: "m.login.dummy" },
    });
    account.userId = login.user_id;
    account.#token = login.access_token;
    return account;
  }

  get accessToken(): string {
    return this.#token;
  }

  /** A path is under /_matrix/client/v3 unless it starts with /_. */
  fetch(method: string, path: string, body?: object): Promise<Response> {
    const prefix = path.startsWith("/_") ? "" : "/_matrix/client/v3";
    return fetch(this.home.url + prefix + path, {
      method,
      // A connection that was kept could be closed by the server just as it is used again.
      headers: {
        Connection: "close",
        ...(this.#token && { Authorization: `Bearer ${this.#token}` }),
      },
      body: body instanceof Blob ? body : body && JSON.stringify(body),
    });
  }

  async call(method: string, path: string, body?: object): Promise<Json> {
    const response = await this.fetch(method, path, body);
    const text = await response.text();
    if (response.status !== 200) throw new Error(`${method} ${path}: ${response.status} ${text}`);
    return JSON.parse(text);
  }

  inRoom(method: string, roomId: string, path: string, body?: object): Promise<Json> {
    return this.call(method, `/rooms/${escape(roomId)}${path}`, body);
  }

  async createRoom(options: object): Promise<string> {
    return (await this.call("POST", "/createRoom", options)).room_id;
  }

  enter(how: "join" | "knock", roomId: string, via?: Home): Promise<Json> {
    return this.call("POST", `/${how}/${escape(roomId)}${via ? `?via=${via.name}` : ""}`, {});
  }

  moderate(action: string, roomId: string, target: Account): Promise<Json> {
    return this.inRoom("POST", roomId, `/${action}`, { user_id: target.userId });
  }

  /** Returns the event's ID. */
  async say(roomId: string, body: string, more: object = {}): Promise<string> {
    const content = { msgtype: "m.text", body, ...more };
    return (await this.inRoom("PUT", roomId, `/send/m.room.message/${randomUUID()}`, content))
      .event_id;
  }

  setState(roomId: string, type: string, content: object): Promise<Json> {
    return this.inRoom("PUT", roomId, `/state/${type}/`, content);
  }

  /** The room's event IDs by type and state key. */
  async state(roomId: string): Promise<Record<string, string>> {
    const events: Json[] = await this.inRoom("GET", roomId, "/state");
    return Object.fromEntries(
      events.map((event) => [`${event.type} ${event.state_key}`, event.event_id]),
    );
  }

  /** Oldest first, from a token or the room's end, back to the start or to just after an event. */
  async history(
    roomId: string,
    { from, after }: { from?: string; after?: string } = {},
  ): Promise<Json[]> {
    const page = await this.inRoom(
      "GET",
      roomId,
      `/messages?dir=b&limit=30${from ? `&from=${escape(from)}` : ""}`,
    );
    const events: Json[] = page.chunk.toReversed();
    const known = events.findIndex((event) => event.event_id === after);
    if (known >= 0 || !page.end) return events.slice(known + 1);
    return [...(await this.history(roomId, { from: page.end, after })), ...events];
  }

  sync(since?: string, timeout = 0): Promise<Json> {
    return this.call("GET", `/sync?timeout=${timeout}${since ? `&since=${escape(since)}` : ""}`);
  }

  /** Syncs onwards from a token until `find` finds something, and returns that. */
  async untilSync(find: (sync: Json) => unknown, since?: string): Promise<Json> {
    let found: unknown;
    const next = async () => {
      const sync = await this.sync(since, 1000);
      since = sync.next_batch;
      return (found = await find(sync));
    };
    await expect
      .poll(next, { message: `${this.userId} never synced ${String(find)}` })
      .toBeTruthy();
    return found;
  }

  async untilEvent(roomId: string, eventId: string): Promise<Json> {
    return this.untilSync((sync) =>
      sync.rooms?.join?.[roomId]?.timeline?.events.find(
        (event: Json) => event.event_id === eventId,
      ),
    );
  }

  /** Sends a sticky event, as Element Call does. */
  async stick(roomId: string): Promise<string> {
    const path = `/send/org.matrix.msc4143.rtc.member/${randomUUID()}?org.matrix.msc4354.sticky_duration_ms=600000`;
    return (await this.inRoom("PUT", roomId, path, { msc4354_sticky_key: randomUUID() })).event_id;
  }

  /** The sorted IDs of a room's sticky events, from a first sync whose timeline leaves them out. */
  async stickyIds(roomId: string): Promise<string[]> {
    const filter = JSON.stringify({ room: { timeline: { types: ["m.room.message"] } } });
    const { rooms } = await this.call("GET", `/sync?filter=${escape(filter)}`);
    const events: Json[] = rooms?.join?.[roomId]?.msc4354_sticky?.events ?? [];
    return events
      .filter(({ unsigned }) => unsigned.msc4354_sticky_duration_ttl_ms > 0)
      .map(({ event_id }): string => event_id)
      .toSorted();
  }

  async untilMembership(roomId: string, member: Account, membership: string): Promise<void> {
    const read = () => this.inRoom("GET", roomId, `/state/m.room.member/${escape(member.userId)}`);
    await expect.poll(read).toMatchObject({ membership });
  }
}

export const bodiesOf = (events: Json[]): string[] =>
  events.filter(({ type }) => type === "m.room.message").map(({ content }) => content.body);
