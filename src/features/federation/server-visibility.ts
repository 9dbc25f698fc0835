// History visibility for another server, which may see what any of its users may.
import { waitForMembersToServe } from "../../core/timeline/whole-state.ts";
import { type RoomId, serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import type { Database } from "../../store/database/database.ts";
import {
  listServersMemberships,
  type MembershipSpan,
  type Restriction,
} from "../../store/federation/served-events.ts";
import { readOverlay } from "./served-state.ts";

/** Decides, for one request, whether any user of a server could see events that not everybody may. */
export class ServerVisibility {
  readonly #db: Database;
  readonly #origin: string;
  readonly #roomId: RoomId;
  #spans: MembershipSpan[] | undefined;
  /** The memberships that each list of state deltas gives to the server's users. */
  readonly #overlays = new Map<string, Map<string, string | null>>();

  constructor(db: Database, { origin, roomId }: { origin: string; roomId: RoomId }) {
    this.#db = db;
    this.#origin = origin;
    this.#roomId = roomId;
  }

  async allows({ visibility, base, deltas }: Restriction): Promise<boolean> {
    if (base === null) return false;
    const suffices = (membership: string | null): boolean =>
      membership === "join" || (membership === "invite" && visibility === "invited");
    const overlay = await this.#overlayOf(deltas ?? []);
    if (overlay.values().some(suffices)) return true;
    if (!this.#spans) {
      // A server keeps the redacted copy that it is given, so it must not get one by mistake.
      await waitForMembersToServe(this.#db, this.#roomId);
      this.#spans = await listServersMemberships(this.#db, this.#roomId, this.#origin);
    }
    return this.#spans.some(
      ({ userId, membership, since, until }) =>
        since <= base && base < until && suffices(membership) && !overlay.has(userId),
    );
  }

  async #overlayOf(deltas: readonly number[]): Promise<Map<string, string | null>> {
    let theirs = this.#overlays.get(deltas.join());
    if (theirs) return theirs;
    theirs = new Map();
    for (const { type, stateKey, event } of (await readOverlay(this.#db, deltas)).values()) {
      if (type === "m.room.member" && serverNameOf(stateKey as UserId) === this.#origin)
        theirs.set(stateKey, event?.membership ?? null);
    }
    this.#overlays.set(deltas.join(), theirs);
    return theirs;
  }
}
