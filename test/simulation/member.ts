// One device in the chat. It polls without a pause, and keeps each access token until it is refused.
import { isDeepStrictEqual } from "node:util";
import { SLIDING } from "../peers/element-x.ts";
import { type Json, ok, path, type Reply, type User } from "../support/index.ts";
import type { Audit } from "./audit.ts";
import { persist } from "./device.ts";
import { type Asked, logged, parseToken, STATUS, tokenIn } from "./exchanges.ts";
import { PATIENCE_MS } from "./network.ts";

/** One poll in this many is short, so that some end with nothing to say. */
const SHORT_POLL_ODDS = 5;
const SHORT_POLL_MS = 5;
const PROFILES = "org.matrix.msc4262.profiles";
const STICKY = "org.matrix.msc4354.sticky_events";
const THREADS = "io.element.msc4308.thread_subscriptions";

interface Host {
  audit: Audit;
  roomIds: readonly string[];
  /** Resolves once the user is no longer locked. */
  unlock: (member: Member) => Promise<unknown>;
}

export class Member {
  /** Has the device's newest access token. */
  readonly user: User;
  /** The member starts no poll until these have settled. */
  readonly absences = new Set<Promise<unknown>>();
  /** The tags of the to-device messages that it has been given. */
  readonly toDevice: string[] = [];
  /** A logout deletes the device's to-device messages. */
  hasLoggedOut = false;
  readonly #asked: Asked;
  readonly #host: Host;
  #login: { device_id: string; refresh_token?: string };
  /** The access tokens that the device has been given since it last logged in, oldest first. */
  #accessTokens: string[];
  #pollsWith: string;
  /** A client does one thing at a time to its tokens. */
  #changing: Promise<unknown> = Promise.resolve();
  /** The IDs of the state events that sliding sync has given it. */
  readonly #heldState = new Set<string>();
  /** What its syncs have said of each user's status, and of each thread that it follows or not. */
  readonly #statuses = new Map<string, Json>();
  readonly #threads = new Map<string, Json>();
  #since: string | undefined;
  #toDeviceSince: string | undefined;

  constructor(user: User, asked: Asked, host: Host) {
    this.user = user;
    this.#asked = asked;
    this.#host = host;
    this.#login = { device_id: user.deviceId };
    this.#accessTokens = [user.accessToken];
    this.#pollsWith = user.accessToken;
  }

  async poll(over: AbortSignal): Promise<void> {
    for (let polls = 1; !over.aborted; polls++) {
      await this.sync(polls % SHORT_POLL_ODDS === 0 ? SHORT_POLL_MS : PATIENCE_MS);
      await Promise.all(this.absences);
    }
  }

  async sync(timeout: number): Promise<void> {
    this.#take(await this.#ask(timeout));
  }

  /**
   * Polls, and then asks the same with no timeout, which makes the server read D1. Nothing else may
   * be going on. Returns the first reply's calls to D1, and how the two differ.
   */
  async compareWithD1(): Promise<{ d1Calls: number; difference: string | undefined }> {
    const [polled, read] = [await this.#ask(PATIENCE_MS), await this.#ask(0)];
    if (read.meter.d1Calls === 0) throw new Error("A sync with no timeout did not read D1");
    const [got, expected] = [polled, read].map(({ body }) => comparable(body, this.#heldState));
    this.#take(read);
    const difference = isDeepStrictEqual(got, expected)
      ? undefined
      : `${JSON.stringify(got)}\n  where D1 gives ${JSON.stringify(expected)}`;
    return { d1Calls: polled.meter.d1Calls, difference };
  }

  /** Compares the statuses and subscriptions that syncs have brought with those that are stored. */
  async checkHeld(users: readonly User[]): Promise<string[]> {
    const client = this.user.server.withToken(this.#pollsWith);
    const pairs: [what: string, held: Json, stored: Json][] = [];
    for (const { userId } of users) {
      const profile = await ok(client.get(path`/profile/${userId}`));
      pairs.push([`status of ${userId}`, this.#statuses.get(userId) ?? undefined, profile[STATUS]]);
    }
    if (this.#asked.dialect === "sliding") {
      const stored = client.get("/_matrix/client/unstable/io.element.msc4308/thread_subscriptions");
      const threads = threadsIn(await ok(stored));
      pairs.push(["threads", Object.fromEntries(this.#threads), Object.fromEntries(threads)]);
    }
    return pairs
      .filter(([, held, stored]) => !isDeepStrictEqual(held, stored))
      .map(
        ([what, held, stored]) =>
          `Held: ${this.user.userId} has the ${what} as ${JSON.stringify(held)}, not ${JSON.stringify(stored)}`,
      );
  }

  #take({ body }: Reply): void {
    const { events = [] } = body.to_device ?? body.extensions?.to_device ?? {};
    this.toDevice.push(...events.flatMap(({ content }: Json) => content.tag ?? []));
    if (this.#since === undefined) this.#heldState.clear();
    for (const { required_state = [] } of Object.values<Json>(body.rooms ?? {}))
      for (const { event_id } of required_state) this.#heldState.add(event_id);
    const isAfresh =
      this.#since === undefined ||
      parseToken(this.#since).epoch !== parseToken(tokenIn(body)).epoch;
    if (isAfresh) for (const held of [this.#statuses, this.#threads]) held.clear();
    for (const [userId, status] of statusesIn(body)) this.#statuses.set(userId, status);
    for (const [root, state] of threadsIn(body.extensions?.[THREADS]))
      this.#threads.set(root, state);
    this.#since = tokenIn(body);
    this.#toDeviceSince = body.extensions?.to_device?.next_batch ?? this.#toDeviceSince;
  }

  async #ask(timeout: number): Promise<Reply> {
    let forgotten: string | undefined;
    for (const deadline = Date.now() + PATIENCE_MS; ;) {
      const reply = await persist(() => this.#request(timeout));
      const { errcode } = reply.body;
      if (errcode === undefined || Date.now() > deadline) {
        const { deviceKey } = parseToken(tokenIn(await ok(reply)));
        const isSameDevice = forgotten && parseToken(forgotten).deviceKey === deviceKey;
        if (isSameDevice && !this.#host.audit.mayForget(forgotten))
          throw new Error(`${this.user.userId} had its connection forgotten at ${forgotten}`);
        return reply;
      }
      if (errcode === "M_UNKNOWN_POS") [forgotten, this.#since] = [this.#since, undefined];
      else if (errcode === "M_USER_LOCKED") await this.#host.unlock(this);
      else if (errcode === "M_UNKNOWN_TOKEN") await this.#replaceRefusedToken();
      else await ok(reply);
      // A new device would wait in vain for the to-device message that ends the last poll.
      timeout = 0;
    }
  }

  #request(timeout: number): Promise<Reply> {
    const { audit, roomIds } = this.#host;
    const [user, asked, since, accessToken] = [
      this.user,
      this.#asked,
      this.#since,
      this.#pollsWith,
    ];
    const client = user.server.withToken(accessToken);
    const query = { timeout, set_presence: "offline" };
    return logged(audit.exchanges, { user, roomIds, asked, since, accessToken }, () =>
      asked.dialect === "sliding"
        ? client.post(SLIDING, this.#slidingBody(), { query: { ...query, pos: since } })
        : client.get("/sync", { ...query, since, ...this.#syncOptions() }),
    );
  }

  #syncOptions() {
    const { dialect, timelineLimit: limit, threads } = this.#asked;
    const timeline = { limit, unread_thread_notifications: threads };
    return {
      use_state_after: dialect === "state_after",
      filter: {
        room: { timeline, state: { lazy_load_members: true } },
        "org.matrix.msc4429.profile_fields": { ids: [STATUS] },
      },
    };
  }

  #slidingBody(): object {
    const required_state = ["$LAZY", "$ME"].map((key) => ["m.room.member", key]);
    const enabled = { enabled: true };
    return {
      lists: {
        all: { ranges: [[0, 19]], timeline_limit: this.#asked.timelineLimit, required_state },
      },
      extensions: {
        to_device: { ...enabled, since: this.#toDeviceSince },
        e2ee: enabled,
        account_data: enabled,
        receipts: enabled,
        typing: enabled,
        [PROFILES]: { ...enabled, fields: [STATUS] },
        [STICKY]: enabled,
        [THREADS]: enabled,
      },
    };
  }

  #inTurn(change: () => Promise<unknown>): Promise<unknown> {
    return (this.#changing = this.#changing.then(change));
  }

  /** A write that failed may land late and revoke the newest token too. */
  #replaceRefusedToken(): Promise<unknown> {
    return this.#inTurn(async () => {
      if (this.#pollsWith === this.user.accessToken) await this.#logIn(this.#login.device_id);
      this.#pollsWith = this.user.accessToken;
    });
  }

  /** Logs in again on the same device, which revokes its earlier tokens. */
  logInAgain(): Promise<unknown> {
    return this.#inTurn(() => this.#logIn(this.#login.device_id));
  }

  /** Logs out. The device logs in under a new ID once its poll has been refused. */
  logOut(): Promise<unknown> {
    return this.#inTurn(async () => {
      this.hasLoggedOut = true;
      const { status } = await persist(() => this.user.post("/logout", {}));
      // A 401 may answer the repeat of a logout that was stored, and it too must hold at once.
      this.#noteRevoked(this.#accessTokens.splice(0));
      if (status !== 200) return;
      this.#login = { device_id: `${this.#login.device_id}N` };
    });
  }

  refresh(): Promise<unknown> {
    return this.#inTurn(async () => {
      const { refresh_token } = this.#login;
      if (!refresh_token) return this.#logIn(this.#login.device_id);
      const { anonymous } = this.user.server;
      const { status, body } = await persist(() => anonymous.post("/refresh", { refresh_token }));
      if (status !== 200) return undefined;
      this.#noteRevoked(this.#accessTokens.splice(0, this.#accessTokens.length - 1));
      return this.#use(body);
    });
  }

  async #logIn(device_id: string): Promise<void> {
    const { server, userId, password } = this.user;
    const identifier = { type: "m.id.user", user: userId };
    const login = {
      type: "m.login.password",
      identifier,
      password,
      refresh_token: true,
      device_id,
    };
    const reply = await persist(() => server.anonymous.post("/login", login));
    if (reply.body.errcode === "M_USER_LOCKED") {
      await this.#host.unlock(this);
      return;
    }
    const body = await ok(reply);
    this.#noteRevoked(this.#accessTokens.splice(0));
    this.#use(body);
  }

  #use({ access_token, refresh_token }: Json): void {
    this.#login = { ...this.#login, refresh_token };
    this.#accessTokens.push(access_token);
    this.user.accessToken = access_token;
  }

  #noteRevoked(accessTokens: string[]): void {
    for (const token of accessTokens) this.#host.audit.promises.revoked.set(token, Date.now());
  }
}

/** The statuses that a reply of either sync names. One that has gone is null. */
function statusesIn(body: Json): [userId: string, status: Json][] {
  const users = body["org.matrix.msc4429.users"] ?? body.extensions?.[PROFILES]?.users ?? {};
  return Object.entries<Json>(users).map(([userId, update]) => [
    userId,
    (update?.profile_updates ?? update?.updated)?.[STATUS] ?? null,
  ]);
}

const threadsIn = ({ subscribed = {}, unsubscribed = {} }: Json = {}): [root: string, Json][] =>
  [...Object.values<Json>(subscribed), ...Object.values<Json>(unsubscribed)].flatMap((room) =>
    Object.entries<Json>(room),
  );

/**
 * A reply without its tokens and its events' ages, which rightly differ from one to the next, and
 * without state that the client holds, since lazy loading may repeat a member.
 */
function comparable({ next_batch, pos, ...body }: Json, held: ReadonlySet<string>): Json {
  const text = JSON.stringify(body, (key, value) => {
    if (key === STICKY) return value?.rooms;
    if (key === "age" || key === "msc4354_sticky_duration_ttl_ms") return typeof value;
    if (key !== "required_state") return value;
    const fresh = value?.filter(({ event_id }: Json) => !held.has(event_id));
    return fresh?.length > 0 ? fresh : undefined;
  });
  return JSON.parse(text);
}
