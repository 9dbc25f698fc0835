// Reads Synapse's state groups. Each is a whole state, or some changes to another group.
import type { StateKey } from "../../../src/protocol/events.ts";
import type { Import } from "../frame/converter.ts";
import type { Draft } from "../frame/draft.ts";
import type { Room } from "./rooms.ts";

/** Names a piece of state: its type and state key, as JSON. */
export type Piece = string;

export const pieceOf = (type: string, stateKey: string): Piece => JSON.stringify([type, stateKey]);

export function partsOf(piece: Piece): StateKey {
  const [type, stateKey] = JSON.parse(piece) as [string, string];
  return { type, stateKey };
}

/** The key of the event that each piece changes to, or undefined if it is taken away. */
export type Changes = Map<Piece, number | undefined>;

export function createGroupTables(draft: Draft): void {
  draft.run("CREATE TABLE work.group_parents (state_group INTEGER PRIMARY KEY, parent)");
  draft.run(`CREATE TABLE work.group_entries (
    state_group, piece, event_key, PRIMARY KEY (state_group, piece)) WITHOUT ROWID`);
}

interface EntryRow {
  state_group: number;
  type: string;
  state_key: string;
  event_id: string;
}

/** Copies one room's groups to the scratch tables, in place of the room before. */
export async function copyGroups({ stateSource, draft }: Import, room: Room): Promise<void> {
  draft.run("DELETE FROM group_parents");
  draft.run("DELETE FROM group_entries");
  const groups = `SELECT id AS state_group, prev_state_group AS parent FROM state_groups
    LEFT JOIN state_group_edges ON state_group = id WHERE room_id = ?`;
  const entries = `SELECT state_group, type, state_key, event_id FROM state_groups_state
    WHERE state_group IN (?)`;
  for await (const page of stateSource.pages<{ state_group: number }>(groups, room.id)) {
    for (const group of page) draft.insert("group_parents", group, "IGNORE");
    const ids = page.map(({ state_group }) => state_group);
    for await (const rows of stateSource.pages<EntryRow>(entries, ids)) {
      for (const { state_group, type, state_key, event_id } of rows) {
        draft.run(
          "REPLACE INTO group_entries VALUES (?, ?, (SELECT event_key FROM nodes WHERE event_id = ?))",
          state_group,
          pieceOf(type, state_key),
          event_id,
        );
      }
    }
  }
}

/** A group on the way to the one in hand, and what undoes it. */
interface Step {
  group: number | undefined;
  undo: Changes;
}

/** Holds one state, and goes from group to group at the cost of the changes between them. */
export class GroupWalker {
  readonly state = new Map<Piece, number>();
  readonly #draft: Draft;
  readonly #room: Room;
  #steps: Step[] = [];
  /** What each piece was at the last call of `takeChanges`, if it has been touched since. */
  #originals: Changes = new Map();

  constructor(draft: Draft, room: Room) {
    this.#draft = draft;
    this.#room = room;
  }

  goTo(target: number): void {
    const path = new Set<number>();
    let [group, held]: [number | null, number] = [target, -1];
    while (group !== null) {
      held = this.#steps.findLastIndex((step) => step.group === group);
      if (held >= 0) break;
      const row: { parent: number | null } | undefined = this.#draft.get(
        "SELECT parent FROM group_parents WHERE state_group = ?",
        group,
      );
      if (!row || path.has(group)) {
        throw new Error(
          `Synapse's state group ${group} is missing or circular, so the state of ${this.#room.id} is not known. Restore the group from a backup, or delete the room with Synapse's admin API`,
        );
      }
      path.add(group);
      group = row.parent;
    }
    if (held < 0) this.#steps = [];
    for (const { undo } of this.#steps.splice(held + 1).toReversed()) this.#apply(undo);
    for (const next of [...path].toReversed()) this.#enter(next);
  }

  /** What a piece was before the group in hand changed it. */
  beneath(piece: Piece): number | undefined {
    return this.#steps.at(-1)?.undo.get(piece);
  }

  /** Changes one piece until the next `goTo`. */
  overlay(piece: Piece, key: number | undefined): void {
    this.#steps.push({ group: undefined, undo: this.#apply(new Map([[piece, key]])) });
  }

  takeChanges(): Changes {
    const changes: Changes = new Map();
    for (const [piece, original] of this.#originals)
      if (this.state.get(piece) !== original) changes.set(piece, this.state.get(piece));
    this.#originals = new Map();
    return changes;
  }

  #enter(group: number): void {
    const changes: Changes = new Map();
    if (this.#steps.length === 0)
      for (const piece of this.state.keys()) changes.set(piece, undefined);
    const entries = this.#draft.all<{ piece: Piece; event_key: number | null }>(
      "SELECT piece, event_key FROM group_entries WHERE state_group = ?",
      group,
    );
    for (const { piece, event_key } of entries) changes.set(piece, event_key ?? undefined);
    this.#steps.push({ group, undo: this.#apply(changes) });
  }

  #apply(changes: Changes): Changes {
    const undo: Changes = new Map();
    for (const [piece, key] of changes) {
      const old = this.state.get(piece);
      if (old === key) continue;
      undo.set(piece, old);
      if (!this.#originals.has(piece)) this.#originals.set(piece, old);
      if (key === undefined) this.state.delete(piece);
      else this.state.set(piece, key);
    }
    return undo;
  }
}
