// https://spec.matrix.org/v1.19/client-server-api/#room-upgrades
import { writerFor } from "../../core/room/submit.ts";
import { hasSurelyFailed } from "../../core/server/failures.ts";
import type { Server } from "../../core/server/server.ts";
import { waitForMembers } from "../../core/timeline/whole-state.ts";
import type { Rate } from "../../platform/rate-limiter.ts";
import { digest } from "../../platform/secrets.ts";
import { forbidden, ignoreForbidden, limitExceeded } from "../../protocol/errors.ts";
import type { StateLookup } from "../../protocol/events.ts";
import {
  type EventId,
  isRoomId,
  type RoomAlias,
  type RoomId,
  type UserId,
} from "../../protocol/identifiers.ts";
import { isJsonObject, type JsonObject } from "../../protocol/json.ts";
import { readPowerLevels } from "../../protocol/power-levels.ts";
import { findRoomRules, type RoomRules } from "../../protocol/room-versions.ts";
import type { Query } from "../../store/database/sql.ts";
import { findCurrentState } from "../../store/room/room-state.ts";
import { findRoomHead } from "../../store/room/rooms.ts";
import { listAliases } from "../../store/rooms/aliases.ts";
import { moveToReplacement } from "../../store/rooms/predecessors.ts";
import { returnGuess, takeFromBuckets } from "../../store/server/guesses.ts";
import { createRoom, requireRoomRules } from "./create-room.ts";
import { withoutCreators } from "./first-events.ts";
import { abandonRoom } from "./membership.ts";
import { carryBansAndLinks, carryLevels } from "./upgrade-state.ts";

const TRANSFERRED_STATE = [
  "m.room.server_acl",
  "m.room.encryption",
  "m.room.name",
  "m.room.avatar",
  "m.room.topic",
  "m.room.guest_access",
  "m.room.history_visibility",
  "m.room.join_rules",
];

const OTHER_STATE_READ = [
  "m.room.create",
  "m.room.power_levels",
  "m.room.canonical_alias",
  "m.room.tombstone",
];

/** The spec's defaults for missing state, where createRoom would otherwise set something else. */
const WHEN_ABSENT: Record<string, JsonObject> = {
  "m.room.guest_access": { guest_access: "forbidden" },
};

export interface Upgrade {
  roomId: RoomId;
  version: string;
  additionalCreators: UserId[];
}

/**
 * A rate-limit bucket used as a lock, so that a user runs one upgrade of a room at a time. An
 * interrupted upgrade holds the lock for a minute.
 */
const UPGRADE_LOCK: Rate = { burst: 1, perSecond: 1 / 60 };
const LOCKED_RETRY_MS = 2000;

/** A request that is repeated gets the same room, and finishes whatever the first left undone. */
export async function upgradeRoom(
  server: Server,
  sender: UserId,
  upgrade: Upgrade,
): Promise<RoomId> {
  const rules = requireRoomRules(upgrade.version);
  const additional = rules.privilegedCreators ? upgrade.additionalCreators : [];
  const lock = digest(`upgrade ${sender} ${upgrade.roomId}`);
  if ((await server.db.run(takeFromBuckets([{ subjectHash: lock, rate: UPGRADE_LOCK }]))) > 0)
    throw limitExceeded(LOCKED_RETRY_MS);
  try {
    const old = await requireUpgradable(server, sender, upgrade.roomId);
    const plan = { sender, old, rules, additional };
    const replacement =
      (await findEarlierReplacement(server, plan)) ?? (await replace(server, plan));
    await finishUpgrade(server, plan, replacement);
    return replacement;
  } finally {
    await server.db.run(returnGuess(lock, UPGRADE_LOCK));
  }
}

interface OldRoom {
  id: RoomId;
  rules: RoomRules;
  /** Only the state that an upgrade reads. The one member event in it is the sender's. */
  state: StateLookup;
  latestEventId: EventId | undefined;
}

interface Plan {
  sender: UserId;
  old: OldRoom;
  rules: RoomRules;
  additional: UserId[];
}

const readState = (roomId: RoomId, sender: UserId, types: readonly string[]): Query<StateLookup> =>
  findCurrentState(roomId, [
    ...types.map((type) => ({ type, stateKey: "" })),
    { type: "m.room.member", stateKey: sender },
  ]).map((events) => (type: string) => events.find(({ pdu }) => pdu.type === type));

const contentIn = (state: StateLookup, type: string): JsonObject | undefined =>
  state(type, "")?.pdu.content;

const isJoined = (state: StateLookup): boolean =>
  contentIn(state, "m.room.member")?.membership === "join";

async function requireUpgradable(server: Server, sender: UserId, id: RoomId): Promise<OldRoom> {
  const [head, state] = await server.db.batch([
    findRoomHead(id),
    readState(id, sender, [...TRANSFERRED_STATE, ...OTHER_STATE_READ]),
  ]);
  const rules = head && findRoomRules(head.version);
  if (!rules || !isJoined(state)) throw forbidden("You are not in that room");
  const power = readPowerLevels(state, rules);
  if (power.user(sender) < power.toSend("m.room.tombstone", true)) {
    throw forbidden("Your power level is too low to upgrade this room");
  }
  // The new room must have every ban.
  if (head.partialSince !== null) {
    await waitForMembers(server.db, id);
    return requireUpgradable(server, sender, id);
  }
  return { id, rules, state, latestEventId: head.extremities.at(-1)?.id };
}

/**
 * The replacement that an earlier attempt at this same upgrade created, if the sender is still in
 * it.
 */
async function findEarlierReplacement(
  { db }: Server,
  { sender, old, rules, additional }: Plan,
): Promise<RoomId | undefined> {
  const roomId = contentIn(old.state, "m.room.tombstone")?.replacement_room;
  if (!isRoomId(roomId)) return undefined;
  const state = await db.run(readState(roomId, sender, ["m.room.create"]));
  const create = state("m.room.create", "")?.pdu;
  if (create?.sender !== sender || !isJoined(state)) return undefined;
  const { room_version, predecessor, additional_creators = [] } = create.content;
  const isSame =
    room_version === rules.version &&
    isJsonObject(predecessor) &&
    predecessor.room_id === old.id &&
    JSON.stringify(additional_creators) === JSON.stringify(additional);
  return isSame ? roomId : undefined;
}

const setterFor =
  (server: Server, sender: UserId) =>
  (room: RoomId, type: string, content: JsonObject): Promise<unknown> => {
    const draft = { sender, type, stateKey: "", content: JSON.stringify(content) };
    return writerFor(server, room)({ kind: "event", draft, rateLimited: false });
  };

/** Creates the new room, and sends the old room's tombstone only once the new room is complete. */
async function replace(server: Server, { sender, old, rules, additional }: Plan): Promise<RoomId> {
  const { levels, highest } = carryLevels(old.state, { from: old.rules, to: rules });
  const create = contentIn(old.state, "m.room.create");
  const replacement = await createRoom(server, sender, {
    room_version: rules.version,
    creation_content: {
      type: create?.type,
      "m.federate": create?.["m.federate"],
      predecessor: {
        room_id: old.id,
        event_id: rules.roomIdIsCreateHash ? undefined : old.latestEventId,
      },
      additional_creators: additional.length > 0 ? additional : undefined,
    },
    // The sender starts high enough to repeat every ban and to set every level.
    power_level_content_override: { users: { [sender]: highest } },
    initial_state: TRANSFERRED_STATE.flatMap((type) => {
      const content = contentIn(old.state, type) ?? WHEN_ABSENT[type];
      return content ? { type, content } : [];
    }),
  });
  const set = setterFor(server, sender);
  const creators = rules.privilegedCreators ? [sender, ...additional] : [];
  try {
    await carryBansAndLinks(server, sender, { from: old.id, to: replacement });
    await set(replacement, "m.room.power_levels", withoutCreators(levels, creators));
  } catch (error) {
    await abandonRoom(server, sender, replacement);
    throw error;
  }
  const tombstone = { body: "This room has been replaced", replacement_room: replacement };
  await set(old.id, "m.room.tombstone", tombstone).catch(async (error: unknown) => {
    if (hasSurelyFailed(error)) await abandonRoom(server, sender, replacement);
    throw error;
  });
  return replacement;
}

/**
 * Moves aliases and directory entries to the new room, and restricts the old room's power levels.
 * State that the sender lacks the power to set is skipped. It is safe to repeat.
 */
async function finishUpgrade(server: Server, plan: Plan, replacement: RoomId): Promise<void> {
  const { sender, old } = plan;
  const [hasMore, readAliases, current] = await server.db.batch([
    moveToReplacement(old.id, replacement),
    listAliases(replacement),
    readState(replacement, sender, ["m.room.canonical_alias"]),
  ]);
  if (hasMore) return finishUpgrade(server, plan, replacement);
  const aliases = await readAliases(server.db);
  const set = (room: RoomId, type: string, content: JsonObject): Promise<unknown> =>
    setterFor(server, sender)(room, type, content).catch(ignoreForbidden);
  const canonical = contentIn(old.state, "m.room.canonical_alias");
  if (canonical) {
    if (!contentIn(current, "m.room.canonical_alias"))
      await set(replacement, "m.room.canonical_alias", onlyAliases(canonical, aliases));
    await set(old.id, "m.room.canonical_alias", {});
  }
  const power = readPowerLevels(old.state, old.rules);
  const closed = Math.max(50, power.user("" as UserId) + 1);
  await set(old.id, "m.room.power_levels", {
    ...contentIn(old.state, "m.room.power_levels"),
    events_default: Math.max(closed, power.toSend("", false)),
    invite: Math.max(closed, power.needed("invite")),
  });
}

/**
 * Keeps only the aliases that were moved, since those on other servers still point to the old room.
 */
function onlyAliases({ alias, alt_aliases }: JsonObject, moved: readonly RoomAlias[]): JsonObject {
  const others = Array.isArray(alt_aliases) ? alt_aliases : [];
  return {
    alias: moved.find((each) => each === alias),
    alt_aliases: moved.filter((each) => others.includes(each)),
  };
}
