import {
  forbidden,
  invalidParam,
  type MatrixError,
  matrixError,
  unavailable,
} from "../../protocol/errors.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { findRoomRules, type RoomRules } from "../../protocol/room-versions.ts";
import { type Admission, findLapsed, noneHasLapsed } from "../../store/auth/access-tokens.ts";
import { violates } from "../../store/database/database.ts";
import { known } from "../../store/database/sql.ts";
import { type Closure, findClosure, guardOpen } from "../../store/room/room-closures.ts";
import { findCurrentState } from "../../store/room/room-state.ts";
import { findRoomHead, type RoomHead } from "../../store/room/rooms.ts";
import { findTransactions, type Transaction } from "../../store/room/transactions.ts";
import { ALIAS_TAKEN } from "../../store/rooms/aliases.ts";
import { SegmentUnreadable } from "../../store/segments/read.ts";
import { findWaits, noneMustWait, type Payer } from "../../store/server/allowances.ts";
import { kindOf } from "../listeners/commit-kind.ts";
import type { RoomNotifier } from "../listeners/room-notifier.ts";
import { isPermanent } from "../server/failures.ts";
import { reportRollback, type Server } from "../server/server.ts";
import { notInRoom } from "../timeline/server-access.ts";
import { applyWrites, type Findings, stateNeededFor } from "./apply.ts";
import { refuseIfClosed } from "./closed-rooms.ts";
import type { CommitHook } from "./commit-hook.ts";
import { commit } from "./commit.ts";
import { WriteAbandoned } from "./event-graph.ts";
import { checkReceipts, guardReceipts } from "./receipts.ts";
import { missingFrom, remember, type StateEntries, WorkingRoom } from "./working-room.ts";
import type { RoomWrite, WriteOutcome } from "./writes.ts";

/** Objects share their isolate's memory, so each keeps little. */
const CACHED_STATE_EVENTS = 300;
const ATTEMPTS = 5;

export const ROOM_ID_TAKEN = "M_CONFLICT";

const aliasInUse = (): Error => matrixError(400, "M_ROOM_IN_USE", "That alias is taken");

/** The room as the writer remembers it between commits. */
interface Snapshot {
  head: RoomHead;
  entries: StateEntries;
  closure: Closure | undefined;
}

/** The snapshot of the room, and the checks, that one attempt at a commit starts from. */
interface Basis extends Findings {
  /** Undefined if the room does not exist here. */
  snapshot: Snapshot | undefined;
  /** The snapshot came from memory, and D1 has yet to confirm it. */
  isAssumed: boolean;
}

/** D1 holds something that an attempt was built without, so the writer must read and try again. */
const OUTDATED = Symbol("outdated");

/**
 * Takes groups of writes through build, authorise and commit, one group at a time. Its memory of
 * the room is a cache: no outcome stands until D1 has confirmed the revision that it came from.
 */
export class RoomWriter {
  readonly #roomId: RoomId;
  readonly #hooks: readonly CommitHook[];
  readonly #notifier: RoomNotifier;
  #cache: Snapshot | undefined;
  /** The room has been read afresh, so its members may have changed since the last commit here. */
  #reloaded = true;
  /** The payers whose allowance was spent at the last read. Reading first saves a failed commit. */
  #overdrawn = new Set<string>();

  constructor(roomId: RoomId, hooks: readonly CommitHook[], notifier: RoomNotifier) {
    this.#roomId = roomId;
    this.#hooks = hooks;
    this.#notifier = notifier;
  }

  async write(server: Server, writes: readonly RoomWrite[]): Promise<WriteOutcome[]> {
    try {
      return await this.#attemptUntilCurrent(server, writes);
    } catch (error) {
      if (!(error instanceof WriteAbandoned)) throw error;
      // Only the write that is to blame is refused. The queue offers the others again.
      if (writes.length > 1) return this.write(server, writes.slice(0, 1));
      return writes.map((write) => abandon(write, error.reason));
    }
  }

  async #attemptUntilCurrent(
    server: Server,
    writes: readonly RoomWrite[],
  ): Promise<WriteOutcome[]> {
    for (let attempt = 1; attempt <= ATTEMPTS; attempt++) {
      // Applying writes changes the cache, so it is put back only once it is true again.
      const cached = this.#cache;
      this.#cache = undefined;
      const basis =
        attempt === 1 && this.#canSkipRead(writes, cached)
          ? assume(cached)
          : await this.#read(server, writes, cached);
      const outcomes = basis === OUTDATED ? basis : await this.#attempt(server, writes, basis);
      if (outcomes !== OUTDATED) return outcomes;
    }
    throw unavailable("The room is changing too fast. Try again");
  }

  async #attempt(
    server: Server,
    writes: readonly RoomWrite[],
    basis: Basis,
  ): Promise<WriteOutcome[] | typeof OUTDATED> {
    const room = this.#openRoom(server, writes, basis);
    if (!room) return writes.map((write) => refuseWithoutRoom(write, basis.closure));
    guardBasis(room, writes, basis);

    const outcomes = await applyWrites(room, writes, basis);
    const refused = refusedAmong(writes, outcomes);
    // A room is made with all of its first events, or not at all.
    if (isCreate(refused)) return outcomes;
    if (basis.isAssumed && !(await confirmAssumptions(room, writes, refused))) return OUTDATED;

    if (room.pending.slots === 0) this.#keep(basis.snapshot);
    else if (!(await this.#commit(room, basis))) return OUTDATED;
    return outcomes;
  }

  /** The usual write reads nothing. The commit's guards and constraints check what it assumed. */
  #canSkipRead(writes: readonly RoomWrite[], cached: Snapshot | undefined): boolean {
    if (payersOf(writes).some(({ holder }) => this.#overdrawn.has(holder))) return false;
    if (isCreate(writes)) return !cached;
    return !!cached && missingFrom(cached.entries, writes.flatMap(stateNeededFor)).length === 0;
  }

  /** One round trip for the room's head, the state that is not cached, and repeated sends. */
  async #read(
    server: Server,
    writes: readonly RoomWrite[],
    cached: Snapshot | undefined,
  ): Promise<Basis | typeof OUTDATED> {
    const entries: StateEntries = cached?.entries ?? new Map();
    const missing = missingFrom(entries, writes.flatMap(stateNeededFor));
    const { isRolledBack, head, state, ...findings } = await server.db.batch({
      isRolledBack: cached ? known(false) : this.#notifier.hasLostCommits(server),
      leaseholders: this.#notifier.readLeaseholders(server),
      closure: findClosure(this.#roomId),
      head: findRoomHead(this.#roomId),
      state: findCurrentState(this.#roomId, missing),
      sent: findTransactions(this.#roomId, transactionsOf(writes)),
      lapsed: findLapsed(admissionsOf(writes)),
      waits: findWaits(payersOf(writes)),
      receipts: checkReceipts(this.#roomId, writes),
    });
    if (isRolledBack) await reportRollback(server);
    if (cached && cached.head.revision !== head?.revision) return OUTDATED;
    this.#reloaded ||= !cached;
    this.#overdrawn = new Set(findings.waits.keys().map(({ holder }) => holder));
    remember(entries, missing, state);
    const snapshot = head && { head, entries, closure: findings.closure };
    return { ...findings, snapshot, isAssumed: false };
  }

  /** Returns nothing if the room does not exist, or not as the writes describe it. */
  #openRoom(
    server: Server,
    writes: readonly RoomWrite[],
    { snapshot }: Basis,
  ): WorkingRoom | undefined {
    const { head, entries = new Map() } = snapshot ?? {};
    const rules = rulesFor(writes[0], head);
    const room = { id: this.#roomId, hooks: this.#hooks, head, entries };
    return rules && new WorkingRoom(server, { ...room, rules });
  }

  /** Returns false if the writes must be applied again. */
  async #commit(room: WorkingRoom, { snapshot, closure }: Basis): Promise<boolean> {
    const { epoch } = room.server;
    for (const hook of this.#hooks) await hook.beforeCommit(room);
    const kind = kindOf(room);
    await this.#notifier.beforeCommit(room, kind);
    const result = await commit(room).catch((error: unknown) => {
      this.#notifier.afterCommit({ epoch, position: undefined, membersChanged: true });
      throw violates(error, ALIAS_TAKEN) ? aliasInUse() : error;
    });
    if (result.status === "outdated") {
      // Receipts leave the cache as it was, and a repeated one should not cost the room a reload.
      if (room.pending.markers.length === room.pending.slots) this.#keep(snapshot);
      return false;
    }

    const position = result.status === "committed" ? result.position : undefined;
    const membersChanged = room.pending.memberships.length > 0 || this.#reloaded;
    const statePosition = kind.plain && position !== undefined ? room.statePosition : undefined;
    const { readers } = kind;
    this.#notifier.afterCommit({ epoch, position, membersChanged, statePosition, readers });
    this.#reloaded = false;
    if (result.status === "committed")
      this.#keep({ head: result.head, entries: room.entries, closure });
    return result.status !== "unknown";
  }

  #keep(snapshot: Snapshot | undefined): void {
    if (snapshot && snapshot.entries.size > CACHED_STATE_EVENTS) snapshot.entries.clear();
    this.#cache = snapshot;
  }
}

/**
 * The outcome of a write that could not go on. Unless a retry may succeed, a PDU is dropped, so that
 * its sender's later events are not held up, and a gap is left open, so that pages step over it.
 */
function abandon({ kind }: RoomWrite, reason: MatrixError): WriteOutcome {
  const isLost = reason instanceof SegmentUnreadable;
  if (kind === "receive" && (isLost || isPermanent(reason)))
    return { result: { status: "dropped", reason: reason.message } };
  if (isLost && (kind === "backfill" || kind === "reverified")) return { result: false };
  return { refusal: reason.refusal };
}

/** Takes the cache to be current, every send and receipt to be new, and every token and allowance to be good. */
const assume = (cached: Snapshot | undefined): Basis => ({
  snapshot: cached,
  closure: cached?.closure,
  sent: new Map(),
  lapsed: new Set(),
  waits: new Map(),
  receipts: new Map(),
  isAssumed: true,
});

/** Makes the commit fail if the room has been closed, a token revoked, an allowance spent or a receipt misjudged. */
function guardBasis(
  { id, pending }: WorkingRoom,
  writes: readonly RoomWrite[],
  { snapshot, closure, lapsed, waits, isAssumed }: Basis,
): void {
  if (!snapshot && !closure && !isCreate(writes)) pending.statements.push(guardOpen(id));
  pending.conditions.push(
    noneHasLapsed(admissionsOf(writes).filter((admission) => !lapsed.has(admission))),
    noneMustWait(payersOf(writes).filter((payer) => !waits.has(payer))),
  );
  if (isAssumed) pending.statements.push(guardReceipts(id, writes));
}

/**
 * Checks with a read what no commit is going to check. Writes that changed nothing may rest on a
 * stale cache, and a refused send may be the retry of one that once succeeded.
 */
async function confirmAssumptions(
  room: WorkingRoom,
  writes: readonly RoomWrite[],
  refused: readonly RoomWrite[],
): Promise<boolean> {
  if (room.pending.slots > 0 && transactionsOf(refused).length === 0) return true;
  const [head, ...surprises] = await room.server.db.batch([
    findRoomHead(room.id),
    findTransactions(room.id, transactionsOf(refused)),
    findLapsed(admissionsOf(writes)),
    findWaits(payersOf(writes)),
  ]);
  return head?.revision === room.revision && surprises.every(({ size }) => size === 0);
}

/** A create write is always alone in its group. */
const isCreate = (writes: readonly RoomWrite[]): boolean => writes[0]?.kind === "create";

const refusedAmong = (
  writes: readonly RoomWrite[],
  outcomes: readonly WriteOutcome[],
): RoomWrite[] => writes.filter((_, index) => outcomes[index] && !("result" in outcomes[index]));

const transactionsOf = (writes: readonly RoomWrite[]): Transaction[] =>
  writes.flatMap(({ transaction }) => transaction ?? []);

const admissionsOf = (writes: readonly RoomWrite[]): Admission[] =>
  writes.flatMap(({ admission }) => admission ?? []);

const payersOf = (writes: readonly RoomWrite[]): Payer[] =>
  writes.flatMap(({ payer }) => payer ?? []);

/** The rules of the room as a write finds it, or nothing if it is not the room that it expects. */
function rulesFor(write: RoomWrite | undefined, head: RoomHead | undefined): RoomRules | undefined {
  if (!write || !("version" in write)) return head && findRoomRules(head.version);
  if (!head) return findRoomRules(write.version);
  if (write.kind === "create") return undefined;
  if (head.extremities.length > 0 && head.version !== write.version) return undefined;
  // An invite cannot change the version under a join that is being staged.
  return findRoomRules(write.kind === "outliers" ? write.version : head.version);
}

const refuseWithoutRoom = (write: RoomWrite, closure: Closure | undefined): WriteOutcome => ({
  refusal: (refuseIfClosed(closure, write) ?? noSuchRoom(write)).refusal,
});

/** Why a write cannot be made to a room that does not exist, or not as the write describes it. */
function noSuchRoom(write: RoomWrite): MatrixError {
  if (write.kind === "create") return matrixError(409, ROOM_ID_TAKEN, "The room exists");
  if ("version" in write) return invalidParam("The room has another version");
  const isOwn = write.kind === "membership" && write.draft.sender === write.draft.stateKey;
  const isLocal = "draft" in write || write.kind === "receipts";
  return isLocal && !isOwn && write.kind !== "propose"
    ? forbidden("You are not in that room")
    : notInRoom();
}
