import type { Server } from "../../core/server/server.ts";
import { readHeroes } from "../../core/timeline/heroes.ts";
import type { SignedEvent } from "../../protocol/event-signing.ts";
import { serverNameOf } from "../../protocol/identifiers.ts";
import { type JsonStream, streamObject } from "../../protocol/json-stream.ts";
import { findGraphEvents } from "../../store/room/event-graph.ts";
import { listRoomServers } from "../../store/room/room-servers.ts";
import { findCurrentState } from "../../store/room/room-state.ts";
import { streamPdus } from "./serve-events.ts";
import { authChainOf, stateBefore } from "./served-state.ts";

/**
 * A reply that omits members still includes the room's heroes, unless the room has one of these.
 */
const NAMING_STATE = ["m.room.name", "m.room.canonical_alias"].map((type) => ({
  type,
  stateKey: "",
}));

/**
 * Builds our reply to another server's send_join.
 * https://spec.matrix.org/v1.19/server-server-api/#put_matrixfederationv2send_joinroomideventid
 */
export async function readJoinReply(
  server: Server,
  { id, roomId, pdu }: SignedEvent,
  { omitMembers }: { omitMembers: boolean },
): Promise<JsonStream> {
  const { db } = server;
  const [join] = await db.run(findGraphEvents([id]));
  if (!join || "failure" in join || !join.state) throw new Error("An accepted join is missing");
  const partial = omitMembers
    ? await db.batch({
        names: findCurrentState(roomId, NAMING_STATE, join.state.base),
        heroes: readHeroes(pdu.sender, [join]).map((byRoom) => [...byRoom.values()].flat()),
        servers: listRoomServers(roomId, -1),
      })
    : undefined;
  const members = partial && [pdu.sender, ...(partial.names.length > 0 ? [] : partial.heroes)];
  const state = await Array.fromAsync(stateBefore(db, join, join.state, members), ({ key }) => key);

  const leftOut = new Set(omitMembers ? state : []);
  const chainKeys = [join.key, ...state];
  async function* authChain(): AsyncGenerator<number[]> {
    for await (const page of authChainOf(db, roomId, chainKeys))
      yield page.map(({ key }) => key).filter((key) => !leftOut.has(key));
  }
  return streamObject({
    origin: server.name,
    event: pdu,
    members_omitted: omitMembers,
    servers_in_room: partial?.servers.filter((name) => name !== serverNameOf(pdu.sender)),
    state: streamPdus(server, [state]),
    auth_chain: streamPdus(server, authChain()),
  });
}
