import { type Server, stampOf } from "../../core/server/server.ts";
import { BoundedMap } from "../../platform/bounded-map.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { known, together } from "../../store/database/sql.ts";
import { readHead } from "../../store/database/stream.ts";
import { mayType } from "../../store/room/shared-rooms.ts";
import { listMembersLeases, type LocalUser } from "../../store/room/sync-leases.ts";
import { listTypingDestinations } from "./typing-publisher.ts";

const KEPT_MS = 300_000;
const JOINED_TYPISTS_KEPT = 200;

/** The local members and the other servers who are told of a room's typing. */
export interface TypingAudience {
  /** The joined local users, and when each one's sync lease ends. */
  members: (LocalUser & { until: number })[];
  /** The stream position at which they were read. */
  membersAt: number;
  destinations: string[];
}

interface Kept extends TypingAudience {
  stamp: string;
  expiresAt: number;
  /** Users, local or remote, who have been found to be joined. */
  typists: BoundedMap<UserId, true>;
}

/** Keeps a room's typing audience in memory until the room's state changes, so typing needs no read. */
export class TypingAudiences {
  readonly #roomId: RoomId;
  readonly #stateChangedAt: () => number;
  #kept: Kept | undefined;

  constructor(roomId: RoomId, stateChangedAt: () => number) {
    this.#roomId = roomId;
    this.#stateChangedAt = stateChangedAt;
  }

  /** Returns the audience, and which of these users are joined. That takes at most one call to D1. */
  async read(
    server: Server,
    userIds: readonly UserId[] = [],
  ): Promise<TypingAudience & { joined: ReadonlySet<UserId> }> {
    const kept = this.#findCurrent(server);
    const isKnown = (userId: UserId): boolean =>
      !!kept && (kept.typists.has(userId) || kept.members.some((one) => one.userId === userId));
    const [audience, areJoined] = await server.db.batch([
      kept
        ? known(kept)
        : together({
            members: listMembersLeases(this.#roomId),
            membersAt: readHead(),
            destinations: listTypingDestinations(server, this.#roomId),
          }).map((found) => this.#keep(server, found)),
      together(userIds.map((id) => (isKnown(id) ? known(true) : mayType(this.#roomId, id)))),
    ]);
    const joined = new Set(userIds.filter((_, index) => areJoined[index]));
    for (const userId of joined) audience.typists.set(userId, true);
    return { ...audience, joined };
  }

  #findCurrent(server: Server): Kept | undefined {
    const kept = this.#kept;
    const isCurrent =
      kept?.stamp === stampOf(server) &&
      kept.expiresAt > Date.now() &&
      kept.membersAt >= this.#stateChangedAt();
    return isCurrent ? kept : undefined;
  }

  #keep(server: Server, audience: TypingAudience): Kept {
    this.#kept = {
      ...audience,
      stamp: stampOf(server),
      expiresAt: Date.now() + KEPT_MS,
      typists: new BoundedMap(JOINED_TYPISTS_KEPT),
    };
    return this.#kept;
  }
}
