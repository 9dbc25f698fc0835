import { JOIN_LIMITS } from "../../platform/limits/federation.ts";
import { describeRejection } from "../../protocol/authorisation/index.ts";
import { forbidden, type MatrixError, matrixError } from "../../protocol/errors.ts";
import { prevEventIds, type RoomEvent } from "../../protocol/events.ts";
import { serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import { listCurrentStateIds } from "../../store/room/packed-state-ids.ts";
import { adoptLater, isAdopting } from "./adoption.ts";
import { authoriseByStateBefore, authStateOf, missingAuthEvents } from "./auth-checks.ts";
import { stateKeysOf } from "./build.ts";
import { abandonPartialState, beginPartialState } from "./partial-state.ts";
import { persistEvent } from "./persist.ts";
import { idsReadFor, checkAndPersist } from "./receive.ts";
import { parentsLackingState, stateAfterAll } from "./state-before.ts";
import { type Difference, type RoomState, States, toEntry, withChanges } from "./states.ts";
import { summariseStateBefore, refTo, type WorkingRoom } from "./working-room.ts";
import {
  DEFERRED,
  fromWire,
  type JoinedWrite,
  type JoinStateWrite,
  type StateChanges,
} from "./writes.ts";

/** The join's own commit changes at most this many other local members. Each reads about ten rows. */
const LOCAL_MEMBERS_PER_COMMIT = 1000;

const badReply = (problem: string): MatrixError =>
  matrixError(502, "M_UNKNOWN", `The room that the other server described is unsound: ${problem}`);

/**
 * Ends a join through another server. The state that it sent, already stored as outliers, replaces
 * any that we kept from an earlier time in the room. If that is too much for one commit, this only
 * checks the join, and returns the changes that `applyJoinState` must make first. If other local
 * users are in the room, the join is only one more branch of it.
 */
export async function applyJoined(
  room: WorkingRoom,
  write: JoinedWrite,
): Promise<StateChanges | undefined | typeof DEFERRED> {
  const event = fromWire(room.id, write.event);
  const keys = stateKeysOf(room, event.pdu);
  await room.graph.load(idsReadFor(room, event));
  await room.load(keys);
  if (room.graph.find(event.id)?.outcome === "accepted") return;
  if (missingAuthEvents(room, event).length > 0) throw badReply("an auth event is missing");

  const states = new States(room);
  const { servers } = write;
  const missed = parentsLackingState(room, event);
  // A partial state adds nothing if we hold all that the join follows.
  const isBranch = room.localJoined > 0 || (servers !== undefined && missed.length === 0);
  // Without its members, the reply does not say what the missed events changed.
  if (servers && isBranch && missed.length > 0) throw badReply("the join's parents are missing");
  const before = await stateBeforeJoin(room, states, { ...write, event });
  const lookup = await states.lookUp(before, keys);
  const create = lookup("m.room.create", "");
  const others = [
    room.state("m.room.create", "") ?? create,
    authStateOf(room, event)("m.room.create", ""),
  ];
  if (!create || others.some((other) => other?.id !== create.id))
    throw badReply("its create event is wrong");
  const verdict = authoriseByStateBefore(room, event, lookup);
  if (!verdict.allowed) {
    const problem = describeRejection(verdict.reason);
    throw verdict.reason === "sender-banned" ? forbidden(problem) : badReply(problem);
  }

  if (isBranch) {
    const { status } = await checkAndPersist(room, states, { event, before, handshake: false });
    if (status !== "accepted") throw forbidden("The room no longer lets you join");
    return isAdopting(room) ? DEFERRED : undefined;
  }

  // A partial state says nothing of the other local users, so their memberships stay for now.
  const differences = (await states.compare([states.current, before])).filter(
    (each) =>
      !servers ||
      each.values[1] ||
      !isLocalMember(room, each) ||
      each.stateKey === event.pdu.sender,
  );
  const early = invisibleChanges(room, differences);
  if (early.length > JOIN_LIMITS.changesPerCommit) {
    return {
      added: early.flatMap(({ values: [, to] }) => to?.id ?? []),
      removed: early.flatMap(({ values: [from, to] }) => (from && !to ? from.id : [])),
    };
  }

  const summary = summariseStateBefore(event.pdu, lookup);
  const replaced = lookup("m.room.member", event.pdu.sender);
  const late = new Set(
    differences
      .filter((each) => isLocalMember(room, each) && each.stateKey !== event.pdu.sender)
      .slice(LOCAL_MEMBERS_PER_COMMIT),
  );
  const since = room.takeSlot();
  await abandonPartialState(room, since);
  states.adopt(
    differences.filter((each) => !late.has(each)),
    since,
  );
  const isExempt = write.payer?.limit === "exempt";
  if (servers) beginPartialState(room, { since, eventId: event.id, servers, isExempt });
  room.takesNoMoreWrites = true;
  const stateBefore = await states.store(withChanges(states.current, Array.from(late, toEntry)));

  const position = room.takeSlot();
  room.openGap(event, { position, frontier: missed });
  const stored = await persistEvent(room, event, {
    outcome: "accepted",
    before: { ...stateBefore, ...summary },
    history: { position, offset: 0 },
  });
  const to = refTo(stored);
  room.changeState({ ...to, position, from: replaced ? refTo(replaced) : null, to });
  room.advance(stored, new Set(room.extremities.map(({ id }) => id)));
  await adoptLater(room, [...late]);
  // The answer waits for the commits that finish changing the state, and then finds the join stored.
  return late.size > 0 ? DEFERRED : undefined;
}

async function stateBeforeJoin(
  room: WorkingRoom,
  states: States,
  join: Pick<JoinedWrite, "stateIds" | "servers"> & { event: RoomEvent },
): Promise<RoomState> {
  const { event, servers } = join;
  if (servers && parentsLackingState(room, event).length === 0)
    return stateAfterAll(room, states, { parents: prevEventIds(event.pdu), claims: [] });
  // The members whom the join cites are in the state, whether or not the reply omits them.
  const cited = servers
    ? room.authIdsOf(event).filter((id) => room.graph.find(id)?.pdu.type === "m.room.member")
    : [];
  const theirs = new Set([...cited, ...join.stateIds]);
  const { position, ids: ours } = await listCurrentStateIds(room.server.db, room.id);
  return states.claimed({
    base: position,
    added: [...theirs.difference(ours)],
    removed: [...ours.difference(theirs)],
  });
}

const isLocalMember = ({ server }: WorkingRoom, { type, stateKey }: Difference): boolean =>
  type === "m.room.member" && serverNameOf(stateKey as UserId) === server.name;

/**
 * The changes that can be made before the join, since no local user sees them while none is in the
 * room. One joined member is left alone: a room with none would pass for one that we were the last
 * to leave, and whose copy here is up to date.
 */
function invisibleChanges(room: WorkingRoom, differences: readonly Difference[]): Difference[] {
  const stays = differences.find(({ values: [from] }) => from?.membership === "join");
  return differences.filter((each) => each !== stays && !isLocalMember(room, each));
}

/**
 * Makes some of the changes that `applyJoined` asked for. If the join then fails, the next join
 * builds on them.
 */
export async function applyJoinState(
  room: WorkingRoom,
  { added, removed }: JoinStateWrite,
): Promise<undefined> {
  if (room.localJoined > 0) return;
  const states = new States(room);
  const next = await states.claimed({ base: room.statePosition, added, removed });
  states.adopt(await states.compare([states.current, next]), room.takeSlot());
}
