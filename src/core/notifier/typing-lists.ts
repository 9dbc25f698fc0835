import type { RoomId, UserId } from "../../protocol/identifiers.ts";

/** A notifier keeps the typing of this many rooms: those that changed most recently. */
const ROOMS_PER_NOTIFIER = 4000;
/** A sync is given the typing of this many of them. */
const ROOMS_PER_SYNC = 200;

/** Who is typing in a room, as the room told its members. */
export interface RoomTyping {
  roomId: RoomId;
  userIds: UserId[];
  /** Increases with each change of typing in the room. */
  revision: number;
  /** The stream position at which the room listed the members to notify. */
  membersAt: number;
}

/** A room's typing, with its place among all the changes that a notifier has had. */
export interface TypingChange extends RoomTyping {
  position: number;
}

interface Entry {
  change: TypingChange;
  /** The keys of the notifier's users who are in the room. */
  members: number[];
}

/** Who is typing in the rooms of a notifier's users. A change writes one row, however many see it. */
export class TypingLists {
  readonly #storage: SyncKvStorage;
  /** A copy of all that is stored, in order of position. */
  readonly #rooms: Map<string, Entry>;
  #position: number;

  constructor(storage: SyncKvStorage) {
    const stored = [...storage.list<Entry>()];
    stored.sort(([, a], [, b]) => a.change.position - b.change.position);
    this.#storage = storage;
    this.#rooms = new Map(stored);
    this.#position = stored.at(-1)?.[1].change.position ?? 0;
  }

  /**
   * Records a room's typing, and says whether anybody started. It returns undefined for a change
   * that is a repeat or arrived out of order.
   */
  set(
    typing: RoomTyping,
    members: number[],
  ): { change: TypingChange; hasStart: boolean } | undefined {
    const before = this.#rooms.get(typing.roomId)?.change;
    if (before && before.revision >= typing.revision) return undefined;
    // The position comes from the clock, so that it is also later than any from another notifier.
    this.#position = Math.max(this.#position + 1, Date.now());
    const change = { ...typing, position: this.#position };
    this.#rooms.delete(typing.roomId);
    this.#rooms.set(typing.roomId, { change, members });
    this.#storage.put(typing.roomId, { change, members } satisfies Entry);
    for (const oldest of this.#rooms.keys()) {
      if (this.#rooms.size <= ROOMS_PER_NOTIFIER) break;
      this.#rooms.delete(oldest);
      this.#storage.delete(oldest);
    }
    return { change, hasStart: typing.userIds.some((id) => !before?.userIds.includes(id)) };
  }

  /** The changes in a user's rooms after a position. */
  read(userKey: number, after: number): TypingChange[] {
    return [...this.#rooms.values()]
      .filter(({ change, members }) => change.position > after && members.includes(userKey))
      .slice(-ROOMS_PER_SYNC)
      .map(({ change }) => change);
  }
}
