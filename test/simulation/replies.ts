// Compares a sync's reply with what D1 held between the reply's two tokens. A token gives a position
// for each room, so the comparison stays exact however far the database has moved on, and however
// late the reply is. Replies that were read from D1 pass through it too, which tests the comparison.
import { isDeepStrictEqual } from "node:util";
import type { Json } from "../support/index.ts";
import {
  describeCounts,
  describeReceipt,
  type Exchange,
  parseToken,
  type Token,
  tokenIn,
  type Told,
  toldOf,
} from "./exchanges.ts";
import { short } from "./graph.ts";
import type { History, StoredEvent, StoredRoom, Viewer } from "./history.ts";

type Violations = Generator<string>;

/** A redaction, or a kick, which is known by its user and by when it was first asked for. */
type Withdrawal = { roomId: string; returnedAt: number } & (
  | { redactionId: string }
  | { kicked: string; askedAt: number }
);

/** What users asked for and were told had worked, which D1's history cannot say. Times are of day. */
export class Promises {
  /** When each access token's revocation returned. */
  readonly revoked = new Map<string, number>();
  /** By user, from when the lock returned until the unlock was first asked for. */
  readonly locked = new Map<string, { from: number; until: number }>();
  /** When each change of an ignore list returned, by the tag in its content. */
  readonly ignored = new Map<string, number>();
  readonly withdrawals: Withdrawal[] = [];
  /** When each user first said that they were typing, by room and user. */
  readonly typed = new Map<string, number>();
}

interface Facts {
  history: History;
  viewer: Viewer;
  promises: Promises;
  /** By room, the fully read markers that the client had been given before its request. */
  heldMarkers: ReadonlyMap<string, string | undefined>;
}

/** The part of a room's stream that a reply covers. */
interface Range {
  room: StoredRoom;
  after: number;
  upTo: number;
  told: Told;
}

const isWithin = ({ after, upTo }: Pick<Range, "after" | "upTo">, position: number): boolean =>
  position > after && position <= upTo;

/** A user who is joined sees every event, unless it is on a branch from before their join. */
const isVisible = ({ visibility, membership }: StoredEvent): boolean =>
  ["shared", "world_readable"].includes(visibility) ||
  membership === "join" ||
  (visibility === "invited" && membership === "invite");

export class ReplyCheck {
  readonly #exchange: Exchange;
  readonly #history: History;
  readonly #viewer: Viewer;
  readonly #promises: Promises;
  readonly #heldMarkers: Facts["heldMarkers"];
  readonly #since: Token;
  readonly #next: Token;
  readonly #ranges: Range[];
  /** The reply was made after its request began, and after each event in it was sent. */
  readonly #madeAfter: number;

  constructor(exchange: Exchange, facts: Facts) {
    this.#heldMarkers = facts.heldMarkers;
    this.#exchange = exchange;
    this.#history = facts.history;
    this.#viewer = facts.viewer;
    this.#promises = facts.promises;
    this.#since = parseToken(exchange.since!);
    this.#next = parseToken(tokenIn(exchange.body));
    this.#ranges = facts.viewer.rooms.map((room) => ({
      room,
      after: this.#since.positionIn(room.key),
      upTo: this.#next.positionIn(room.key),
      told: toldOf(exchange, room.id),
    }));
    const events = this.#ranges.flatMap(({ told }) => told.events);
    this.#madeAfter = Math.max(exchange.startedAt, ...events.map((each) => each.origin_server_ts));
  }

  /** What the reply took from rooms' news, and not from D1. */
  get takenFromNews(): string[] {
    return this.#ranges
      .filter(({ after, upTo }) => upTo > Math.max(after, this.#next.head))
      .flatMap(({ told }) => [
        ...told.events.map(() => "events"),
        ...[...told.events, ...told.sticky].flatMap((event) =>
          event.msc4354_sticky ? "sticky events" : [],
        ),
        ...told.receipts.map(() => "receipts"),
        ...(told.fullyRead ? ["read markers"] : []),
        ...(told.unread ? ["unread counts"] : []),
      ]);
  }

  *violations(): Violations {
    yield* this.#checkAccess();
    if (this.#exchange.d1Calls === 0 && this.#next.head !== this.#since.head)
      yield "moved its token's head without reading D1";
    for (const range of this.#ranges) {
      const label = `in ${short(range.room.id)} from ${range.after} to ${range.upTo}`;
      for (const violation of this.#checkRoom(range)) yield `${violation}, ${label}`;
    }
  }

  *#checkAccess(): Violations {
    const { accessToken, user, endedAt } = this.#exchange;
    if (this.#madeAfter > (this.#promises.revoked.get(accessToken) ?? Infinity))
      yield "was answered after its access token had been revoked";
    const lock = this.#promises.locked.get(user.userId);
    if (lock && this.#madeAfter > lock.from && endedAt < lock.until)
      yield "was answered after its user had been locked";
  }

  *#checkRoom(range: Range): Violations {
    const { room, after, upTo, told } = range;
    if (upTo < after) yield "took its token backwards";
    yield* this.#checkNewsIsPlain(range);
    yield* this.#checkWithdrawals(range);
    const own = room.state.filter((each) => each.own && each.since <= upTo && each.until > after);
    // The client's mirror and `nothingForbidden` check what D1 says of a change of membership.
    if (own.some(({ since, until }) => since > after || until <= upTo)) return;
    if (own[0]?.own !== "join") {
      if (told.isListed || told.receipts.length + told.sticky.length > 0 || told.typing)
        yield "was told of a room that its user is not in";
      return;
    }
    // A client that wants every member gets the room only once its state is whole, as after a join.
    if (this.#history.wasPartial(room.key, range)) return;
    if (!told.isListed && this.#rejoinedDuringRead(range)) return;
    yield* this.#checkTimeline(range);
    yield* this.#checkUnread(range);
    const { dialect, extensions } = this.#exchange.asked;
    if (dialect === "sliding" && !extensions) return;
    yield* this.#checkSticky(range);
    yield* this.#checkReceipts(range);
    yield* this.#checkFullyRead(range);
    yield* this.#checkTyping(range);
  }

  /**
   * A /sync that reads D1 in several calls may find that the user has left a room and joined it again
   * since its head. It leaves the room out, because the next reply has it whole, as after any join.
   */
  #rejoinedDuringRead({ room, upTo }: Range): boolean {
    const { asked, d1Calls, endedAt } = this.#exchange;
    if (asked.dialect === "sliding" || d1Calls <= 1) return false;
    const later = room.state.filter(({ own, since }) => own && since > upTo);
    const leftAt = Math.min(...later.flatMap(({ own, since }) => (own === "join" ? [] : since)));
    const isRejoin = ({ position }: StoredEvent) =>
      position > leftAt && later.some(({ own, since }) => own === "join" && since === position);
    return room.events.some((event) => isRejoin(event) && event.sentAt <= endedAt);
  }

  /** Only D1 can tell of a change of state, such as a kick, or of a redaction or a gap. */
  *#checkNewsIsPlain({ room, after, upTo }: Range): Violations {
    const unread = { after: Math.max(after, this.#next.head), upTo };
    const changes = [
      ...room.state.flatMap(({ since, until }) => [since, until]),
      ...room.events.flatMap((event) => (event.piece || event.atGap ? event.position : [])),
      ...room.events.flatMap(({ redactedAt }) => redactedAt ?? []),
    ];
    const passed = changes.find((position) => isWithin(unread, position));
    if (passed) yield `passed a change of state, a redaction or a gap at ${passed} without D1`;
  }

  /** Once a redaction or a kick has returned, no reply may be made from the news before it. */
  *#checkWithdrawals({ room, upTo, told }: Range): Violations {
    if (!told.isListed) return;
    const isOwnLeave = ({ position }: StoredEvent) =>
      room.state.some(({ own, since }) => own === "leave" && since === position);
    for (const made of this.#promises.withdrawals) {
      if (made.roomId !== room.id || made.returnedAt >= this.#madeAfter) continue;
      const positions = room.events
        .filter((event) =>
          "kicked" in made
            ? made.kicked === this.#viewer.userId &&
              isOwnLeave(event) &&
              made.askedAt <= event.sentAt &&
              event.sentAt <= made.returnedAt
            : event.id === made.redactionId,
        )
        .map(({ position }) => position);
      if (positions.length > 0 && upTo < Math.min(...positions))
        yield `stopped short of a ${"kicked" in made ? "kick" : "redaction"} that had returned`;
    }
  }

  /**
   * The ignore lists that the reply may have used for something that happened after a time. Until
   * a change has returned, the list before it still counts.
   */
  #ignoreLists(time: number, head: number): Set<string>[] {
    const writes = this.#history
      .writes("account_data", { user_key: this.#viewer.userKey, type: "m.ignored_user_list" })
      .filter(({ at }) => at <= this.#exchange.endedAt + 1)
      .map((write) => ({ head: write.head, ...JSON.parse(write.row.content) }));
    const inForce = writes.findLastIndex(
      (write, index) =>
        write.head <= head ||
        // A write that failed may land a second time, long after its retry returned.
        (writes.findIndex(({ tag }) => tag === write.tag) === index &&
          (this.#promises.ignored.get(write.tag) ?? Infinity) < time),
    );
    return [{ ignored_users: {} }, ...writes]
      .slice(inForce + 1)
      .map(({ ignored_users }) => new Set(Object.keys(ignored_users)));
  }

  #mayHide(userId: string, time = 0): boolean {
    const lists = this.#ignoreLists(Math.max(this.#exchange.startedAt, time), this.#since.head);
    return lists.some((list) => list.has(userId));
  }

  #mustHide(userId: string): boolean {
    return this.#ignoreLists(this.#madeAfter, this.#next.head).every((list) => list.has(userId));
  }

  /**
   * Without `state_after`, a client would take a state event that lost resolution for the current
   * state. So a `limited` timeline may begin after one, unless the winner follows it. A sync cannot
   * tell such an event from one that took effect before the range, as part of a claimed state.
   */
  #afterLostState({ room, after, upTo, told }: Range, events: StoredEvent[]): StoredEvent[] {
    if (this.#exchange.asked.dialect !== "state" || !told.limited) return events;
    const tookEffect = (event: StoredEvent) =>
      room.state.some(
        ({ key, since, until }) =>
          key === event.key && after < since && since <= upTo && upTo < until,
      );
    const hasLost = ({ piece }: StoredEvent, index: number) =>
      piece && !events.slice(index).some((later) => later.piece === piece && tookEffect(later));
    const first = events.findIndex(({ id }) => told.events.some(({ event_id }) => event_id === id));
    const before = first < 0 ? events : events.slice(0, first);
    return events.slice(before.findLastIndex(hasLost) + 1);
  }

  *#checkTimeline(range: Range): Violations {
    const { room, told } = range;
    const events = room.events.filter(({ position }) => isWithin(range, position));
    if (events.some(({ atGap }) => atGap)) return;
    const latest = this.#afterLostState(range, events.slice(-this.#exchange.asked.timelineLimit));
    const isOwed = (event: StoredEvent) =>
      !event.piece && isVisible(event) && !this.#mayHide(event.sender, event.sentAt);
    const shown = told.events.filter(({ state_key }) => state_key === undefined);
    const ids = shown.map(({ event_id }) => event_id);
    const due = latest.filter(
      (event) =>
        isOwed(event) ||
        (ids.includes(event.id) && isVisible(event) && !this.#mustHide(event.sender)),
    );
    const [got, expected] = [ids, due.map(({ id }) => id)].map((each) => each.map(short).join());
    if (got !== expected) return yield `has the events [${got}], not [${expected}]`;

    const leftOut = events.filter((event) => !latest.includes(event));
    if (told.limited ? leftOut.length === 0 : leftOut.some(isOwed))
      yield `has ${told.limited} for limited`;
    for (const [index, event] of due.entries()) yield* this.#checkForm(range, event, shown[index]);
  }

  *#checkForm({ upTo, told }: Range, event: StoredEvent, shown: Json): Violations {
    const { age, redacted_because, "m.relations": relations, ...others } = shown.unsigned;
    const { msc4354_sticky_duration_ttl_ms: stickyMsLeft, ...unsigned } = others;
    const wasRedacted = event.redactedAt !== null && event.redactedAt <= upTo;
    // A read of D1 in several calls may see a redaction from after its token.
    const mayBeRedacted = this.#exchange.d1Calls > 1 ? event.redactedAt !== null : wasRedacted;
    if (redacted_because ? !mayBeRedacted : wasRedacted)
      yield `has ${short(event.id)} ${redacted_because ? "redacted" : "unredacted"}`;
    if (
      typeof age !== "number" ||
      (relations && !told.limited) ||
      !stickyMsLeft !== !shown.msc4354_sticky
    )
      yield `has the wrong unsigned data for ${short(event.id)}`;

    const versions = this.#history.writes("event_json", { event_key: event.key });
    const pdu = JSON.parse(versions.at(redacted_because ? -1 : 0)!.row.json);
    const { type, sender, origin_server_ts, content, msc4354_sticky } = pdu;
    const [transaction] = this.#history.writes("transactions", {
      event_key: event.key,
      device_key: this.#next.deviceKey,
    });
    const expected = {
      type,
      sender,
      origin_server_ts,
      content,
      event_id: event.id,
      ...(msc4354_sticky && { msc4354_sticky }),
      ...(type === "m.room.redaction" && { redacts: content.redacts }),
      unsigned: {
        membership: event.membership ?? "leave",
        ...(transaction && { transaction_id: transaction.row.txn_id }),
      },
    };
    const actual = { ...shown, unsigned };
    if (!isDeepStrictEqual(actual, expected))
      yield `has ${JSON.stringify(actual)}, not ${JSON.stringify(expected)}`;
  }

  /** Each sticky event of the range comes once, in the timeline or beside it, unless it is redacted. */
  *#checkSticky(range: Range): Violations {
    const { room, told } = range;
    const isSticky = ({ key }: StoredEvent) =>
      JSON.parse(this.#history.writes("event_json", { event_key: key })[0].row.json).msc4354_sticky;
    const beside = new Map(told.sticky.map((shown) => [shown.event_id, shown]));
    if (beside.size < told.sticky.length) yield "has a sticky event twice";
    for (const event of room.events) {
      const shown = beside.get(event.id);
      // One that arrived out of order is brought at a position that only its row has.
      if (event.atGap) continue;
      const isDue =
        isWithin(range, event.position) &&
        isSticky(event) &&
        !told.events.some(({ event_id }) => event_id === event.id);
      if (shown && (!isDue || this.#mustHide(event.sender)))
        yield `has the sticky event ${short(event.id)}`;
      else if (shown) yield* this.#checkForm(range, event, shown);
      else if (isDue && event.redactedAt === null && !this.#mayHide(event.sender, event.sentAt))
        yield `lacks the sticky event ${short(event.id)}`;
    }
  }

  /** A user's unread counts in a room, as they stood at a position. */
  #unreadAt(position: number, { room, upTo }: Range, ignored: ReadonlySet<string>): string {
    const { userId, userKey } = this.#viewer;
    const read = new Map<string, number>(
      this.#history
        .rowsAt(position, "read_positions", { user_key: userKey, room_key: room.key })
        .map((row) => [row.thread_id, row.position]),
    );
    const receipts = { user_id: userId, room_key: room.key };
    for (const row of this.#history.rowsAt(position, "receipts", receipts)) {
      const readTo = row.event_position - Number(row.event_offset < 0);
      read.set(row.thread_id, Math.max(read.get(row.thread_id) ?? 0, readTo));
    }
    // A change of profile or a repeated join does not begin a new stay.
    const own = room.state.filter((each) => each.own && each.since <= upTo);
    const leftAt = Math.max(0, ...own.flatMap((each) => (each.own === "join" ? [] : each.since)));
    const joinedAt = Math.min(...own.flatMap(({ since }) => (since > leftAt ? since : [])));
    const threads: Record<string, Json> = {};
    for (const row of this.#history.rowsAt(position, "notifications", { room_key: room.key })) {
      const event = room.events.find(({ key }) => key === row.position);
      const outcome = JSON.parse(row.exceptions)?.[userKey] ?? row.outcome;
      const after = Math.max(joinedAt, read.get("") ?? 0, read.get(row.thread_id) ?? 0);
      if (!event || !isWithin({ after, upTo }, row.position) || outcome === 0) continue;
      if (row.sender_key === userKey || ignored.has(event.sender) || !isVisible(event)) continue;
      const thread = this.#exchange.asked.threads ? row.thread_id : "main";
      threads[thread] ??= { notification_count: 0, highlight_count: 0 };
      threads[thread].notification_count++;
      threads[thread].highlight_count += Number(outcome < 0);
    }
    return describeCounts(threads);
  }

  *#checkUnread(range: Range): Violations {
    const { room, after, upTo, told } = range;
    const { startedAt, endedAt, d1Calls } = this.#exchange;
    if (told.unread === undefined) {
      const lists = this.#ignoreLists(startedAt, this.#since.head);
      const hasChanged = (list: Set<string>) =>
        this.#unreadAt(after, { ...range, upTo: after }, list) !==
        this.#unreadAt(upTo, range, list);
      if (upTo > after && lists.every(hasChanged)) yield "left out a change of unread counts";
      return;
    }
    // A read of D1 in several calls may see receipts and redactions from after its token.
    const later = [
      ...this.#history.writes("read_positions", { room_key: room.key }),
      ...this.#history.writes("receipts", { room_key: room.key }),
      ...this.#history.writes("notifications", { room_key: room.key }),
    ].filter(({ head, at }) => d1Calls > 1 && head > upTo && at <= endedAt + 1);
    const allowed = [upTo, ...later.map(({ head }) => head)].flatMap((position) =>
      this.#ignoreLists(this.#madeAfter, this.#next.head).map((list) =>
        this.#unreadAt(position, range, list),
      ),
    );
    if (!allowed.includes(told.unread))
      yield `has the unread counts ${told.unread}, not ${[...new Set(allowed)].join(" or ")}`;
  }

  *#checkReceipts(range: Range): Violations {
    const { room, upTo, told } = range;
    const { userId } = this.#viewer;
    const writes = this.#history.writes("receipts", { room_key: room.key });
    const due = this.#history
      .rowsAt(upTo, "receipts", { room_key: room.key })
      .filter((row) => isWithin(range, row.position))
      .filter((row) => row.user_id === userId || row.type === "m.read");
    const allowed = due.filter((row) => row.user_id === userId || !this.#mustHide(row.user_id));
    for (const receipt of told.receipts)
      if (!allowed.map(describeReceipt).includes(receipt)) yield `has the receipt ${receipt}`;

    for (const row of due) {
      if (row.user_id !== userId && this.#mayHide(row.user_id)) continue;
      // An event holds one receipt of each type for a user, whichever threads they are in.
      const slot = `${row.type} by ${row.user_id} for ${row.event_id} `;
      if (told.receipts.some((receipt) => receipt.startsWith(slot))) continue;
      const { key } = writes.find((write) => write.row === row)!;
      const wasReplaced = writes.some(
        (write) => write.key === key && write.head > upTo && write.at <= this.#exchange.endedAt + 1,
      );
      if (!wasReplaced) yield `lacks the receipt ${describeReceipt(row)}`;
    }
  }

  /** A marker need not move its room's position, so it may come ahead of the token, but not behind. */
  *#checkFullyRead({ room, told }: Range): Violations {
    const entry = { user_key: this.#viewer.userKey, room_id: room.id, type: "m.fully_read" };
    const writes = this.#history
      .writes("account_data", entry)
      .filter(({ at }) => at <= this.#exchange.endedAt + 1);
    const turnOf = (id: string | undefined) =>
      writes.findLastIndex(({ row }) => JSON.parse(row.content).event_id === id);
    const [held, given] = [turnOf(this.#heldMarkers.get(room.id)), turnOf(told.fullyRead)];
    if (told.fullyRead && (given < Math.max(held, 0) || writes[given].head <= this.#since.head))
      yield `has the old or unknown read marker ${short(told.fullyRead)}`;
    const due = writes.findLastIndex(({ head }) => head <= this.#next.head);
    if (
      due > Math.max(held, given) &&
      writes[due].head > this.#since.head &&
      due === writes.length - 1
    )
      yield `lacks the read marker ${writes[due].row.content}`;
  }

  *#checkTyping({ room, told }: Range): Violations {
    for (const userId of told.typing ?? []) {
      const since = this.#promises.typed.get(`${room.id} ${userId}`) ?? Infinity;
      if (since > this.#exchange.endedAt || this.#mustHide(userId))
        yield `shows ${userId} as typing`;
    }
  }
}
