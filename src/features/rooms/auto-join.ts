// Puts new members into the rooms that AUTO_JOIN_ROOMS and their invitations name.
import { roomClosed } from "../../core/room/closed-rooms.ts";
import { refusalFor } from "../../core/server/failures.ts";
import type { Server } from "../../core/server/server.ts";
import { DAY_MS } from "../../platform/durations.ts";
import {
  forbidden,
  ignoreForbidden,
  isTransient,
  MatrixError,
  type Refusal,
} from "../../protocol/errors.ts";
import type { RoomAlias, RoomId, UserId } from "../../protocol/identifiers.ts";
import { relayError, RemoteError } from "../../remote/errors.ts";
import {
  type AutoJoin,
  deleteAutoJoin,
  listDueAutoJoins,
  recordAutoJoinFailure,
} from "../../store/auth/auto-joins.ts";
import { findMembership } from "../../store/room/memberships.ts";
import { findClosure } from "../../store/room/room-closures.ts";
import { listedIn, resolveAlias } from "./aliases.ts";
import { findLocalPower, type LocalPower } from "./local-power.ts";
import { changeMembership } from "./membership.ts";

const JOINS_PER_STEP = 20;
/** How long a join is retried while its failure may pass, as when the room's server is down. */
const RETRIED_FOR_MS = DAY_MS;

/** How a new member gets into a room. */
export interface Entrance {
  roomId: RoomId;
  /** Undefined if this server is not in the room yet, so that only another can say who may join. */
  local: LocalPower | undefined;
  via: string[];
  /** The member who invites those whom the room's join rule does not admit. */
  inviter?: UserId;
}

/**
 * Any member can point an alias at a room. So nobody is invited for the sake of an alias unless the
 * room itself publishes it, which takes the power to change its state.
 */
function findInviteProblem(
  { content, power, strongest }: LocalPower,
  alias: RoomAlias,
): string | undefined {
  if (!listedIn(content("m.room.canonical_alias") ?? {}).includes(alias))
    return `The room is not public, and does not publish ${alias}. Add that to the published addresses in its settings`;
  if (power.user(strongest) < power.needed("invite"))
    return "The room is not public, and none of this server's users in it may invite people";
  return undefined;
}

/** Throws, with the reason, if it is clear that no new member could get in. */
export async function requireEntrance(server: Server, alias: RoomAlias): Promise<Entrance> {
  const { roomId, servers: via } = await resolveAlias(server, alias);
  const [closure, local] = await Promise.all([
    server.db.run(findClosure(roomId)),
    findLocalPower(server, roomId),
  ]);
  if (closure) throw roomClosed(closure);
  if (!local && via.every((name) => name === server.name))
    throw forbidden("Everybody has left the room, so nobody can join it");
  const rule = local?.content("m.room.join_rules")?.join_rule;
  if (!local || rule === "public") return { roomId, local, via };
  const problem = findInviteProblem(local, alias);
  if (!problem) return { roomId, local, via, inviter: local.strongest };
  if (rule === "restricted" || rule === "knock_restricted") return { roomId, local, via };
  throw forbidden(problem);
}

/** What to tell an admin of a failure to find a room or to enter it. */
export const explainFailure = (error: unknown): Refusal =>
  refusalFor(error instanceof RemoteError ? relayError(error) : error, "an auto-join");

async function enter(server: Server, userId: UserId, entrance: Entrance): Promise<void> {
  const { roomId, via, inviter } = entrance;
  const own = await server.db.run(findMembership(userId, roomId));
  // A retry may come much later, and must not bring back somebody who has left or been removed.
  if (own && own.membership !== "invite" && own.membership !== "knock") return;
  const change = { roomId, target: userId, exemptFromLimits: true } as const;
  const join = (): Promise<unknown> =>
    changeMembership(server, { ...change, action: "join", sender: userId, via });
  try {
    await join();
  } catch (error) {
    if (!inviter) throw error;
    ignoreForbidden(error);
    await changeMembership(server, { ...change, action: "invite", sender: inviter });
    await join();
  }
}

/** One step of a room's job. Each failure is stored, for the console to show. */
export async function autoJoin(
  server: Server,
  { alias }: { alias: RoomAlias },
): Promise<Record<string, never> | undefined> {
  const due = await server.db.run(listDueAutoJoins(alias, JOINS_PER_STEP));
  if (due.length === 0) return undefined;
  let entrance: Promise<Entrance> | undefined;
  /** Returns the failure, if the join is to be tried again. */
  async function attempt(join: AutoJoin): Promise<Refusal | undefined> {
    try {
      if (!join.deactivated)
        await enter(server, join.userId, await (entrance ??= requireEntrance(server, alias)));
      await server.db.run(deleteAutoJoin(join));
      return undefined;
    } catch (error) {
      const refusal = explainFailure(error);
      const givenUp = !isTransient(refusal) || join.dueSince < Date.now() - RETRIED_FOR_MS;
      const problem = refusal.body.error ?? "The room refused the join";
      await server.db.run(recordAutoJoinFailure(join, { problem, givenUp }));
      return givenUp ? undefined : refusal;
    }
  }
  const failure = (await Promise.all(due.map(attempt))).find((refusal) => refusal !== undefined);
  if (failure) throw new MatrixError(failure);
  return {};
}
