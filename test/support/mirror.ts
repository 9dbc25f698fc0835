import { expect } from "vitest";
import type { Json } from "./client.ts";

export const keyOf = (event: Json): string => `${event.type} ${event.state_key}`;

export const stateMapOf = (events: Json[]): Map<string, string> =>
  new Map(events.map((event) => [keyOf(event), event.event_id]));

/** Events that follow on from each other, and the token for what came before them. */
interface HistoryPage {
  ids: string[];
  from: string | undefined;
}

/** A client's view of a room, built from nothing but its syncs, in either dialect. */
export class RoomMirror {
  readonly state = new Map<string, string>();
  /** The other fields of sliding sync's replies, each as it was last sent. */
  readonly fields: Json = {};
  /** `/sync` calls a ban `leave`. */
  membership: string | undefined;
  readonly #stretches: HistoryPage[] = [];

  /** The newest events, as far back as the latest gap. */
  get timeline(): string[] {
    return this.#stretches.at(-1)?.ids ?? [];
  }

  /** Takes the `rooms` of a reply from `/sync`. */
  applySync(rooms: Json, roomId: string): void {
    const sections = Object.keys(rooms).filter((section) => roomId in rooms[section]);
    expect(sections.length).toBeLessThan(2);
    const wasJoined = this.membership === "join";
    this.membership = sections[0] ?? this.membership;
    if (this.membership !== "join") this.state.clear();
    const room = rooms.join[roomId];
    if (!room) return;
    const { events, limited, prev_batch } = room.timeline;
    this.#addState(room.state_after?.events ?? [...room.state.events, ...events]);
    this.#addEvents(events, wasJoined && !limited, prev_batch);
  }

  /** Takes the room's entry in a reply from sliding sync. */
  applySliding(room: Json): void {
    const { required_state = [], timeline, limited, ...fields } = room;
    const isExpanded = room.expanded_timeline ?? room.unstable_expanded_timeline;
    if (room.initial) this.state.clear();
    this.#addState(required_state);
    // A timeline from outside the room skips events that a later join may disclose, so it is not kept.
    const joinsUp = this.membership === "join" && !room.initial && !limited && !isExpanded;
    if (timeline && room.membership === "join") this.#addEvents(timeline, joinsUp, room.prev_batch);
    this.membership = room.membership;
    Object.assign(this.fields, fields);
  }

  /** The whole timeline, oldest first. Each gap is paged through until it meets an event that is held. */
  async history(pagesFrom: (token: string) => AsyncIterable<Json>): Promise<string[]> {
    const earlier = [...this.#stretches];
    const ids: string[] = [];
    for (let stretch = earlier.pop(); stretch;) {
      const { from } = stretch;
      ids.unshift(...stretch.ids);
      stretch = undefined;
      for await (const { event_id: id } of from === undefined ? [] : pagesFrom(from)) {
        const met = earlier.findLastIndex((each) => each.ids.includes(id));
        if (met < 0) {
          ids.unshift(id);
          continue;
        }
        const [held] = earlier.splice(met);
        stretch = { ...held, ids: held.ids.slice(0, held.ids.indexOf(id) + 1) };
        break;
      }
    }
    return ids;
  }

  /** Sliding sync says that a piece of state has gone by sending its key alone. */
  #addState(events: Json[]): void {
    for (const event of events.filter(({ state_key }) => state_key !== undefined)) {
      if (event.event_id) this.state.set(keyOf(event), event.event_id);
      else this.state.delete(keyOf(event));
    }
  }

  #addEvents(events: Json[], joinsUp: boolean, from: string | undefined): void {
    if (!joinsUp || this.#stretches.length === 0) this.#stretches.push({ ids: [], from });
    this.timeline.push(...events.map((event) => event.event_id));
  }
}
