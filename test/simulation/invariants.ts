// What must hold once the faults have ended. Each check yields its violations.
import type { Json, Server, User } from "../support/index.ts";
import type { Device } from "./device.ts";
import type { Confession } from "./dishonest-peer.ts";
import { type Graph, type GraphEvent, short } from "./graph.ts";
import type { Acknowledged, People } from "./people.ts";

type Violations = Generator<string>;
type State = ReadonlyMap<string, string>;

const REFUSED = ["soft-failed", "rejected"];
/** These always make an event. A leave makes none for someone who is out already. */
const MAKE_EVENTS = [
  "send",
  "topic",
  "visibility",
  "power",
  "join",
  "invite",
  "kick",
  "ban",
  "unban",
];

/** The membership endpoints give no event ID, and a retry of one may make a second event. */
export function eventOf(graph: Graph, { eventId, tag }: Acknowledged): GraphEvent | undefined {
  if (eventId) return graph.events.get(eventId);
  return [...graph.events.values()]
    .filter(({ pdu }) => pdu.content.reason === tag)
    .sort((a, b) => a.pdu.origin_server_ts - b.pdu.origin_server_ts)
    .at(-1);
}

export function* storedOnce(graph: Graph, acknowledged: Acknowledged[]): Violations {
  for (const each of acknowledged) {
    const { action, tag } = each;
    if (MAKE_EVENTS.includes(action.does) && !eventOf(graph, each))
      yield `Lost: no server has the acknowledged ${action.does} ${tag}`;
    const sent = [...graph.events.values()].filter(({ pdu }) => pdu.content.body === tag);
    if (sent.length > 1) yield `Repeated: the message ${tag} made ${sent.length} events`;
  }
}

/**
 * Checked before anybody speaks again, since a later event would have the missing one fetched.
 * An event that a later one overtook lies in a gap, and `readable` checks that paging brings it.
 */
export function* delivered(graph: Graph, events: GraphEvent[], users: User[]): Violations {
  for (const event of events) {
    const due = users.filter((user) => graph.staysFrom(event, user)).map(({ server }) => server);
    for (const server of new Set(due)) {
      const outcome = graph.copies.get(server)?.get(event.id)?.outcome ?? "missing";
      if (outcome !== "accepted" && !REFUSED.includes(outcome) && !graph.liesInGap(event, server))
        yield `Undelivered: ${short(event.id)} is ${outcome} on ${server.name}`;
    }
  }
}

/** Four changes of state, each resolved against a branch, add up to the lag at which it is stale. */
const CHANGES_UNTIL_STALE = 4;

/** Whether an event is another server's, sets no state that wins, and has been left far behind. */
async function isStale(graph: Graph, last: GraphEvent, server: Server, id: string) {
  const event = graph.events.get(id)!;
  const { pdu, ancestors } = event;
  if (pdu.sender.endsWith(`:${server.name}`)) return false;
  if (pdu.state_key !== undefined && (await graph.wouldWin(event, last))) return false;
  const changes = [...last.ancestors.difference(ancestors)].filter(
    (other) => graph.events.get(other)?.pdu.state_key !== undefined,
  );
  return changes.length >= CHANGES_UNTIL_STALE;
}

/**
 * Whatever the creator's server accepted is part of the room, so its last event must follow it. Only a
 * stale branch may be let go, and one on a false claim of state is stale from the start.
 */
export async function* merged(
  graph: Graph,
  last: GraphEvent,
  server: Server,
  { claims }: Confession,
): AsyncGenerator<string> {
  for (const [id, { outcome }] of graph.copies.get(server)!) {
    if (claims.has(id)) continue;
    const isOrphan = outcome === "accepted" && id !== last.id && !last.ancestors.has(id);
    if (isOrphan && !(await isStale(graph, last, server, id)))
      yield `Orphaned: ${server.name} accepted ${short(id)}, but its last event does not follow it`;
  }
}

/**
 * A room has one writer on each server, so that server's events form a line, which only a join may
 * restart. Member events are left out, since a handshake can make them anywhere. So are those
 * that a rollback `lost`, which the server could not follow.
 */
export function* oneWriter(graph: Graph, server: Server, lost: ReadonlySet<string>): Violations {
  const own = [...graph.events.values()].filter(
    ({ id, pdu }) => pdu.sender.endsWith(`:${server.name}`) && !graph.isInvalid(id),
  );
  const joins = own.filter(({ pdu }) => pdu.content.membership === "join");
  const written = own.filter(({ id, pdu }) => pdu.type !== "m.room.member" && !lost.has(id));
  const lines = Map.groupBy(written, ({ ancestors }) =>
    joins.map(({ id }) => ancestors.has(id)).join(),
  );
  for (const line of lines.values()) {
    for (const [index, { id, ancestors }] of line.slice(1).entries()) {
      if (!ancestors.has(line[index].id))
        yield `Forked: ${server.name} wrote ${short(id)} without following its own ${short(line[index].id)}`;
    }
  }
}

/** A forged event is never stored, and an unauthorised one only as rejected. */
export function* nothingInvalid(graph: Graph, { invalid }: Confession): Violations {
  for (const [server, copies] of graph.copies) {
    for (const [id, why] of invalid) {
      const outcome = copies.get(id)?.outcome;
      if (outcome !== undefined && (why === "forged" || outcome !== "rejected"))
        yield `Deceived: ${server.name} has the ${why} event ${short(id)} as ${outcome}`;
    }
  }
}

export function* sameState(label: string, actual: State, expected: State): Violations {
  for (const key of new Set([...actual.keys(), ...expected.keys()])) {
    if (actual.get(key) !== expected.get(key))
      yield `${label} has ${short(actual.get(key))} for ${key}, not ${short(expected.get(key))}`;
  }
}

/** A member who pages through a room finds each event that they may see, once and whole. */
export function* readable(
  graph: Graph,
  events: GraphEvent[],
  { user: { userId, server }, history }: { user: User; history: Json[] },
): Violations {
  if (new Set(history.map(({ event_id }) => event_id)).size < history.length)
    yield `Repeated: the history of ${userId} has an event twice`;
  for (const event of events.filter((each) => graph.maySee(userId, each))) {
    const copy = history.find(({ event_id }) => event_id === event.id);
    const outcome = graph.copies.get(server)?.get(event.id)?.outcome ?? "missing";
    if (!copy && !REFUSED.includes(outcome) && !graph.isClaimedMember(userId, event))
      yield `Unreadable: the history of ${userId} lacks ${short(event.id)}, which is ${outcome} there`;
    if (copy && copy.content.body !== event.pdu.content.body)
      yield `Unreadable: ${userId} is shown ${short(event.id)} without its text`;
  }
}

export function* nothingForbidden(
  graphs: Graph[],
  { user: { userId }, shown }: Device,
  lost: ReadonlySet<string>,
): Violations {
  for (const [id, { type, state_key }] of new Map(shown.map((each) => [each.event_id, each]))) {
    // Users are always told what has become of their own membership.
    if (type === "m.room.member" && state_key === userId) continue;
    const graph = graphs.find(({ events }) => events.has(id));
    // The oracle knows nothing of an event that a rollback took from the only server that had it.
    if (!graph && lost.has(id)) continue;
    if (!graph?.maySee(userId, graph.events.get(id)!))
      yield `Forbidden: ${userId} was shown ${short(id)}`;
  }
}

export function* toDeviceOnce({ acknowledged, devices }: People): Violations {
  for (const { action, tag } of acknowledged) {
    if (action.does !== "to-device") continue;
    for (const [index, { user, toDevice }] of devices.entries()) {
      const times = toDevice.filter(({ content }) => content.tag === tag).length;
      if (times !== (index === action.target ? 1 : 0))
        yield `To-device: ${user.userId} got ${tag} ${times} times`;
    }
  }
}

export function* keysOnce(claimed: string[]): Violations {
  for (const [key, claims] of Map.groupBy(claimed, (each) => each))
    if (claims.length > 1) yield `One-time key: ${key} went out ${claims.length} times`;
}
