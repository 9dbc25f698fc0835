import type { Pdu } from "../events.ts";
import { findRoomServerName, isUserId, serverNameOf } from "../identifiers.ts";
import type { Json } from "../json.ts";
import { findRoomRules, type RoomRules } from "../room-versions.ts";
import { allow, reject, type Verdict } from "./verdict.ts";

const isKnownVersion = (value: Json): boolean =>
  typeof value === "string" && findRoomRules(value) !== undefined;

const isUserList = (value: Json): boolean => Array.isArray(value) && value.every(isUserId);

/** https://spec.matrix.org/v1.19/rooms/v12/#authorisation-rules */
export function authoriseCreate(pdu: Pdu, rules: RoomRules): Verdict {
  const { room_version: version, creator, additional_creators: additional } = pdu.content;
  if (pdu.prev_events.length > 0) return reject("create-has-prev-events");
  if (rules.roomIdIsCreateHash) {
    if (pdu.room_id !== undefined) return reject("create-has-room-id");
  } else if (!pdu.room_id || findRoomServerName(pdu.room_id) !== serverNameOf(pdu.sender)) {
    return reject("create-on-other-server");
  }
  if (version !== undefined && !isKnownVersion(version)) return reject("create-unknown-version");
  if (rules.creatorInContent && creator === undefined) return reject("create-without-creator");
  if (rules.privilegedCreators && additional !== undefined && !isUserList(additional)) {
    return reject("create-invalid-additional-creators");
  }
  return allow;
}
