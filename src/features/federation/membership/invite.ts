// https://spec.matrix.org/v1.19/server-server-api/#inviting-to-a-room
import { matrixError } from "../../../protocol/errors.ts";
import type { Pdu } from "../../../protocol/events.ts";
import {
  type EventId,
  type RoomId,
  serverNameOf,
  type UserId,
} from "../../../protocol/identifiers.ts";
import { isJsonObject, type JsonObject } from "../../../protocol/json.ts";
import { findRoomRules, type RoomRules } from "../../../protocol/room-versions.ts";
import { relayError, RemoteError } from "../../../remote/errors.ts";
import { path } from "../../../remote/federation.ts";
import { ask, type RemoteRoom } from "../../../remote/rooms.ts";
import { fetchApproval } from "../../rooms/policy-server.ts";
import { submitWrite } from "../../rooms/submit.ts";
import { fromWire } from "../../rooms/write/remote/writes.ts";
import type { Draft } from "../../rooms/write/writes.ts";
import type { Server } from "../../server.ts";
import { verifyForRoom } from "../rooms/outliers.ts";
import { describeRoom } from "./described-state.ts";
import { relayHandshakeError } from "./handshake.ts";
import { addHandshakeEvent } from "./resident.ts";

/** Has an invite signed by the invitee's server, and only then adds it to the room. */
export async function inviteRemoteUser(
  server: Server,
  roomId: RoomId,
  { draft, metered }: { draft: Draft & { stateKey: UserId }; metered: boolean },
): Promise<EventId> {
  const [proposed, description] = await Promise.all([
    submitWrite(server, roomId, { kind: "propose", draft, metered }),
    server.db.run(describeRoom(roomId, draft.sender)),
  ]);
  // The invitee must not hear of an invite that the room's policy server would refuse.
  const { policy, version } = proposed;
  const approved = policy
    ? await fetchApproval(server, roomId, { event: proposed, version, policy })
    : proposed;
  const { id, pdu } = fromWire(roomId, approved);
  const rules = findRoomRules(version) as RoomRules;
  const destination = serverNameOf(draft.stateKey);
  const reply = await sendInvite({ server, destination, roomId }, { id, pdu, rules, description });

  // Only their signature is taken from the reply, so they cannot change the event.
  const theirs =
    isJsonObject(reply.event) && isJsonObject(reply.event.signatures)
      ? reply.event.signatures[destination]
      : undefined;
  const signed = { ...pdu, signatures: { ...pdu.signatures, [destination]: theirs } };
  const [event] = theirs ? await verifyForRoom({ server, roomId, rules }, [signed]) : [];
  if (!event) throw relayError(new RemoteError(destination, "malformed"));
  await addHandshakeEvent(server, event);
  return id;
}

async function sendInvite(
  room: RemoteRoom,
  { id, pdu, rules, description }: { id: EventId; pdu: Pdu; rules: RoomRules; description: Pdu[] },
): Promise<JsonObject> {
  try {
    return await ask(room, {
      method: "PUT",
      path: path`/_matrix/federation/v2/invite/${room.roomId}/${id}`,
      body: { room_version: rules.version, event: pdu, invite_room_state: description },
    });
  } catch (error) {
    if (!(error instanceof RemoteError)) throw error;
    if (error.errcode === "M_INCOMPATIBLE_ROOM_VERSION") {
      throw matrixError(
        400,
        "M_UNSUPPORTED_ROOM_VERSION",
        `${room.destination} lacks this room's version`,
      );
    }
    throw relayHandshakeError(error);
  }
}
