import { MatrixError } from "../../../protocol/errors.ts";
import { referenceTo, type SignedEvent, signEvent } from "../../../protocol/event-signing.ts";
import type { EventId } from "../../../protocol/identifiers.ts";
import { parseJsonObject } from "../../../protocol/json.ts";
import { findRoomRules, type RoomRules } from "../../../protocol/room-versions.ts";
import { path } from "../../../remote/federation.ts";
import { ask } from "../../../remote/rooms.ts";
import { findEvents } from "../../../store/events.ts";
import { findRoomHead } from "../../../store/rooms.ts";
import { submitWrite } from "../../rooms/submit.ts";
import { toWire } from "../../rooms/write/remote/writes.ts";
import type { Server } from "../../server.ts";
import { stripDescription } from "./described-state.ts";
import { completeTemplate, type HandshakeRequest, throughAnyServer } from "./handshake.ts";

interface Made {
  event: SignedEvent;
  rules: RoomRules;
  strippedState: string;
  via?: string;
}

async function shakeHands(
  server: Server,
  request: HandshakeRequest,
  membership: "knock" | "leave",
): Promise<Made> {
  const { roomId, userId } = request;
  return throughAnyServer(request.via, async (destination) => {
    const { event, rules } = await completeTemplate(server, request, { destination, membership });
    const endpoint = membership === "knock" ? "v1/send_knock" : "v2/send_leave";
    const reply = await ask(
      { server, destination, roomId },
      {
        method: "PUT",
        path: `/_matrix/federation/${endpoint}${path`/${roomId}/${event.id}`}`,
        body: event.pdu,
      },
    );
    return {
      event,
      rules,
      via: destination,
      strippedState: stripDescription(reply.knock_room_state, userId),
    };
  });
}

async function record(
  server: Server,
  { event, rules, strippedState, via }: Made,
): Promise<EventId> {
  const write = {
    version: rules.version,
    event: toWire(event),
    strippedState,
    via,
    metered: false,
  };
  await submitWrite(server, event.roomId, { kind: "out-of-band", ...write });
  return event.id;
}

/** https://spec.matrix.org/v1.19/server-server-api/#knocking-rooms */
export const knockRemotely = async (server: Server, request: HandshakeRequest): Promise<EventId> =>
  record(server, await shakeHands(server, request, "knock"));

/**
 * Turns down an invite or takes back a knock. If no server will hear of it, it is still gone here.
 * https://spec.matrix.org/v1.19/server-server-api/#leaving-rooms-rejecting-invites
 */
export async function leaveRemotely(
  server: Server,
  request: HandshakeRequest,
  ending: EventId,
): Promise<EventId> {
  const made = await shakeHands(server, request, "leave").catch((error: unknown) => {
    if (!(error instanceof MatrixError)) throw error;
    return makeLocalLeave(server, request, ending);
  });
  return record(server, made);
}

async function makeLocalLeave(
  server: Server,
  { roomId, userId, content }: HandshakeRequest,
  ending: EventId,
): Promise<Made> {
  const [head, [previous]] = await server.db.batch([
    findRoomHead(roomId),
    findEvents(roomId, [ending]),
  ]);
  const rules = head && findRoomRules(head.version);
  if (!rules || !previous) throw new Error("A membership has no event");
  const references = [referenceTo(previous, rules)];
  const leave = {
    type: "m.room.member",
    room_id: roomId,
    sender: userId,
    state_key: userId,
    content: { ...parseJsonObject(content), join_authorised_via_users_server: undefined },
    prev_events: references,
    auth_events: references,
    depth: previous.pdu.depth,
    origin_server_ts: Date.now(),
  };
  return { event: signEvent(leave, rules, server.signingKey), rules, strippedState: "[]" };
}
