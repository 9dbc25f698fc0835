// What a scripted peer answers unless a test says otherwise. It refuses nobody.
import { countersign } from "../../../src/protocol/event-signing.ts";
import { serverNameOf } from "../../../src/protocol/identifiers.ts";
import type { Json } from "../client.ts";
import { type Received, refuse } from "./listener.ts";
import type { Peer } from "./peer.ts";
import { type PeerEvent, type PeerRoom, rulesOf, toPeerEvent } from "./room.ts";

const pdus = (events: PeerEvent[]) => events.map(({ pdu }) => pdu);
const ids = (events: PeerEvent[]) => events.map(({ id }) => id);

export function actAsResident(peer: Peer): void {
  const missing = () => refuse(404, "M_NOT_FOUND");
  const inRoom = (
    method: string,
    path: string,
    handle: (room: PeerRoom, request: Received) => unknown,
  ) =>
    peer.on(method, path, (request) => {
      const room = peer.rooms.get(request.params.roomId!);
      return (room && handle(room, request)) ?? missing();
    });
  const transaction = (events: PeerEvent[]) => ({
    origin: peer.name,
    origin_server_ts: Date.now(),
    pdus: pdus(events),
  });
  const signToo = (pdu: Json, version: string): PeerEvent => {
    const rules = rulesOf(version);
    const {
      id,
      roomId,
      pdu: signed,
    } = countersign(toPeerEvent(pdu, rules) as Json, rules, peer.key);
    return { id, roomId, pdu: signed };
  };

  peer.on("GET", "/_matrix/key/v2/server", () => peer.keyDocument());

  peer.on("PUT", "/v1/send/:txnId", ({ body }) => {
    peer.pdus.push(...body.pdus);
    peer.edus.push(...(body.edus ?? []));
    const results: Record<string, object> = {};
    for (const pdu of body.pdus) {
      const room = peer.rooms.get(pdu.room_id);
      if (!room) continue;
      const event = toPeerEvent(pdu, room.rules);
      if (!room.events.has(event.id)) room.accept(event);
      results[event.id] = {};
    }
    return { pdus: results };
  });

  peer.on("GET", "/v1/query/directory", ({ query }) => {
    const roomId = peer.aliases.get(query.get("room_alias")!);
    return roomId ? { room_id: roomId, servers: [peer.name] } : missing();
  });

  peer.on("PUT", "/v2/invite/:roomId/:eventId", ({ body }) => ({
    event: signToo(body.event, body.room_version).pdu,
  }));

  for (const membership of ["join", "leave", "knock"]) {
    inRoom("GET", `/v1/make_${membership}/:roomId/:userId`, (room, { params: { userId } }) => ({
      room_version: room.rules.version,
      event: room.template({
        type: "m.room.member",
        sender: userId,
        stateKey: userId,
        content: { membership },
        fields: { origin: peer.name },
      }),
    }));
  }

  inRoom("PUT", "/v2/send_join/:roomId/:eventId", (room, { body, query }) => {
    const join = room.accept(signToo(body, room.rules.version));
    const whole = room.stateBefore(join);
    const omits = room.omitsMembers && query.get("omit_members") === "true";
    const state = whole.filter(({ pdu }) => !omits || pdu.type !== "m.room.member");
    const joined = whole.filter(({ pdu }) => pdu.content.membership === "join");
    return {
      origin: peer.name,
      event: join.pdu,
      state: pdus(state),
      auth_chain: pdus(room.authChain([...state, join])),
      ...(omits && {
        members_omitted: true,
        servers_in_room: [...new Set(joined.map(({ pdu }) => serverNameOf(pdu.sender)))],
      }),
    };
  });

  inRoom("PUT", "/v2/send_leave/:roomId/:eventId", (room, { body }) => {
    room.accept(toPeerEvent(body, room.rules));
    return {};
  });

  inRoom("PUT", "/v1/send_knock/:roomId/:eventId", (room, { body }) => {
    room.accept(toPeerEvent(body, room.rules));
    return {
      knock_room_state: pdus(room.currentState().filter(({ pdu }) => pdu.state_key === "")),
    };
  });

  peer.on("GET", "/v1/event/:eventId", ({ params }) => {
    const found = [...peer.rooms.values()].flatMap(
      (room) => room.events.get(params.eventId!) ?? [],
    );
    return found.length > 0 ? transaction(found) : missing();
  });

  inRoom("GET", "/v1/event_auth/:roomId/:eventId", (room, { params }) => {
    const event = room.events.get(params.eventId!);
    return event && { auth_chain: pdus(room.authChain([event])) };
  });

  const stateAt = (room: PeerRoom, { query }: Received) => {
    const event = room.events.get(query.get("event_id")!);
    return event && room.stateBefore(event);
  };

  inRoom("GET", "/v1/state/:roomId", (room, request) => {
    const state = stateAt(room, request);
    return state && { pdus: pdus(state), auth_chain: pdus(room.authChain(state)) };
  });

  inRoom("GET", "/v1/state_ids/:roomId", (room, request) => {
    const state = stateAt(room, request);
    return state && { pdu_ids: ids(state), auth_chain_ids: ids(room.authChain(state)) };
  });

  inRoom("GET", "/v1/backfill/:roomId", (room, { query }) =>
    transaction(room.history(query.getAll("v")).slice(0, Number(query.get("limit")))),
  );

  inRoom("POST", "/v1/get_missing_events/:roomId", (room, { body }) => {
    const between = room
      .history(body.latest_events, body.earliest_events)
      .filter(
        ({ id, pdu }) => !body.latest_events.includes(id) && pdu.depth >= (body.min_depth ?? 0),
      );
    return { events: pdus(between.slice(0, body.limit ?? 10).toReversed()) };
  });
}
