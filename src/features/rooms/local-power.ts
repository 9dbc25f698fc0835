// The server has no power of its own in a room. It can only act in the name of a local member.
import type { Server } from "../../core/server/server.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { type PowerLevels, readPowerLevels } from "../../protocol/power-levels.ts";
import { findRoomRules } from "../../protocol/room-versions.ts";
import { sampleLocalMembers } from "../../store/room/memberships.ts";
import { findCurrentState } from "../../store/room/room-state.ts";
import { findRoomHead } from "../../store/room/rooms.ts";

const STATE = ["create", "power_levels", "join_rules", "canonical_alias"] as const;

export interface LocalPower {
  power: PowerLevels;
  /** The joined local member with the highest power level. */
  strongest: UserId;
  content: (type: `m.room.${(typeof STATE)[number]}`) => JsonObject | undefined;
}

/** Returns nothing if this server is not in the room. */
export async function findLocalPower(
  { db }: Server,
  roomId: RoomId,
): Promise<LocalPower | undefined> {
  const [head, state] = await db.batch([
    findRoomHead(roomId),
    findCurrentState(
      roomId,
      STATE.map((name) => ({ type: `m.room.${name}`, stateKey: "" })),
    ),
  ]);
  const rules = head && findRoomRules(head.version);
  if (!rules) return undefined;
  const lookup = (type: string): (typeof state)[number] | undefined =>
    state.find(({ pdu }) => pdu.type === type);
  const power = readPowerLevels(lookup, rules);
  const members = await db.run(sampleLocalMembers(roomId, power.namedUsers()));
  if (members.length === 0) return undefined;
  const strongest = members.reduce((best, other) =>
    power.user(other) > power.user(best) ? other : best,
  );
  return { power, strongest, content: (type) => lookup(type)?.pdu.content };
}
