// Expresses each of a run of states as Myelin stores one: a position on the main line, and deltas.
import type { Draft } from "../frame/draft.ts";
import { findSetting } from "./nodes.ts";
import type { Room } from "./rooms.ts";
import { type Changes, partsOf } from "./state-groups.ts";

/** A state that differs from the main line in no more pieces than this is stored as that difference. */
const NEAR = 20;

export class StateLayers {
  base = 0;
  #layers: { key: number; changes: Changes }[] = [];
  readonly #draft: Draft;
  readonly #room: Room;

  constructor(draft: Draft, room: Room) {
    this.#draft = draft;
    this.#room = room;
  }

  /** The keys of the deltas as JSON, if there are any. */
  get deltas(): string | undefined {
    return this.#layers.length > 0 ? JSON.stringify(this.#layers.map(({ key }) => key)) : undefined;
  }

  /** Goes on to the next state, given how it differs from the last one and from the main line. */
  advance(fromLast: Changes, fromMain: Changes, mainPosition: number): void {
    if (fromLast.size === 0 && fromMain.size > 0) return;
    if (fromMain.size > NEAR) return this.#add(fromLast);
    this.base = mainPosition;
    this.#layers = [];
    if (fromMain.size > 0) this.#add(new Map(fromMain));
  }

  /**
   * Each layer is kept over twice the size of the next. So a long backfilled history needs few
   * layers, and stores each of its changes only a few times.
   */
  #add(newest: Changes): void {
    let changes = newest;
    for (let top; (top = this.#layers.at(-1)) && top.changes.size <= 2 * changes.size;) {
      changes = new Map([...top.changes, ...changes]);
      this.#layers.pop();
    }
    const key = this.#draft.nextPosition();
    this.#layers.push({ key, changes });
    for (const [piece, eventKey] of changes) {
      const { type, stateKey } = partsOf(piece);
      const isMember = type === "m.room.member" && eventKey !== undefined;
      this.#draft.insert("state_deltas", {
        delta_key: key,
        type,
        state_key: stateKey,
        event_key: eventKey,
        membership: isMember ? findSetting(this.#draft, this.#room.key, eventKey) : undefined,
      });
    }
  }
}
