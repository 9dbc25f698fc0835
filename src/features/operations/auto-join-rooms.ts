// What an admin sees of the rooms that new members are put into, and can do when that fails.
import type { Server } from "../../core/server/server.ts";
import { invalidParam } from "../../protocol/errors.ts";
import { localpartOf, type RoomAlias, serverNameOf } from "../../protocol/identifiers.ts";
import {
  deleteAutoJoins,
  listStalledAutoJoins,
  resumeAutoJoins,
  type StalledAutoJoins,
} from "../../store/auth/auto-joins.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import { autoJoinJob } from "../auth/plan-auto-joins.ts";
import { parseLocalAlias } from "../rooms/aliases.ts";
import { type Entrance, explainFailure, requireEntrance } from "../rooms/auto-join.ts";
import { createRoom } from "../rooms/create-room.ts";

/** Finding a room may mean asking another server. */
const ROOMS_EXAMINED = 50;

type Examined = { entrance: Entrance } | { problem: string; canBeCreated: boolean };

export type AutoJoinRoom = Examined & { alias: RoomAlias; stalled: StalledAutoJoins | undefined };

async function examineRoom(server: Server, alias: RoomAlias): Promise<Examined> {
  try {
    return { entrance: await requireEntrance(server, alias) };
  } catch (error) {
    const { status, body } = explainFailure(error);
    const canBeCreated = status === 404 && serverNameOf(alias) === server.name;
    return { problem: body.error ?? "The room cannot be found", canBeCreated };
  }
}

/** The rooms of AUTO_JOIN_ROOMS, and then any others that new members have failed to get into. */
export async function listAutoJoinRooms(server: Server): Promise<AutoJoinRoom[]> {
  const stalled = await server.db.run(listStalledAutoJoins());
  const aliases = new Set([...server.settings.AUTO_JOIN_ROOMS, ...stalled.map((row) => row.alias)]);
  return Promise.all(
    [...aliases].slice(0, ROOMS_EXAMINED).map(async (alias) => ({
      alias,
      stalled: stalled.find((row) => row.alias === alias),
      ...(await examineRoom(server, alias)),
    })),
  );
}

/** Throws, and names the room, if it is clear that new members could not get into one of these. */
export async function checkAutoJoinRooms(
  server: Server,
  aliases: readonly RoomAlias[],
): Promise<void> {
  const rooms = await Promise.all(aliases.map((alias) => examineRoom(server, alias)));
  for (const [index, room] of rooms.entries())
    if ("problem" in room) throw invalidParam(`${aliases[index]}: ${room.problem}`);
}

export async function retryAutoJoins(
  server: Server,
  admin: Admin,
  alias: RoomAlias,
): Promise<void> {
  await autoJoinJob.start(server, { alias });
  await server.db.batch([
    resumeAutoJoins(alias),
    logAction(admin, { action: "Retried auto-joins", target: alias }),
  ]);
}

export async function forgetAutoJoins(
  { db }: Server,
  admin: Admin,
  alias: RoomAlias,
): Promise<void> {
  await db.batch([
    deleteAutoJoins(alias),
    logAction(admin, { action: "Forgot auto-joins", target: alias }),
  ]);
}

/** The room is the admin's. It is invite-only, since anybody on any server can join a public one. */
export async function createAutoJoinRoom(
  server: Server,
  admin: Admin,
  alias: RoomAlias,
): Promise<void> {
  const name = localpartOf(parseLocalAlias(server, alias));
  await createRoom(server, admin.userId, {
    room_alias_name: name,
    name: name.replace(/^./u, (first) => first.toUpperCase()),
    preset: "private_chat",
  });
  await server.db.run(logAction(admin, { action: "Created room", target: alias }));
  await retryAutoJoins(server, admin, alias);
}
