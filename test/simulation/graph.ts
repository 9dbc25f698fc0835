// The oracle. It takes nothing from the honest servers but their signed events, and works out the rest.
import { findRoomRules } from "../../src/protocol/room-versions.ts";
import { keyOf, resolveWholeStates } from "../protocol/state-resolution/whole-states.ts";
import type { Json, Server } from "../support/index.ts";
import type { Confession } from "./dishonest-peer.ts";
import { readStoredEvents } from "./stored.ts";

/** Event IDs by type and state key. */
type State = Map<string, string>;

export interface GraphEvent {
  id: string;
  pdu: Json;
  ancestors: Set<string>;
  before: State;
  after: State;
}

/** How one server has filed an event. */
export interface Copy {
  outcome: string;
  /** It reached the timeline as news, and not by backfill. */
  live: boolean;
}

const FRONTIERS = "SELECT frontier FROM rooms JOIN gaps USING (room_key) WHERE room_id = ?";

/** A room's whole graph, as no single server need know it, with the state at every event. */
export class Graph {
  readonly events = new Map<string, GraphEvent>();
  readonly copies = new Map<Server, Map<string, Copy>>();
  /** The events that each server will ask for when somebody pages back into a gap. */
  readonly #frontiers = new Map<Server, string[]>();
  /** Parents that no server can get, because they are withheld or a rollback took them. */
  readonly #unseen = new Set<string>();
  readonly #confession: Confession;
  readonly #version: string;

  private constructor(confession: Confession, version: string) {
    this.#version = version;
    this.#confession = confession;
  }

  static async read(
    servers: readonly Server[],
    { roomId, version, lost }: { roomId: string; version: string; lost: ReadonlySet<string> },
    confession: Confession,
  ): Promise<Graph> {
    const graph = new Graph(confession, version);
    const found = new Map<string, Json>();
    for (const server of servers) {
      const gaps = await server.query(FRONTIERS, roomId);
      graph.#frontiers.set(
        server,
        gaps.flatMap(({ frontier }) => JSON.parse(frontier)),
      );
      const copies = new Map<string, Copy>();
      const stored = await readStoredEvents(server, [roomId]);
      for (const { event_id: id, outcome, backfill_offset, json } of stored) {
        copies.set(id, { outcome, live: backfill_offset === 0 });
        const pdu = JSON.parse(json);
        // Only its own server is sure to have an event unredacted.
        const isBetter = !found.has(id) || pdu.sender.endsWith(`:${server.name}`);
        if (outcome !== "out-of-band" && isBetter) found.set(id, { id, roomId, pdu });
      }
      graph.copies.set(server, copies);
    }
    // An event may rest on others that the dishonest peer alone has.
    for (const event of found.values()) {
      const claimed = confession.claims.get(event.id)?.map(({ id }) => id) ?? [];
      for (const id of [...claimed, ...event.pdu.prev_events, ...event.pdu.auth_events])
        if (!found.has(id) && confession.events.has(id)) found.set(id, confession.events.get(id));
    }
    // An outbox may still send some events of the lost time, and not the ones that they follow.
    const unseen = [...confession.withheld, ...lost.values().filter((id) => !found.has(id))];
    for (const id of unseen) graph.#unseen.add(id);
    const events = [...found.values()].sort((a, b) => a.pdu.depth - b.pdu.depth);
    for (const event of events) await graph.#add(event, events);
    return graph;
  }

  /** Each event is allowed where it stands, unless the dishonest peer has confessed otherwise. */
  async #add(event: Json, events: Json[]): Promise<void> {
    const { claims, invalid } = this.#confession;
    const claim = claims.get(event.id)?.filter(({ id }) => !invalid.has(id));
    const shown = event.pdu.prev_events.filter((id: string) => !this.#unseen.has(id));
    const parents: GraphEvent[] = shown.map((id: string) => {
      if (!this.events.has(id)) throw new Error(`No server has ${id}, which ${event.id} follows`);
      return this.events.get(id);
    });
    const states = parents.map(({ after }) => after);
    const before: State =
      states.length > 1
        ? await resolveWholeStates({ rules: findRoomRules(this.#version), events, states })
        : (states[0] ?? new Map(claim?.map((each) => [keyOf(each), each.id])));
    const setsState = event.pdu.state_key !== undefined && !invalid.has(event.id);
    const after = setsState ? new Map(before).set(keyOf(event), event.id) : before;
    const ancestors = new Set(parents.flatMap((parent) => [parent.id, ...parent.ancestors]));
    this.events.set(event.id, { ...event, ancestors, before, after });
  }

  /** Whether a state event would be in force, had its branch been merged with a later event's. */
  async wouldWin(event: GraphEvent, { after }: GraphEvent): Promise<boolean> {
    const [rules, events] = [findRoomRules(this.#version), [...this.events.values()]];
    const state = await resolveWholeStates({ rules, events, states: [event.after, after] });
    return state.get(keyOf(event)) === event.id;
  }

  isInvalid(eventId: string): boolean {
    return this.#confession.invalid.has(eventId);
  }

  find(state: State, type: string, stateKey = ""): GraphEvent | undefined {
    return this.events.get(state.get(keyOf({ pdu: { type, state_key: stateKey } })) ?? "");
  }

  membership(state: State, userId: string): string | undefined {
    return this.find(state, "m.room.member", userId)?.pdu.content.membership;
  }

  /** https://spec.matrix.org/v1.19/client-server-api/#room-history-visibility */
  maySee(userId: string, event: GraphEvent): boolean {
    if (this.isInvalid(event.id)) return false;
    const joinsLater = () =>
      this.events
        .values()
        .some(
          ({ id, after }) => !event.ancestors.has(id) && this.membership(after, userId) === "join",
        );
    return [event.before, event.after].some((state) => {
      const visibility =
        this.find(state, "m.room.history_visibility")?.pdu.content.history_visibility ?? "shared";
      const membership = this.membership(state, userId);
      if (visibility === "world_readable" || membership === "join") return true;
      return visibility === "shared"
        ? joinsLater()
        : visibility === "invited" && membership === "invite";
    });
  }

  /** Whether only a claimed state gives a user's membership at an event. A server may not have got it. */
  isClaimedMember(userId: string, { before, ancestors }: GraphEvent): boolean {
    const member = this.find(before, "m.room.member", userId);
    return member !== undefined && !ancestors.has(member.id);
  }

  /** Whether a user was in the room at an event, knew it, and on no branch has gone since. */
  staysFrom(event: GraphEvent, { userId, server }: { userId: string; server: Server }): boolean {
    const join = this.find(event.before, "m.room.member", userId);
    if (join?.pdu.content.membership !== "join") return false;
    const exits = this.events
      .values()
      .filter(({ pdu }) => pdu.state_key === userId && pdu.content.membership !== "join");
    return (
      this.copies.get(server)?.get(join.id)?.live === true &&
      exits.every(({ id }) => join.ancestors.has(id))
    );
  }

  /** Whether a server has recorded a gap that leads back to an event. */
  liesInGap({ id }: GraphEvent, server: Server): boolean {
    const leadsBack = (edge: string) => edge === id || this.events.get(edge)?.ancestors.has(id);
    return this.#frontiers.get(server)!.some(leadsBack);
  }

  /** One line for each event, with what each server made of it. */
  describe(): string[] {
    return [...this.events.values()].map(({ id, pdu }) => {
      const fates = [...this.copies.values()].map((copies) => {
        const copy = copies.get(id);
        return copy?.outcome === "accepted" && !copy.live ? "backfilled" : (copy?.outcome ?? "-");
      });
      const { membership, history_visibility, body, topic } = pdu.content;
      const gist = [pdu.type, pdu.state_key, membership ?? history_visibility ?? body ?? topic];
      const parents = pdu.prev_events.map(short).join();
      return `${short(id)} after ${parents} by ${pdu.sender}: ${gist.filter(Boolean).join(" ")} [${fates.join(" ")}]`;
    });
  }
}

export const short = (eventId: string | undefined): string => eventId?.slice(0, 6) ?? "nothing";
