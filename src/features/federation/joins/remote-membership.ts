import { spendBytes } from "../../../core/quotas/allowances.ts";
import { roomClosed } from "../../../core/room/closed-rooms.ts";
import { hasQuotas, type Server } from "../../../core/server/server.ts";
import { isTransientObjectFailure, objectStub } from "../../../platform/bindings.ts";
import { ROW_BYTES } from "../../../platform/limits/storage.ts";
import { forbidden, MatrixError } from "../../../protocol/errors.ts";
import {
  type EventId,
  findRoomServerName,
  isServerName,
  serverNameOf,
} from "../../../protocol/identifiers.ts";
import { readPowerLevels } from "../../../protocol/power-levels.ts";
import { findRoomRules } from "../../../protocol/room-versions.ts";
import { findEvents } from "../../../store/room/events.ts";
import { findMembership, type MembershipRow } from "../../../store/room/memberships.ts";
import { findClosure } from "../../../store/room/room-closures.ts";
import { listRoomServers } from "../../../store/room/room-servers.ts";
import { findCurrentState } from "../../../store/room/room-state.ts";
import { findRoomHead } from "../../../store/room/rooms.ts";
import type { HandshakeRequest } from "../handshake.ts";
import type { JoinOutcome } from "./joiner.ts";
import { knockRemotely, leaveRemotely } from "../knock-and-leave.ts";

/** The most servers that are tried for one join, knock or leave. */
const MAX_HANDSHAKE_SERVERS = 20;

/**
 * Changes a local user's own membership through another server. Returns nothing for a join that can
 * now be made here, because another local user has just got in.
 */
export async function changeMembershipRemotely(
  server: Server,
  asked: HandshakeRequest,
  { membership, current }: { membership: unknown; current: MembershipRow | undefined },
): Promise<EventId | undefined> {
  const closure =
    membership === "leave" ? undefined : await server.db.run(findClosure(asked.roomId));
  if (closure) throw roomClosed(closure);
  const request = { ...asked, via: await candidatesFor(server, asked, current) };
  // Each server that is tried may leave a row in `unconfirmed_memberships`, which is charged to the
  // quota here. The room charges for the rest.
  await spendBytes(
    server,
    { kind: "federation", limit: membership === "leave" ? "reserve" : "allowance" },
    request.via.length * ROW_BYTES.request,
  );
  if (membership === "join") {
    const outcome = await awaitJoin(server, { ...request, hasNoQuotas: !hasQuotas(server) });
    if ("refusal" in outcome) throw new MatrixError(outcome.refusal);
    return outcome.eventId;
  }
  if (membership === "knock") return knockRemotely(server, request);
  if (membership === "leave" && current?.membership === "leave") return current.eventId;
  if (
    membership === "leave" &&
    (current?.membership === "invite" || current?.membership === "knock")
  ) {
    return leaveRemotely(server, request, current.eventId);
  }
  throw forbidden("You are not in that room");
}

/**
 * A join survives a restart of its JoinObject, so after a restart this waits again instead of
 * failing.
 */
async function awaitJoin(server: Server, request: HandshakeRequest): Promise<JoinOutcome> {
  const { roomId, userId } = request;
  const join = async (): Promise<JoinOutcome> =>
    (await objectStub(server, "JOINS", roomId).join(request)) as JoinOutcome;
  try {
    return await join();
  } catch (error) {
    if (!isTransientObjectFailure(error) || Reflect.get(error as Error, "overloaded")) throw error;
    const row = await server.db.run(findMembership(userId, roomId));
    return row?.membership === "join" ? { eventId: row.eventId } : join();
  }
}

/**
 * The servers to try, in order: the inviter's, the client's `via`, then those that we remember in
 * the room.
 */
async function candidatesFor(
  server: Server,
  { roomId, via }: HandshakeRequest,
  current: MembershipRow | undefined,
): Promise<string[]> {
  const [head, [own], state, remembered] = await server.db.batch([
    findRoomHead(roomId),
    findEvents(roomId, current?.membership === "invite" ? [current.eventId] : []),
    findCurrentState(roomId, [
      { type: "m.room.create", stateKey: "" },
      { type: "m.room.power_levels", stateKey: "" },
    ]),
    listRoomServers(roomId, -1),
  ]);
  const rules = head && findRoomRules(head.version);
  const power =
    rules && readPowerLevels((type) => state.find(({ pdu }) => pdu.type === type), rules);
  // Only a server with a member who can invite is able to authorise a restricted join.
  const able = new Set(
    power
      ?.namedUsers()
      .filter((user) => power.user(user) >= power.needed("invite"))
      .map(serverNameOf),
  );
  // The servers that we remember in a room that we have left may be out of date, so they are tried
  // only if the client names none.
  const clientKnows = !head?.localJoined && via.some((name) => name !== server.name);
  const guesses = [
    ...remembered.filter((name) => able.has(name)),
    ...remembered,
    findRoomServerName(roomId),
  ];
  const names = [
    ...(own ? [serverNameOf(own.pdu.sender)] : []),
    ...via,
    ...(current?.via ? [current.via] : []),
    ...(clientKnows ? [] : guesses),
  ];
  return [...new Set(names.filter(isServerName))]
    .filter((name) => name !== server.name)
    .slice(0, MAX_HANDSHAKE_SERVERS);
}
