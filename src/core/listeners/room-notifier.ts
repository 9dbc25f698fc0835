import type { Alarm } from "../../platform/alarm.ts";
import { backOff } from "../../platform/back-off.ts";
import { logFailure } from "../../platform/log.ts";
import { randomToken } from "../../platform/random.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { known, type Query } from "../../store/database/sql.ts";
import { highestPosition, notePosition, readHead } from "../../store/database/stream.ts";
import { isRoomBehind } from "../../store/operations/recovery.ts";
import { fenceRoom } from "../../store/room/rooms.ts";
import { Outboxes } from "../outbox/outboxes.ts";
import { reportRollback, type Server } from "../server/server.ts";
import { takeUnreportedPosition } from "../server/stream-head.ts";
import { type Cursors, CallPlanner } from "./call-planner.ts";
import type { CommitKind } from "./commit-kind.ts";
import type { CommitListener } from "./commit-listener.ts";
import { ReceiptWindow } from "./receipt-window.ts";
import { type Pass, type PendingRange, StreamCursor } from "./stream-cursor.ts";
import { Wakes } from "./wakes.ts";

/** Shorter than the ten idle seconds after which an object loses its memory. */
const CHECK_AFTER_MS = 5000;
/** A wake that fails is holding back a message, so its first retry comes sooner. */
const RETRY_WAKES_AFTER_MS = 200;
const LONGEST_BACK_OFF_MS = 600_000;
/** The longest that a reply waits for wakes. */
const WAIT_FOR_WAKES_MS = 5000;
/**
 * A room saves its cursors after each commit, until it commits faster than this for long. It then
 * saves them at this rate, and its alarm saves the rest.
 */
const SAVES = { burst: 20, everyMs: 500 };
const KEY = "announced";
/** The name of the cursor that wakes syncs. */
const WAKES = "wake";

const atMost = (cursors: Cursors, limit: number): Cursors =>
  Object.fromEntries(
    Object.entries(cursors).map(([name, cursor]) => [name, cursor && Math.min(cursor, limit)]),
  );

/** A position that D1 once had for the room. */
interface Reached {
  epoch: string;
  position: number;
}

/** The stored value, which also has each cursor's position under its name. */
interface Saved {
  epoch?: string;
  reached?: Reached;
}

interface Host {
  roomId: RoomId;
  listeners: readonly CommitListener[];
  storage: SyncKvStorage;
  alarm: Alarm;
  openServer: () => Promise<Server>;
}

/** A commit that is about to be made. */
interface NextCommit {
  server: Server;
  /** Undefined if the commit makes the room's row. */
  revision: string | undefined;
  pending: { slots: number; statements: Query<unknown>[] };
}

/** A commit that has been made, or may have been. */
interface LastCommit {
  epoch: string;
  /** Undefined if the commit's outcome or position is unknown. */
  position: number | undefined;
  membersChanged: boolean;
  /** For a plain commit, the position of the latest change to the room's state. */
  statePosition?: number | undefined;
  readers?: CommitKind["readers"];
}

/**
 * Tells others of a room's commits: it wakes waiting syncs, and runs the listeners. Each has a cursor
 * of its own, so none waits for another. An alarm is armed before every commit, and resumes from the
 * stored cursors if the object died first. A commit may be reported twice, but is never left out.
 */
export class RoomNotifier {
  /**
   * The room's state and members are as they were at any stream position from this one on, as far as
   * this instance has seen. It is infinite while that is in doubt.
   */
  stateChangedAt = 0;
  /** The stream position that the alarm must see reported. It is infinite while that is in doubt. */
  positionToReport = Infinity;
  readonly #host: Host;
  readonly #outboxes: Outboxes;
  readonly #planner: CallPlanner;
  readonly #wakes: Wakes;
  readonly #window = new ReceiptWindow();
  readonly #cursors = new Map<string, StreamCursor>();
  /** The epoch that the cursors belong to. */
  #epoch: string | undefined;
  /** The room's latest position, if this instance is sure of it. */
  #head: number | undefined;
  #reached: Reached | undefined;
  /** The value that was last stored, as JSON. */
  #saved: string | undefined;
  /** When the room may again make a whole burst of saves. */
  #savesRestoredAt = 0;
  #failedAlarms = 0;

  constructor(host: Host) {
    this.#host = host;
    this.#outboxes = new Outboxes(host.roomId, host.storage);
    this.#wakes = new Wakes(host.roomId);
    this.#planner = new CallPlanner({
      ...host,
      outboxes: this.#outboxes,
      cursors: () => this.#positions,
    });
    const { epoch, reached, ...positions } = host.storage.get<Saved>(KEY) ?? {};
    this.#reached = reached;
    this.#startFrom(epoch, positions);
  }

  /** Whether D1 has lost a commit of this room. Other rooms moving the stream on cannot hide that. */
  hasLostCommits({ epoch }: Server): Query<boolean> {
    if (this.#reached?.epoch !== epoch) return known(false);
    return isRoomBehind(this.#host.roomId, notePosition(this.#reached.position));
  }

  /** The part of the writer's read that lets the first commit after an eviction carry its news. */
  readLeaseholders(server: Server): Query<void> {
    return this.#wakes.readLeaseholders(server);
  }

  /** Arms the alarm, so that others hear of the commit even if the object dies just after it. */
  async beforeCommit(room: NextCommit, { plain, readers }: CommitKind): Promise<void> {
    const { server, pending } = room;
    for (const listener of this.#host.listeners)
      if (listener.needsExactStart?.(server)) await this.#startCursor(listener, room);
    pending.statements.push(this.#wakes.readWith(server, pending.slots, plain));
    await this.#host.alarm.ringWithin((readers && this.#window.msLeft) || CHECK_AFTER_MS);
  }

  afterCommit({ epoch, position, membersChanged, statePosition, readers }: LastCommit): void {
    const after = epoch === this.#epoch && position !== undefined ? this.#head : undefined;
    const isHeld = readers && after !== undefined && this.#window.hold(after, readers.length);
    if (isHeld) void this.#host.alarm.ringWithin(this.#window.msLeft);
    else this.#window.reopen(this.#wakes.online);
    this.#head = position;
    const isSteady = statePosition !== undefined && this.stateChangedAt < Infinity;
    this.stateChangedAt = isSteady
      ? Math.max(this.stateChangedAt, statePosition)
      : (position ?? Infinity);
    if (position !== undefined) this.#reached = { epoch, position };
    // The room's own alarm reports the position, so no notifier need set one for it.
    takeUnreportedPosition();
    this.positionToReport = position === undefined ? Infinity : highestPosition();
    if (membersChanged) this.#planner.forgetAudiences();
    if (position === undefined) void this.#host.alarm.ringWithin(0);
    else void this.#notify(new Set(isHeld ? readers : []));
  }

  /**
   * Ends the receipts' window if it is due, finishes whatever is left, saves the cursors, and sets the
   * alarm again if that is not all.
   */
  async onAlarm(dueAt: number, isCommitting: () => boolean): Promise<void> {
    if (this.#window.heldAfter !== undefined && this.#window.hasEndedBy(dueAt))
      this.#window.reopen(this.#wakes.online);
    await this.#finish();
    this.#save();
    this.#wakes.forget(this.#positions[WAKES] ?? 0);
    if (this.#window.heldAfter !== undefined)
      return this.#host.alarm.ringWithin(this.#window.msLeft);
    const cursors = [...this.#cursors.values()];
    const done = this.#isUpToDate && !this.#outboxes.hasRetries;
    const isBusy = cursors.some(({ isPaused }) => isPaused) || isCommitting();
    this.#failedAlarms = done || isBusy ? 0 : this.#failedAlarms + 1;
    if (done && !isBusy) return;
    await this.#host.alarm.ringWithin(
      backOff({
        retries: this.#failedAlarms,
        shortestMs: CHECK_AFTER_MS / 2,
        longestMs: LONGEST_BACK_OFF_MS,
      }),
    );
  }

  /** Waits for the wakes of the commits so far, and says whether they all arrived in time. */
  async untilWoken(): Promise<boolean> {
    const { promise: tooLate, resolve } = Promise.withResolvers<void>();
    const timer = setTimeout(resolve, WAIT_FOR_WAKES_MS);
    const woken = this.#openAtHead()
      .then(() => this.#cursors.get(WAKES)?.reach())
      .catch((error: unknown) => this.#onError(error));
    const outcome = await Promise.race([woken, tooLate]);
    clearTimeout(timer);
    return outcome === true;
  }

  /** Runs the cursors, and says whether that was everything committed so far. */
  async catchUp(): Promise<boolean> {
    // The purge that is asking will remove members with no commit.
    this.stateChangedAt = Infinity;
    this.#window.close();
    await this.#finish();
    return this.#isUpToDate;
  }

  get #isUpToDate(): boolean {
    return [...this.#cursors.values()].every(
      ({ position = 0 }) => position >= (this.#head ?? Infinity),
    );
  }

  /** Each cursor's position, held back to before the oldest item in the retry queue. */
  backUp(server: Server): Cursors {
    return atMost(this.#positionsIn(server), this.#outboxes.takenUpTo);
  }

  restore(cursors: Cursors): void {
    this.#reached = undefined;
    this.#startFrom(undefined, cursors);
    this.#save();
  }

  async resume(server: Server, position: number): Promise<void> {
    this.#window.close();
    this.#wakes.forget();
    // Retention moves a room's position with no commit.
    if (this.#head !== undefined && server.epoch === this.#epoch)
      this.#head = Math.max(this.#head, position);
    const positions = this.#positionsIn(server);
    if (this.#cursors.keys().some((name) => (positions[name] ?? 0) < position))
      await this.#host.alarm.ringWithin(0);
  }

  /** Of the positions from before a restore or a rollback, only those that it kept still count. */
  #positionsIn({ epoch, epochPosition }: Server): Cursors {
    if (epoch === this.#epoch) return this.#positions;
    return typeof epochPosition === "number" ? atMost(this.#positions, epochPosition) : {};
  }

  get #positions(): Cursors {
    return Object.fromEntries(
      Array.from(this.#cursors, ([name, { position }]) => [name, position]),
    );
  }

  #saveUnlessBusy(): void {
    const restoredAt = Math.max(this.#savesRestoredAt, Date.now()) + SAVES.everyMs;
    if (restoredAt - Date.now() > SAVES.burst * SAVES.everyMs) return;
    this.#savesRestoredAt = restoredAt;
    this.#save();
  }

  #save(): void {
    const saved: Saved = { epoch: this.#epoch, reached: this.#reached, ...this.#positions };
    const json = JSON.stringify(saved);
    if (json !== this.#saved) this.#host.storage.put(KEY, saved);
    this.#saved = json;
  }

  /** Stores a listener's cursor at the position before the coming commit, unless it has one. */
  async #startCursor({ name }: CommitListener, { server, revision }: NextCommit): Promise<void> {
    if (this.#epoch !== server.epoch) {
      this.#head = undefined;
      this.#startFrom(server.epoch, this.#positionsIn(server));
    }
    const cursor = this.#cursors.get(name);
    if (!cursor || cursor.position !== undefined) return;
    const isNewRoom = revision === undefined;
    cursor.position = isNewRoom ? 0 : await server.db.run(readHead());
    this.#save();
  }

  /** Runs the cursors. `readers` are told of their own receipts, which the others must wait for. */
  async #notify(readers: ReadonlySet<UserId>): Promise<void> {
    try {
      const server = await this.#openServer();
      const unheard = { after: this.#positions[WAKES], upTo: this.#head ?? 0 };
      const wakes = this.#cursors.get(WAKES);
      const wasFailing = wakes?.hasFailed;
      await Promise.all([
        this.#wakes.tellEarly(server, readers, unheard),
        ...Array.from(this.#cursors.values(), (cursor) => cursor.run()),
      ]);
      this.#wakes.forget(this.#positions[WAKES] ?? 0);
      if (wakes?.hasFailed && !wasFailing) await this.#host.alarm.ringWithin(RETRY_WAKES_AFTER_MS);
      // A launcher's workerd has one thread, so the woken syncs reply before it waits for the disk.
      if (this.#wakes.online > 0) await scheduler.wait(0);
      // Others now hold this position. If the object died with it unsaved, a rollback could reuse it.
      this.#saveUnlessBusy();
    } catch (error) {
      this.#onError(error);
    }
  }

  async #finish(): Promise<void> {
    try {
      const server = await this.#openAtHead();
      await Promise.all([
        this.#outboxes.retry(server),
        ...Array.from(this.#cursors.values(), (cursor) => cursor.retry()),
      ]);
    } catch (error) {
      this.#onError(error);
    }
  }

  /** Opens the server, and makes sure of the room's latest position. */
  async #openAtHead(): Promise<Server> {
    const headsEpoch = this.#epoch;
    const server = await this.#openServer();
    if (headsEpoch !== server.epoch) this.#head = undefined;
    if (this.#head === undefined) await this.#findHead(server);
    return server;
  }

  async #openServer(): Promise<Server> {
    const server = await this.#host.openServer();
    if (this.#epoch !== server.epoch) this.#startFrom(server.epoch, this.#positionsIn(server));
    return server;
  }

  #startFrom(epoch: string | undefined, positions: Cursors): void {
    this.#window.close();
    this.#wakes.forget();
    this.#epoch = epoch;
    const add = (
      { name, gathersReceipts }: Pick<CommitListener, "name" | "gathersReceipts">,
      plan: (server: Server, range: PendingRange) => Promise<Pass>,
    ): void => {
      const cursor = new StreamCursor({
        head: () => (gathersReceipts ? this.#window.heldAfter : undefined) ?? this.#head ?? 0,
        plan: async (range) => plan(await this.#host.openServer(), range),
        resumeSoon: () => this.#host.alarm.ringWithin(0),
        onError: (error) => this.#onError(error),
      });
      cursor.position = positions[name];
      this.#cursors.set(name, cursor);
    };
    add({ name: WAKES, gathersReceipts: true }, (server, range) => this.#wakes.plan(server, range));
    for (const listener of this.#host.listeners)
      add(listener, (server, range) => this.#planner.planHandOvers(server, listener, range));
  }

  /** Reads the room's position, and stops any commit in doubt from landing later unreported. */
  async #findHead(server: Server): Promise<void> {
    const [isRolledBack, position] = await server.db.batch([
      this.hasLostCommits(server),
      fenceRoom(this.#host.roomId, randomToken(9)),
    ]);
    if (isRolledBack) await reportRollback(server);
    if (position !== undefined) this.#reached = { epoch: server.epoch, position };
    this.#head = Math.max(this.#head ?? 0, position ?? 0);
    this.stateChangedAt = this.#head;
    this.#planner.forgetAudiences();
  }

  #onError(error: unknown): void {
    this.#planner.forgetAudiences();
    logFailure("announcing failed", error, { roomId: this.#host.roomId });
  }
}
