import { authorise, describeRejection } from "../../protocol/authorisation/index.ts";
import { authEventKeys } from "../../protocol/authorisation/selection.ts";
import type { RejectionReason } from "../../protocol/authorisation/verdict.ts";
import { canonicalJson } from "../../protocol/canonical-json.ts";
import { badJson, forbidden } from "../../protocol/errors.ts";
import { referenceTo, type SignedEvent, signEvent } from "../../protocol/event-signing.ts";
import type { Pdu, StateKey } from "../../protocol/events.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { isJsonObject, type JsonObject, parseJsonObject } from "../../protocol/json.ts";
import { POLICY } from "../../protocol/policy-server.ts";
import { DEFAULT_LEVELS, parseLevel } from "../../protocol/power-levels.ts";
import type { RoomRules } from "../../protocol/room-versions.ts";
import { aclAllows } from "../../protocol/server-acl.ts";
import { signaturesBy } from "../../protocol/signing.ts";
import type { StoredEvent } from "../../store/room/events.ts";
import type { Extremity } from "../../store/room/rooms.ts";
import { requireApproval } from "./policy.ts";
import { HISTORY_VISIBILITY, type StoredLookup, type WorkingRoom } from "./working-room.ts";
import type { Draft } from "./writes.ts";

/** The fields of an event that its sender chooses. */
export type Intent = Pick<Pdu, "type" | "sender" | "state_key" | "content" | "redacts"> &
  Partial<Pick<Pdu, "origin_server_ts" | "msc4354_sticky">>;

export const intentOf = ({ sender, type, stateKey, content, sentAt, stickyMs }: Draft): Intent => ({
  type,
  sender,
  state_key: stateKey,
  content: parseJsonObject(content),
  origin_server_ts: sentAt,
  ...(stickyMs !== undefined && { msc4354_sticky: { duration_ms: stickyMs } }),
});

/** The state that adding an ordinary event reads, whatever the room's version. */
export function stateNeededBy({ sender, type, stateKey }: Omit<Draft, "content">): StateKey[] {
  return [
    { type: "m.room.create", stateKey: "" },
    { type: "m.room.power_levels", stateKey: "" },
    { type: "m.room.member", stateKey: sender },
    HISTORY_VISIBILITY,
    POLICY,
    ...(stateKey === undefined ? [] : [{ type, stateKey }]),
    ...(type === "m.room.member" ? [{ type: "m.room.join_rules", stateKey: "" }] : []),
  ];
}

/** The state that building or authorising an event reads, and that its row refers to. */
export const stateKeysOf = ({ rules }: WorkingRoom, intent: Intent): StateKey[] => [
  ...authEventKeys(intent, rules),
  ...stateNeededBy({ ...intent, stateKey: intent.state_key }),
];

/** Signs a local event that follows some parents, given the state after them. */
export const signAfter = (
  room: WorkingRoom,
  intent: Intent,
  { parents, state }: { parents: readonly Extremity[]; state: StoredLookup },
): SignedEvent =>
  signEvent(
    {
      ...intent,
      room_id: room.id,
      origin_server_ts: intent.origin_server_ts ?? Date.now(),
      prev_events: parents.map(({ id, reference }) => reference ?? id),
      depth: Math.min(Math.max(...parents.map(({ depth }) => depth)) + 1, Number.MAX_SAFE_INTEGER),
      auth_events: authEventKeys(intent, room.rules)
        .flatMap(({ type, stateKey }) => state(type, stateKey) ?? [])
        .map((event) => referenceTo(event, room.rules)),
    },
    room.rules,
    room.server.signingKey,
  );

/** Builds a local event on the room's latest events, signs it and authorises it. */
export async function buildEvent(room: WorkingRoom, intent: Intent): Promise<SignedEvent> {
  checkContent(intent, room.rules);
  await room.load(stateKeysOf(room, intent));
  const event = signAfter(room, intent, { parents: room.extremities, state: room.state });
  requireAuthorised(room, event);
  checkNotSelfDefeating(intent, { roomId: room.id, serverName: room.server.name });
  return event;
}

/** Rejections in which the content itself is wrong. They get a 400, where the others get a 403. */
const MALFORMED = new Set<RejectionReason>([
  "create-has-prev-events",
  "create-invalid-additional-creators",
  "member-malformed",
  "levels-malformed",
  "user-levels-malformed",
  "levels-name-creator",
]);

export function requireAuthorised(room: WorkingRoom, event: SignedEvent): void {
  const verdict = authorise(event, room.state, room.rules);
  if (verdict.allowed) return;
  throw (MALFORMED.has(verdict.reason) ? badJson : forbidden)(describeRejection(verdict.reason));
}

/** Adds a local event to the room, unless it only repeats state that its sender already set. */
export async function addEvent(room: WorkingRoom, intent: Intent): Promise<StoredEvent> {
  const event = await buildEvent(room, intent);
  for (const hook of room.hooks) await hook.checkLocalEvent?.(room, event);
  const current =
    intent.state_key === undefined ? undefined : room.state(intent.type, intent.state_key);
  const { name, signingKey } = room.server;
  // A former server of our name may have left a join in the state for a user who had no account here.
  const repeats =
    !intent.msc4354_sticky &&
    current?.pdu.sender === intent.sender &&
    signaturesBy(current.pdu, name).has(signingKey.keyId) &&
    canonicalJson(current.pdu.content) === canonicalJson(intent.content);
  if (repeats) return current;
  await requireApproval(room, event);
  return room.append(event);
}

/** Refuses content that the authorisation rules would pass but that breaks those who read it. */
function checkContent(
  { type, state_key, content }: Pick<Pdu, "type" | "state_key" | "content">,
  rules: RoomRules,
): void {
  if (type === "m.room.message" && state_key === undefined) checkMessage(content);
  if (type === "m.room.power_levels") checkLevels(content, rules);
  if (type === "m.room.redaction" && state_key !== undefined) {
    throw badJson("A redaction cannot be a state event");
  }
}

/** Refuses state that would cut the room off, or send its members round in a circle. */
export function checkNotSelfDefeating(
  { type, state_key, content }: Pick<Pdu, "type" | "state_key" | "content">,
  { roomId, serverName }: { roomId: RoomId; serverName: string },
): void {
  if (state_key !== "") return;
  if (type === "m.room.server_acl" && !aclAllows(content, serverName)) {
    throw badJson(
      `This m.room.server_acl would shut ${serverName} out of the room for good. ${aclAdvice(content, serverName)}`,
    );
  }
  if (type === "m.room.tombstone" && content.replacement_room === roomId)
    throw badJson("A room cannot be its own replacement_room");
}

function aclAdvice({ allow, deny }: JsonObject, serverName: string): string {
  if (!aclAllows({ allow }, serverName))
    return 'Its "allow" list must match this server, without a port, as ["*"] does';
  if (!aclAllows({ allow, deny }, serverName)) return 'Its "deny" list matches this server';
  return 'This server is named by an IP address, which "allow_ip_literals" rules out';
}

/** https://spec.matrix.org/v1.19/client-server-api/#server-behaviour */
function checkMessage({ msgtype, body }: JsonObject): void {
  if (typeof msgtype !== "string" || typeof body !== "string") {
    throw badJson("A message needs a msgtype and a body, both strings");
  }
}

/** Before version 10 the rules check only `users`. */
function checkLevels(content: JsonObject, rules: RoomRules): void {
  const tables = [content.events, content.notifications].filter((table) => table !== undefined);
  const levels = [
    ...Object.keys(DEFAULT_LEVELS).map((name) => content[name]),
    ...tables.flatMap((table) => (isJsonObject(table) ? Object.values(table) : [null])),
  ];
  if (levels.some((level) => level !== undefined && parseLevel(level, rules) === undefined)) {
    throw badJson("Power levels must be integers");
  }
}
