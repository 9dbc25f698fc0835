// Turns each room's state groups into its main line, and the state before each of its events.
import { serverNameOf, type UserId } from "../../../src/protocol/identifiers.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { MainLine } from "./main-line.ts";
import { findNode, findSetting, type Node } from "./nodes.ts";
import { listRooms, type Room } from "./rooms.ts";
import {
  type Changes,
  copyGroups,
  createGroupTables,
  GroupWalker,
  type Piece,
  pieceOf,
} from "./state-groups.ts";
import { StateLayers } from "./state-layers.ts";

const VISIBILITY = pieceOf("m.room.history_visibility", "");

/** A branch that nothing has followed within this many events is taken to be abandoned. */
const LONGEST_FORK = 50;

/** Follows a room's forward extremities through time, to tell when its graph was forked. */
class Branches {
  readonly #heads = new Map<string, { depth: number; nth: number }>();
  #count = 0;

  /** Says whether the event leaves no other branch, so that its state was the current state. */
  extend(node: Node, isLocal: boolean): boolean {
    const parents = JSON.parse(node.parents) as string[];
    const nth = ++this.#count;
    for (const [id, head] of this.#heads) {
      const isBeyondGap = node.follows_gap && node.depth > head.depth;
      if (isLocal || isBeyondGap || parents.includes(id) || nth - head.nth > LONGEST_FORK)
        this.#heads.delete(id);
    }
    this.#heads.set(node.event_id, { depth: node.depth, nth });
    return this.#heads.size === 1;
  }
}

/**
 * The state before each event is exactly Synapse's, and so is the current state at the end. Between
 * a fork and its merge no group holds the resolved state, so the main line takes every state event.
 */
class RoomStates {
  readonly #run: Import;
  readonly #room: Room;
  readonly #groups: GroupWalker;
  readonly #main: MainLine;
  readonly #layers: StateLayers;
  readonly #branches = new Branches();
  /** How the state in hand differs from the main line. */
  readonly #differences: Changes = new Map();
  #visibility = "shared";

  constructor(run: Import, room: Room) {
    this.#run = run;
    this.#room = room;
    this.#groups = new GroupWalker(run.draft, room);
    this.#main = new MainLine(run, room);
    this.#layers = new StateLayers(run.draft, room);
  }

  /** Takes the room's events in the order of history. */
  add(node: Node & { state_group: number }): void {
    const { draft, config } = this.#run;
    const { state } = this.#groups;
    const own = node.state_key === null ? undefined : pieceOf(node.type, node.state_key);
    this.#groups.goTo(node.state_group);
    if (own && state.get(own) === node.event_key)
      this.#groups.overlay(own, this.#replacedBy(node, own));
    const changes = this.#groups.takeChanges();
    for (const piece of changes.keys()) this.#compare(piece);
    if (changes.has(VISIBILITY)) {
      const key = state.get(VISIBILITY) ?? 0;
      this.#visibility = findSetting(draft, this.#room.key, key) ?? "shared";
    }

    const isLive = node.backfill_offset === 0 && node.outcome === "accepted";
    const isLocal = serverNameOf(node.sender as UserId) === config.serverName;
    if (isLive && this.#branches.extend(node, isLocal))
      for (const [piece, key] of this.#differences)
        this.#setCurrent(piece, key, node.event_key - 1);
    this.#layers.advance(changes, this.#differences, this.#main.position);
    draft.insert("states", {
      room_key: this.#room.key,
      event_key: node.event_key,
      state_base: this.#layers.base,
      state_deltas: this.#layers.deltas,
      visibility: this.#visibility,
      sender_member: state.get(pieceOf("m.room.member", node.sender)),
      replaces: own && state.get(own),
    });
    if (isLive && own) this.#setCurrent(own, node.event_key, node.event_key);
  }

  /** Ends on Synapse's current state. It has none for a room that all local users have left. */
  async finish(): Promise<void> {
    const { source, draft } = this.#run;
    const rows = source.rows<Pick<Node, "type" | "event_id"> & { state_key: string }>(
      "SELECT type, state_key, event_id FROM current_state_events WHERE room_id = ?",
      this.#room.id,
    );
    const position = draft.nextPosition();
    const unlisted = new Set(this.#main.pieces());
    let isInRoom = false;
    for await (const { type, state_key, event_id } of rows) {
      const piece = pieceOf(type, state_key);
      this.#main.set(piece, findNode(draft, this.#room.key, event_id)?.event_key, position);
      unlisted.delete(piece);
      isInRoom = true;
    }
    for (const piece of isInRoom ? unlisted : this.#main.joinedLocalMembers())
      this.#main.set(piece, undefined, position);
    this.#main.finish();
  }

  #replacedBy(node: Node, own: Piece): number | undefined {
    const named = node.replaces_id && findNode(this.#run.draft, this.#room.key, node.replaces_id);
    if (named && named.type === node.type && named.state_key === node.state_key)
      return named.event_key;
    return node.was_outlier ? this.#groups.beneath(own) : undefined;
  }

  #setCurrent(piece: Piece, key: number | undefined, position: number): void {
    this.#main.set(piece, key, position);
    this.#compare(piece);
  }

  #compare(piece: Piece): void {
    const key = this.#groups.state.get(piece);
    if (key === this.#main.get(piece)) this.#differences.delete(piece);
    else this.#differences.set(piece, key);
  }
}

export const states: Converter = {
  name: "State",
  async convert(run) {
    const { draft, progress } = run;
    createGroupTables(draft);
    draft.run(`CREATE TABLE work.states (
      room_key, event_key, state_base, state_deltas, visibility, sender_member, replaces,
      PRIMARY KEY (room_key, event_key)) WITHOUT ROWID`);
    const total = draft.count("SELECT count(state_group) FROM nodes");
    let done = 0;
    for (const room of listRooms(draft)) {
      await copyGroups(run, room);
      const roomStates = new RoomStates(run, room);
      const nodes = draft.iterate<Node & { state_group: number }>(
        `SELECT event_key, event_id, type, state_key, sender, outcome, depth, parents, state_group,
           was_outlier, replaces_id, backfill_offset, follows_gap
         FROM nodes WHERE room_key = ? AND state_group IS NOT NULL ORDER BY position, backfill_offset`,
        room.key,
      );
      for (const node of nodes) {
        roomStates.add(node);
        if (++done % 1000 === 0) progress(done, total);
      }
      await roomStates.finish();
    }
  },
};
