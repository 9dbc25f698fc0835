import type { SignedEvent } from "../../../protocol/event-signing.ts";
import { serverNameOf } from "../../../protocol/identifiers.ts";
import { listRoomServers } from "../../../store/room-servers.ts";
import {
  type EventRef,
  findServable,
  listAuthChain,
  listStateBefore,
} from "../../../store/served-events.ts";
import type { Server } from "../../server.ts";
import { readHeroes } from "../../sync/summary.ts";

const NAMING_TYPES = new Set(["m.room.name", "m.room.canonical_alias"]);

export interface JoinReply {
  state: EventRef[];
  authChain: EventRef[];
  /** Given only when members are left out. */
  serversInRoom?: string[];
}

/** https://spec.matrix.org/v1.19/server-server-api/#put_matrixfederationv2send_joinroomideventid */
export async function readJoinReply(
  { db }: Server,
  { id, roomId, pdu }: SignedEvent,
  { omitMembers }: { omitMembers: boolean },
): Promise<JoinReply> {
  const join = await db.run(findServable(id));
  if (!join) throw new Error("An accepted join is missing");
  const [whole, heroes] = await db.batch([
    listStateBefore(roomId, join.key),
    readHeroes(pdu.sender, omitMembers ? [join] : []).map((byRoom) => [...byRoom.values()].flat()),
  ]);

  const named = whole.some(({ type }) => NAMING_TYPES.has(type));
  const kept = new Set<string>([pdu.sender, ...(named ? [] : heroes)]);
  const state = omitMembers
    ? whole.filter(({ type, stateKey }) => type !== "m.room.member" || kept.has(stateKey))
    : whole;
  const [chain, servers] = await db.batch([
    listAuthChain(roomId, [join.key, ...state.map(({ key }) => key)]),
    listRoomServers(roomId, omitMembers ? -1 : 0),
  ]);
  if (!omitMembers) return { state, authChain: chain };

  const sent = new Set(state.map(({ key }) => key));
  const joiner = serverNameOf(pdu.sender);
  return {
    state,
    authChain: chain.filter(({ key }) => !sent.has(key)),
    serversInRoom: servers.filter((name) => name !== joiner),
  };
}
