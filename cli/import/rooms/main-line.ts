// Writes a room's current state through time, with the memberships and servers that follow from it.
import { serverNameOf, type UserId } from "../../../src/protocol/identifiers.ts";
import { FOREVER } from "../../../src/store/database/stream.ts";
import type { Import } from "../frame/converter.ts";
import type { Draft } from "../frame/draft.ts";
import { findSetting } from "./nodes.ts";
import type { Room } from "./rooms.ts";
import { partsOf, type Piece } from "./state-groups.ts";

interface Version {
  key: number;
  since: number;
  membership: string | null;
}

export interface MembershipChange {
  user_key: number;
  room_key: number;
  membership: string;
  event_key: number;
  position: number;
  stripped_state?: string;
  via?: string;
}

/** Replaces a local user's membership of a room, and begins or ends their stay there. */
export function changeMembership(draft: Draft, change: MembershipChange): void {
  const old = draft.get<{ joined_since: number; joined_until: number }>(
    "SELECT joined_since, joined_until FROM memberships WHERE user_key = ? AND room_key = ?",
    change.user_key,
    change.room_key,
  ) ?? { joined_since: 0, joined_until: 0 };
  const [wasJoined, isJoined] = [old.joined_until === FOREVER, change.membership === "join"];
  const stay = { ...old };
  if (isJoined && !wasJoined)
    Object.assign(stay, { joined_since: change.position, joined_until: FOREVER });
  if (wasJoined && !isJoined) stay.joined_until = change.position;
  draft.insert("memberships", { ...change, ...stay }, "REPLACE");
}

export class MainLine {
  /** The stream position of the latest change. */
  position = 0;
  readonly #current = new Map<Piece, Version>();
  readonly #draft: Draft;
  readonly #serverName: string;
  readonly #roomKey: number;

  constructor({ draft, config }: Import, room: Room) {
    this.#draft = draft;
    this.#serverName = config.serverName;
    this.#roomKey = room.key;
  }

  get(piece: Piece): number | undefined {
    return this.#current.get(piece)?.key;
  }

  pieces(): Iterable<Piece> {
    return this.#current.keys();
  }

  joinedLocalMembers(): Piece[] {
    return [...this.#current]
      .filter(([, { membership }]) => membership === "join")
      .map(([piece]) => piece)
      .filter((piece) => serverNameOf(partsOf(piece).stateKey as UserId) === this.#serverName);
  }

  set(piece: Piece, key: number | undefined, position: number): void {
    const from = this.#current.get(piece);
    if (from?.key === key) return;
    const { type, stateKey } = partsOf(piece);
    const isMember = type === "m.room.member";
    const membership = isMember && key ? findSetting(this.#draft, this.#roomKey, key) : null;
    if (from) this.#write(piece, from, position);
    if (key === undefined) this.#current.delete(piece);
    else this.#current.set(piece, { key, since: position, membership });
    this.position = position;
    if (!isMember) return;

    const joined = Number(membership === "join") - Number(from?.membership === "join");
    const serverName = serverNameOf(stateKey as UserId);
    if (joined !== 0) this.#countJoined(serverName, joined);
    const userKey = serverName === this.#serverName && this.#draft.userKey(stateKey);
    if (!userKey) return;
    changeMembership(this.#draft, {
      user_key: userKey,
      room_key: this.#roomKey,
      membership: membership ?? "leave",
      event_key: key ?? from?.key ?? 0,
      position,
    });
  }

  /** Writes the state that holds at the end. */
  finish(): void {
    const counts = { join: 0, invite: 0 };
    for (const [piece, version] of this.#current) {
      this.#write(piece, version, FOREVER);
      if (version.membership === "join" || version.membership === "invite")
        counts[version.membership]++;
    }
    this.#draft.run(
      `UPDATE rooms SET position = ?1, state_position = ?1, joined_count = ?2, invited_count = ?3
       WHERE room_key = ?4`,
      this.position,
      counts.join,
      counts.invite,
      this.#roomKey,
    );
  }

  #write(piece: Piece, { key, since, membership }: Version, until: number): void {
    const { type, stateKey } = partsOf(piece);
    const row = { type, state_key: stateKey, since, until, event_key: key, membership };
    this.#draft.insert("room_state", { room_key: this.#roomKey, ...row });
  }

  #countJoined(serverName: string, change: number): void {
    this.#draft.run(
      `INSERT INTO room_servers (room_key, server_name, joined, since, until) VALUES (?1, ?2, ?3, ?4, ?5)
       ON CONFLICT DO UPDATE SET joined = joined + ?3, since = iif(joined = 0, ?4, since),
         until = iif(joined + ?3 = 0, ?4, ?5)`,
      this.#roomKey,
      serverName,
      change,
      this.position,
      FOREVER,
    );
  }
}
