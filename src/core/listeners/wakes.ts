import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import type { Leaseholder } from "../../store/room/sync-leases.ts";
import { fanOut } from "../notifier/fan-out.ts";
import { type Group, groupByNotifier, notify } from "../notifier/wake.ts";
import { type Server, syncStampOf } from "../server/server.ts";
import { takeUnreportedPosition } from "../server/stream-head.ts";
import type { PlainCommit } from "./commit-kind.ts";
import { type CommitNews, fitInOneNews, holdNewsFor, readCommitNews } from "./commit-news.ts";
import { Leaseholders } from "./leaseholders.ts";
import type { Pass, PendingRange } from "./stream-cursor.ts";

/**
 * A lease outlasts its user's last sync by minutes. So once this many wakes in a row have found no
 * sync, commits read no news until a wake finds one again.
 */
const UNHEARD_WAKES = 10;

/**
 * Wakes the syncs of a room's members, with one call to each of their notifiers. A wake carries the
 * news if every commit that the member has yet to hear of was plain, and is still in memory. Any
 * other wake makes their syncs read D1.
 */
export class Wakes {
  readonly #roomId: RoomId;
  readonly #leaseholders: Leaseholders;
  /** The latest plain commits, each beginning where the one before it ended. */
  #commits: CommitNews[] = [];
  /** The position that each reader has been told of, ahead of the other members. */
  readonly #toldEarly = new Map<UserId, number>();
  /** How often all the members have been woken since any of them had a sync to hear it. */
  #unheard = 0;

  constructor(roomId: RoomId) {
    this.#roomId = roomId;
    this.#leaseholders = new Leaseholders(roomId);
  }

  get online(): number {
    return this.#leaseholders.joined.length;
  }

  /** Reads the leaseholders unless they are known, so that the next commit can read their news. */
  readLeaseholders(server: Server): Query<void> {
    return this.#leaseholders.readUnlessKnown(server);
  }

  /** The reads for a commit's own batch, so that waking takes no further call to D1. */
  readWith(server: Server, slots: number, plain: PlainCommit | undefined): Query<unknown> {
    const leases = this.#leaseholders.read(server, slots);
    const viewers = this.#leaseholders.joined;
    const room = { roomId: this.#roomId, stamp: syncStampOf(server) };
    const isWanted = viewers.length > 0 && this.#unheard < UNHEARD_WAKES;
    const news = plain && isWanted ? readCommitNews(room, plain, viewers) : known(undefined);
    return together([leases, news.map((commit) => this.#remember(commit))]);
  }

  /** Plans the wakes of all the leaseholders whom a range concerns. */
  async plan(server: Server, range: PendingRange): Promise<Pass> {
    const holders = await this.#leaseholders.toWake(server, range);
    const calls = this.#callsFor(server, holders, range);
    if (calls.length > 0) this.#unheard++;
    return { position: range.upTo, calls };
  }

  /** Wakes users who have just read something. If that fails, they hear with everybody else. */
  async tellEarly(
    server: Server,
    userIds: ReadonlySet<UserId>,
    range: PendingRange,
  ): Promise<void> {
    const readers = this.#leaseholders.joined.filter(({ userId }) => userIds.has(userId));
    await fanOut(readers, async (reader) => {
      const [call] = this.#callsFor(server, [reader], range);
      if (await call?.()) this.#toldEarly.set(reader.userId, range.upTo);
    });
  }

  /** Drops what is kept about the commits up to a position, or about all of them. */
  forget(upTo = Infinity): void {
    this.#commits = this.#commits.filter((commit) => commit.upTo > upTo);
    for (const [userId, position] of this.#toldEarly)
      if (position <= upTo) this.#toldEarly.delete(userId);
  }

  #remember(commit: CommitNews | undefined): void {
    if (!commit) return;
    const follows = this.#commits.at(-1)?.upTo === commit.after;
    const all = [...this.#commits, commit];
    this.#commits = follows && fitInOneNews(all) ? all : [commit];
  }

  #callsFor(server: Server, holders: Leaseholder[], { after, upTo }: PendingRange): Pass["calls"] {
    const toldUpTo = ({ userId }: Leaseholder): number =>
      Math.max(after ?? 0, this.#toldEarly.get(userId) ?? 0);
    return groupByNotifier(holders.filter((holder) => toldUpTo(holder) < upTo)).map((members) => {
      const told = Math.min(...members.map(toldUpTo));
      return () => this.#tell(server, members, { told, upTo });
    });
  }

  /** Tells the members who share a notifier. A sync skips any part of the news that it has had. */
  async #tell(
    server: Server,
    members: Group<Leaseholder>,
    { told, upTo }: { told: number; upTo: number },
  ): Promise<boolean> {
    const commits = this.#commits.filter(
      (commit) => commit.stamp === syncStampOf(server) && told < commit.upTo && commit.upTo <= upTo,
    );
    const isWhole = (commits[0]?.after ?? Infinity) <= told && commits.at(-1)?.upTo === upTo;
    const kinds = Map.groupBy(members, (member) => isWhole && holdNewsFor(member, commits));
    const calls = [...kinds].map(([hasNews, some]) => {
      const group = some as [Leaseholder, ...Leaseholder[]];
      return notify(server, group, async (notifier) => {
        const isHeard = hasNews
          ? await notifier.deliverNews(group, this.#roomId, commits)
          : await notifier.wake(group, takeUnreportedPosition());
        if (isHeard) this.#unheard = 0;
      });
    });
    const arrived = !(await Promise.all(calls)).includes(false);
    // A retry may come long afterwards, when the events could have been erased.
    if (!arrived) this.forget();
    return arrived;
  }
}
