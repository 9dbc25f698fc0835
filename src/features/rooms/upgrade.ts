// https://spec.matrix.org/v1.19/client-server-api/#room-upgrades
import { forbidden, ignoreForbidden } from "../../protocol/errors.ts";
import type { StateLookup } from "../../protocol/events.ts";
import type { RoomAlias, RoomId, UserId } from "../../protocol/identifiers.ts";
import { isJsonObject, type JsonObject } from "../../protocol/json.ts";
import { DEFAULT_LEVELS, parseLevel, readPowerLevels } from "../../protocol/power-levels.ts";
import { findRoomRules, type RoomRules } from "../../protocol/room-versions.ts";
import { listAliases, moveAliases } from "../../store/aliases.ts";
import { findCurrentState, listStateAt, NOW } from "../../store/room-state.ts";
import { findPublished, findRoomHead, setPublished } from "../../store/rooms.ts";
import type { Server } from "../server.ts";
import { createRoom, requireRoomRules } from "./create-room.ts";
import { withoutCreators } from "./first-events.ts";
import { writerFor } from "./submit.ts";
import type { RoomWrite } from "./write/writes.ts";

const TRANSFERRED = [
  "m.room.server_acl",
  "m.room.encryption",
  "m.room.name",
  "m.room.avatar",
  "m.room.topic",
  "m.room.guest_access",
  "m.room.history_visibility",
  "m.room.join_rules",
];

/** What a room means by lacking these, where a new room would otherwise be given something else. */
const WHEN_ABSENT: Record<string, JsonObject> = {
  "m.room.guest_access": { guest_access: "forbidden" },
};

const SPACE_LINKS = new Set(["m.space.child", "m.space.parent"]);

const WRITES_AT_ONCE = 100;

export interface Upgrade {
  roomId: RoomId;
  version: string;
  additionalCreators: UserId[];
}

export async function upgradeRoom(
  server: Server,
  sender: UserId,
  upgrade: Upgrade,
): Promise<RoomId> {
  const { roomId } = upgrade;
  const rules = requireRoomRules(upgrade.version);
  const types = [...TRANSFERRED, "m.room.create", "m.room.power_levels", "m.room.canonical_alias"];
  const [head, events, published, aliases] = await server.db.batch([
    findRoomHead(roomId),
    findCurrentState(roomId, [
      ...types.map((type) => ({ type, stateKey: "" })),
      { type: "m.room.member", stateKey: sender },
    ]),
    findPublished(roomId),
    listAliases(roomId),
  ]);
  const state: StateLookup = (type) => events.find(({ pdu }) => pdu.type === type);
  const contentOf = (type: string): JsonObject | undefined => state(type, "")?.pdu.content;
  const oldRules = head && findRoomRules(head.version);
  if (!oldRules || contentOf("m.room.member")?.membership !== "join")
    throw forbidden("You are not in that room");
  const power = readPowerLevels(state, oldRules);
  if (power.user(sender) < power.toSend("m.room.tombstone", true)) {
    throw forbidden("Your power level is too low to upgrade this room");
  }

  const { levels, highest } = carryLevels(state, { from: oldRules, to: rules });
  const create = contentOf("m.room.create");
  const additional = rules.privilegedCreators ? upgrade.additionalCreators : [];
  const replacement = await createRoom(server, sender, {
    room_version: rules.version,
    creation_content: {
      type: create?.type,
      "m.federate": create?.["m.federate"],
      predecessor: {
        room_id: roomId,
        event_id: rules.roomIdIsCreateHash ? undefined : head.extremities.at(-1)?.id,
      },
      additional_creators: additional.length > 0 ? additional : undefined,
    },
    // The sender starts high enough to repeat every ban and to set every level.
    power_level_content_override: { users: { [sender]: highest } },
    initial_state: TRANSFERRED.flatMap((type) => {
      const content = contentOf(type) ?? WHEN_ABSENT[type];
      return content ? { type, content } : [];
    }),
  });
  const set = (room: RoomId, type: string, content: JsonObject): Promise<unknown> => {
    const draft = { sender, type, stateKey: "", content: JSON.stringify(content) };
    return writerFor(server, room)({ kind: "event", draft, metered: false });
  };
  await carryBansAndLinks(server, sender, { from: roomId, to: replacement });
  const creators = rules.privilegedCreators ? [sender, ...additional] : [];
  await set(replacement, "m.room.power_levels", withoutCreators(levels, creators));

  await set(roomId, "m.room.tombstone", {
    body: "This room has been replaced",
    replacement_room: replacement,
  });
  await server.db.batch([
    moveAliases(roomId, replacement),
    setPublished(replacement, published ?? false),
    setPublished(roomId, false),
  ]);
  // What follows the tombstone is done as far as the sender's power goes.
  const canonical = contentOf("m.room.canonical_alias");
  if (canonical) {
    await set(replacement, "m.room.canonical_alias", onlyAliases(canonical, aliases)).catch(
      ignoreForbidden,
    );
    await set(roomId, "m.room.canonical_alias", {}).catch(ignoreForbidden);
  }
  const closed = Math.max(50, power.user("" as UserId) + 1);
  const quiet = {
    events_default: Math.max(closed, power.toSend("", false)),
    invite: Math.max(closed, power.needed("invite")),
  };
  await set(roomId, "m.room.power_levels", { ...contentOf("m.room.power_levels"), ...quiet }).catch(
    ignoreForbidden,
  );
  return replacement;
}

/** Aliases on other servers still lead to the old room. */
function onlyAliases({ alias, alt_aliases }: JsonObject, moved: readonly RoomAlias[]): JsonObject {
  const others = Array.isArray(alt_aliases) ? alt_aliases : [];
  return {
    alias: moved.find((each) => each === alias),
    alt_aliases: moved.filter((each) => others.includes(each)),
  };
}

/** The old room's levels as plain integers, with its creators ranked where the new room needs that. */
function carryLevels(
  state: StateLookup,
  { from, to }: { from: RoomRules; to: RoomRules },
): { levels: JsonObject; highest: number } {
  const content = state("m.room.power_levels", "")?.pdu.content ?? {};
  const integers = (table: unknown): Record<string, number> =>
    Object.fromEntries(
      Object.entries(isJsonObject(table) ? table : {}).flatMap(([key, value]) => {
        const level = parseLevel(value, from);
        return level === undefined ? [] : [[key, level]];
      }),
    );
  const general = Object.fromEntries(
    Object.entries(integers(content)).filter(([name]) => name in DEFAULT_LEVELS),
  );
  const [events, notifications, listed] = [
    content.events,
    content.notifications,
    content.users,
  ].map(integers);
  const highest = Math.max(
    100,
    ...[general, events, notifications, listed].flatMap((table) => Object.values(table ?? {})),
  );

  const power = readPowerLevels(state, from);
  const ranked = power
    .namedUsers()
    .filter((user) => !to.privilegedCreators || Object.hasOwn(listed ?? {}, user));
  const users = Object.fromEntries(
    ranked.map((user) => [user, Math.min(power.user(user), highest)]),
  );
  const tombstone = to.privilegedCreators
    ? { "m.room.tombstone": Math.max(150, power.toSend("m.room.tombstone", true)) }
    : {};
  return {
    levels: { ...general, events: { ...events, ...tombstone }, notifications, users },
    highest,
  };
}

/** Done before the tombstone tells anyone where the new room is. */
async function carryBansAndLinks(
  server: Server,
  sender: UserId,
  { from, to }: { from: RoomId; to: RoomId },
): Promise<void> {
  const state = await server.db.run(listStateAt(from, NOW));
  const bans = state
    .filter(({ membership }) => membership === "ban")
    .map(({ type, stateKey }): RoomWrite => {
      const draft = { sender, type, stateKey: stateKey as UserId, content: '{"membership":"ban"}' };
      return { kind: "membership", action: "ban", draft, metered: false };
    });
  const linkKeys = state.filter(({ type }) => SPACE_LINKS.has(type));
  const links = (await server.db.run(findCurrentState(from, linkKeys)))
    .filter(({ pdu }) => Array.isArray(pdu.content.via))
    .map(({ pdu: { type, state_key: stateKey, content } }): RoomWrite => {
      const draft = { sender, type, stateKey, content: JSON.stringify(content) };
      return { kind: "event", draft, metered: false };
    });
  const writes = [...bans, ...links];
  const write = writerFor(server, to);
  for (let start = 0; start < writes.length; start += WRITES_AT_ONCE) {
    const some = writes.slice(start, start + WRITES_AT_ONCE);
    await Promise.all(some.map((each) => write(each).catch(ignoreForbidden)));
  }
}
