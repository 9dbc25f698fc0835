/** How one room version behaves. https://spec.matrix.org/v1.19/rooms/ */
export interface RoomRules {
  readonly version: string;
  /** An event's server chooses its ID and writes it in the PDU. References then carry a hash. */
  readonly eventIdInPdu: boolean;
  readonly stateResolution: "v1" | "v2" | "v2.1";
  /** Below the redact level, a redaction's ID must name the same server as its target's. */
  readonly redactionAuthRule: boolean;
  /** Event IDs use the URL-safe base64 alphabet. */
  readonly urlSafeEventIds: boolean;
  /** A signature counts only if its key was valid when the event was sent. */
  readonly enforcesKeyValidity: boolean;
  /** Events may hold only the numbers that canonical JSON allows. */
  readonly strictNumbers: boolean;
  /** `m.room.aliases` has its own authorisation rule and survives redaction. */
  readonly specialAliasEvents: boolean;
  /** Changes to `notifications` levels are limited like changes to `events` levels. */
  readonly guardsNotificationLevels: boolean;
  readonly knocking: boolean;
  readonly restrictedJoins: boolean;
  readonly knockRestricted: boolean;
  /** Power levels must be integers, not strings that hold them. */
  readonly integerPowerLevels: boolean;
  /** The creator is `content.creator` of the create event, not its sender. */
  readonly creatorInContent: boolean;
  /** A redaction names its target in `content`, not at the top level. */
  readonly redactsInContent: boolean;
  /** The room ID is the create event's ID, which is therefore left out of `auth_events`. */
  readonly roomIdIsCreateHash: boolean;
  /** There may be several creators, and they outrank every power level. */
  readonly privilegedCreators: boolean;
  /** Redaction keeps the top-level `origin`, `membership` and `prev_state`. */
  readonly redactionKeepsLegacyKeys: boolean;
  /** Redaction keeps a join rule's `allow`. */
  readonly redactionKeepsAllow: boolean;
  /** Redaction keeps a member's `join_authorised_via_users_server`. */
  readonly redactionKeepsAuthoriser: boolean;
  /** Redaction keeps all of a create event, the invite level and `third_party_invite.signed`. */
  readonly redactionKeepsAuthContent: boolean;
}

const v1: RoomRules = {
  version: "1",
  eventIdInPdu: true,
  stateResolution: "v1",
  redactionAuthRule: true,
  urlSafeEventIds: false,
  enforcesKeyValidity: false,
  strictNumbers: false,
  specialAliasEvents: true,
  guardsNotificationLevels: false,
  knocking: false,
  restrictedJoins: false,
  knockRestricted: false,
  integerPowerLevels: false,
  creatorInContent: true,
  redactsInContent: false,
  roomIdIsCreateHash: false,
  privilegedCreators: false,
  redactionKeepsLegacyKeys: true,
  redactionKeepsAllow: false,
  redactionKeepsAuthoriser: false,
  redactionKeepsAuthContent: false,
};
const v2: RoomRules = { ...v1, version: "2", stateResolution: "v2" };
const v3: RoomRules = { ...v2, version: "3", eventIdInPdu: false, redactionAuthRule: false };
const v4: RoomRules = { ...v3, version: "4", urlSafeEventIds: true };
const v5: RoomRules = { ...v4, version: "5", enforcesKeyValidity: true };
const v6: RoomRules = {
  ...v5,
  version: "6",
  strictNumbers: true,
  specialAliasEvents: false,
  guardsNotificationLevels: true,
};
const v7: RoomRules = { ...v6, version: "7", knocking: true };
const v8: RoomRules = { ...v7, version: "8", restrictedJoins: true, redactionKeepsAllow: true };
const v9: RoomRules = { ...v8, version: "9", redactionKeepsAuthoriser: true };
const v10: RoomRules = { ...v9, version: "10", knockRestricted: true, integerPowerLevels: true };
const v11: RoomRules = {
  ...v10,
  version: "11",
  creatorInContent: false,
  redactsInContent: true,
  redactionKeepsLegacyKeys: false,
  redactionKeepsAuthContent: true,
};
const v12: RoomRules = {
  ...v11,
  version: "12",
  stateResolution: "v2.1",
  roomIdIsCreateHash: true,
  privilegedCreators: true,
};

const RULES = new Map(
  [v1, v2, v3, v4, v5, v6, v7, v8, v9, v10, v11, v12].map((rules) => [rules.version, rules]),
);

export const ROOM_VERSIONS: readonly string[] = [...RULES.keys()];

export const findRoomRules = (version: string): RoomRules | undefined => RULES.get(version);
