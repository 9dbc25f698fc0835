// A sync's side of continuity, shared by /sync and sliding sync. A device is watched without a break
// while each of its syncs takes over from the one before. For so long as that holds, every change
// reaches it as a wake, and so a sync that has had no plain wake need not read D1.
import { digest } from "../../platform/secrets.ts";
import { logFailure } from "../../platform/log.ts";
import { tokenWorks } from "../../store/auth/access-tokens.ts";
import { isCongestion } from "../../store/database/database.ts";
import { known, Query, together } from "../../store/database/sql.ts";
import type { Requester } from "../requester/authenticate.ts";
import { type Approval, checkCaller } from "../requester/check-caller.ts";
import { confirm } from "../requester/recall.ts";
import { type Server, syncStampOf } from "../server/server.ts";
import { DeviceWatch, type KnownDevice } from "./device-watch.ts";
import { extendLease, leaseRenewalAt } from "./leases.ts";
import { Listener } from "./listener.ts";
import type { RoomNews } from "./room-news.ts";
import type { RoomTyping } from "./typing-lists.ts";
import type { ToDeviceRange, UserUpdates } from "./user-updates.ts";

/** Raise this when a handoff's state changes shape, so that no deploy reads an older one. */
const HANDOFF_VERSION = 3;
const HANDOFF_CHARACTERS = 64_000;
/** However well a device is watched, it reads D1 again after this long. */
const READ_AGAIN_MS = 300_000;
/** That read also makes the renewals that are due this soon, to save each a read of its own. */
const RENEW_EARLY_MS = 240_000;

/**
 * A request's first read may `renew` in its own batch. If D1 refuses that, it must `read`, and write
 * only after its reply. Later reads just `look`, unless the time to read again came during the wait.
 */
type PollMode = "renew" | "read" | "look";

/** Makes the query that records a sync's presence, and returns when a sync must next do so. */
export type Poll = (mode: PollMode) => Query<number>;

/** The results of the statements that go with every read. */
interface Checks {
  approval: Approval;
  renewLeaseAt: number;
  pollAgainAt: number;
}

export interface WatchOptions {
  server: Server;
  viewer: Requester;
  /** Undefined if the request wants neither to-device messages nor key counts. */
  toDevice: ToDeviceRange | undefined;
  /** The client's position in typing, and whether the request needs `allTyping` too. */
  typing: { after: number; wantsAll?: boolean };
  poll: Poll;
  /** Tells apart the series of syncs that one device makes at the same time. */
  connection: string;
  /** The sync token as the client sent it. */
  token: string | undefined;
  /** The parts of the request that decide what it is sent. If they change, it reads D1. */
  parameters: unknown;
  /** Set if the request will not wait. A send returns before its wakes, so it must read D1. */
  isImmediate: boolean;
}

/** The times up to which D1's last answers hold. */
interface Terms {
  /** No news is taken after this time, even by a request that is already waiting. */
  readAgainAt: number;
  /** A request that starts after this time must read, for that reason or to renew something. */
  startByReadingAt: number;
  expiresAt: number;
  renewLeaseAt: number;
}

interface State<Kept> extends Terms {
  fingerprint: string;
  device: KnownDevice | undefined;
  kept: Kept;
}

/** One request's watch over its user. `Kept` is what the request passes on to the next, as JSON. */
export class Watch<Kept> {
  /** What the request that issued this one's token handed off, if that is to be had. */
  readonly kept: Kept | undefined;
  readonly #options: WatchOptions;
  readonly #fingerprint: string;
  readonly #device: DeviceWatch;
  #listener: Listener;
  #terms: Terms;
  /** The request has yet to be confirmed, by its handoff or by a read. */
  #isStarting = true;
  /** Every wake since the last read of D1, in this request or an earlier one, has been heard. */
  #isUnbroken: boolean;

  /** Starts to listen. A sync listens before it reads, so that no change falls between the two. */
  static async open<Kept>(options: WatchOptions): Promise<Watch<Kept>> {
    return new Watch(options, await listen(options, options.token));
  }

  private constructor(options: WatchOptions, listener: Listener) {
    const { server, viewer, parameters, isImmediate } = options;
    const { recalled, ...requester } = viewer;
    const state = listener.handedOff ? (JSON.parse(listener.handedOff) as State<Kept>) : undefined;
    const { readAgainAt = 0, startByReadingAt = 0, expiresAt = 0, renewLeaseAt = 0 } = state ?? {};
    this.kept = state?.kept;
    this.#options = options;
    this.#listener = listener;
    this.#fingerprint = digest(JSON.stringify([syncStampOf(server), requester, parameters]));
    this.#terms = { readAgainAt, startByReadingAt, expiresAt, renewLeaseAt };
    const applies = !isImmediate && state?.fingerprint === this.#fingerprint;
    this.#isUnbroken = applies && Date.now() < startByReadingAt;
    const device = applies ? state.device : undefined;
    this.#device = new DeviceWatch(options, options.toDevice, device);
  }

  /** The typing that has changed since the client's position. */
  get typing(): UserUpdates["typing"] {
    const { after } = this.#options.typing;
    const rooms = this.#listener.typing.filter(({ position }) => position > after);
    return { rooms, position: Math.max(after, ...rooms.map(({ position }) => position)) };
  }

  get allTyping(): RoomTyping[] {
    return this.#listener.typing;
  }

  /** Makes a change of profile wake this sync. It must be called before `takeNews`. */
  followProfiles(): void {
    this.#listener.followsProfiles = true;
  }

  /**
   * Gives the updates as they are now, with a call to the user's sync object only if a wake or a
   * doubt asks for one. A sync calls this just before `takeNews` or `read`, and waits for both.
   */
  async readUpdates(): Promise<UserUpdates> {
    const { server, viewer } = this.#options;
    const { typing } = this;
    if (this.#listener.takeDeviceWake(viewer.deviceKey)) this.#device.forget();
    const updates = await this.#device.read();
    // A wake during that call may be for a revocation, and the messages may have been sent after it.
    if (updates.toDevice.events.length > 0 && (await this.#listener.mayHavePlainWake()))
      await server.db.run(checkCaller(server, viewer));
    return { ...updates, typing };
  }

  /**
   * Takes the news that has come since the last call, in order of arrival. If that is all that has
   * changed in D1, the caller is confirmed. Otherwise it returns undefined, and the sync must `read`.
   */
  takeNews(): RoomNews[] | undefined {
    const stamp = syncStampOf(this.#options.server);
    const news = this.#listener.takeNews();
    const { readAgainAt, expiresAt } = this.#terms;
    const isAll =
      this.#isUnbroken &&
      Date.now() < Math.min(readAgainAt, expiresAt) &&
      news?.every((each) => each.stamp === stamp);
    if (!isAll) return undefined;
    this.#start();
    return news;
  }

  /**
   * Runs a sync's first batch, in one call with the check of its caller and the renewals that are
   * due. Returns the batch's result and the head of the stream.
   */
  async read<Result>(query: Query<Result>): Promise<{ head: number; result: Result }> {
    const { server } = this.#options;
    // The batch finds whatever the wakes so far were about.
    this.#listener.takeNews();
    const now = Date.now();
    const batch = (mode: PollMode): Query<[Checks, Result]> =>
      together([this.#checks(mode), query]);
    const mayRenew = this.#isStarting || now >= this.#terms.readAgainAt;
    const [{ approval, renewLeaseAt, pollAgainAt }, result] = await (mayRenew
      ? runOrElse(server, batch("renew"), () => batch("read"))
      : server.db.run(batch("look")));
    const { head, expiresAt, checkAgainAt } = approval;
    const readAgainAt = now + READ_AGAIN_MS;
    const startByReadingAt = Math.min(readAgainAt, checkAgainAt, renewLeaseAt, pollAgainAt);
    this.#terms = { readAgainAt, startByReadingAt, expiresAt, renewLeaseAt };
    this.#isUnbroken = true;
    if (this.#isStarting) this.#listener.polls = renewLeaseAt < now;
    this.#start();
    return { head, result };
  }

  /** Waits until the deadline for a wake or an update, and returns whether one came. */
  async wakesBy(deadline: number): Promise<boolean> {
    if (!(await this.#listener.wakesBy(deadline))) return false;
    if (this.#listener.closed) {
      const { polls, followsProfiles } = this.#listener;
      this.#listener = await listen(this.#options, undefined);
      Object.assign(this.#listener, { polls, followsProfiles });
      // Wakes may have been lost with the old socket.
      this.#isUnbroken = false;
      this.#device.forget();
    }
    return true;
  }

  /**
   * Accepts a caller whom `readUnwatched` has checked. That was before the watch began, so they are
   * checked again if the reply will have anything that others may have sent since. The next sync
   * will have to read D1.
   */
  async acceptCaller({ toDevice }: UserUpdates): Promise<void> {
    const { server, viewer } = this.#options;
    if (toDevice.events.length + this.allTyping.length > 0)
      await server.db.run(checkCaller(server, viewer));
    this.#start();
  }

  /** Passes the watch on to the request that will come with `token`. */
  handOff(token: string, kept: Kept): void {
    const { server, viewer } = this.#options;
    // A wake that has been counted as taken must not be lost to the next sync.
    if (this.#listener.takeDeviceWake(viewer.deviceKey)) this.#device.forget();
    const device = this.#device.toHandOff;
    const state: State<Kept> = { ...this.#terms, fingerprint: this.#fingerprint, device, kept };
    const json = JSON.stringify(state);
    if (!server.caller && json.length <= HANDOFF_CHARACTERS)
      this.#listener.handOff({ ...placeOf(this.#options, token), state: json });
  }

  close(): void {
    this.#listener.close();
  }

  #checks(mode: PollMode): Query<Checks> {
    const { server, viewer, poll } = this.#options;
    const now = Date.now();
    const isPeriodic = mode === "renew" && this.kept && now >= this.#terms.startByReadingAt;
    const earlyMs = isPeriodic ? RENEW_EARLY_MS : 0;
    const renewAt = Math.max(this.#terms.renewLeaseAt, leaseRenewalAt(server, viewer.userId));
    // The batch commits even if its caller is then refused, so the lease has its own check.
    const provided = server.caller ? undefined : tokenWorks(viewer.tokenHash);
    const renews = mode === "renew" && renewAt <= now + earlyMs;
    return together({
      approval: checkCaller(server, viewer, earlyMs),
      renewLeaseAt: renews
        ? extendLease(server, viewer.userId, { earlyMs, provided })
        : known(renewAt),
      pollAgainAt: poll(mode),
    });
  }

  #start(): void {
    if (!this.#isStarting) return;
    this.#isStarting = false;
    confirm(this.#options.viewer);
    this.#device.allowAcknowledgement();
  }
}

/**
 * Runs the first batch of a sync that will not wait, with the check of its caller. Such a sync can
 * read while it connects, or need not connect at all.
 */
export const readUnwatched = <Result>(
  { server, viewer, poll }: Pick<WatchOptions, "server" | "viewer" | "poll">,
  query: Query<Result>,
): Promise<{ head: number; result: Result }> =>
  server.db.run(
    together([checkCaller(server, viewer), poll("read"), query]).map(([{ head }, , result]) => ({
      head,
      result,
    })),
  );

/** A handoff goes only to a request with the same access token and the sync token that was issued. */
const placeOf = (
  { viewer, connection }: WatchOptions,
  token: string,
): { slot: string; key: string } => ({
  slot: digest(`${viewer.deviceKey} ${connection}`),
  key: digest(`${HANDOFF_VERSION} ${viewer.tokenHash} ${token}`),
});

function listen(options: WatchOptions, token: string | undefined): Promise<Listener> {
  const { server, viewer, typing } = options;
  return Listener.connect(server, {
    userId: viewer.userId,
    userKey: viewer.userKey,
    typingAfter: typing.wantsAll ? 0 : typing.after,
    handoff: token ? placeOf(options, token) : undefined,
  });
}

/** Runs a batch that writes, or else one that does not. A sync must work while D1 refuses writes. */
async function runOrElse<Result>(
  { db }: Server,
  writing: Query<Result>,
  reading: () => Query<Result>,
): Promise<Result> {
  const rows = await db
    .run(new Query(writing.statements, (results) => results))
    .catch((error: unknown) => {
      if (isCongestion(error)) throw error;
      logFailure("a sync's read and renewals failed", error);
    });
  return rows ? writing.read(rows, db) : db.run(reading());
}
