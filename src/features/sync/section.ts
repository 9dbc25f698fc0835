import type { RoomId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import type { Query } from "../../store/sql.ts";
import type { RoomPlan } from "./plan.ts";
import type { SyncRequest } from "./request.ts";

/** What the first batch of a sync found out. */
export interface Findings {
  head: number;
  plans: readonly RoomPlan[];
  ignored: ReadonlySet<string>;
}

/** What a section adds to a joined room. Ephemeral events are news, and fields alone are not. */
export interface RoomPart {
  ephemeral?: (JsonObject & { type: string })[];
  fields?: JsonObject;
  hasNews?: boolean;
}

export interface Contribution {
  /** Top-level fields of the response, and whether they are worth ending a wait for. */
  fields?: JsonObject;
  hasNews?: boolean;
  rooms?: ReadonlyMap<RoomId, RoomPart>;
}

/**
 * A part of the response other than rooms' timelines and state. Its query joins the sync's first
 * batch, and leads to a second that stops at the head. The second has no statement when the only
 * news is messages, so that those take one round trip.
 */
export type Section = (
  request: SyncRequest,
  typingIn: readonly RoomId[],
) => Query<(findings: Findings) => Query<Contribution>>;
