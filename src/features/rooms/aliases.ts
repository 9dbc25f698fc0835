// https://spec.matrix.org/v1.19/client-server-api/#room-aliases
import { originFor } from "../../core/outbox/delegate.ts";
import {
  checkNamespace,
  controls,
  isReserved,
} from "../../core/requester/appservice-namespaces.ts";
import type { Requester } from "../../core/requester/authenticate.ts";
import { submitWrite } from "../../core/room/submit.ts";
import { hasQuotas, type Server } from "../../core/server/server.ts";
import {
  forbidden,
  invalidParam,
  MatrixError,
  matrixError,
  notFound,
} from "../../protocol/errors.ts";
import {
  isRoomAlias,
  type RoomAlias,
  type RoomId,
  serverNameOf,
  type UserId,
} from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { ignoreRemoteError } from "../../remote/errors.ts";
import { fetchAlias } from "../../remote/queries.ts";
import { violates } from "../../store/database/database.ts";
import { known, type Query } from "../../store/database/sql.ts";
import { listRoomServers } from "../../store/room/room-servers.ts";
import { findCurrentState } from "../../store/room/room-state.ts";
import {
  ALIAS_TAKEN,
  countAliasesBy,
  deleteAlias,
  findAliases,
  insertAlias,
  listAliases,
} from "../../store/rooms/aliases.ts";
import { askForAlias } from "../appservices/queries.ts";
import { readDirectoryRights } from "./publish.ts";

const MAX_ALIASES_PER_USER = 1000;

const CANONICAL_ALIAS = { type: "m.room.canonical_alias", stateKey: "" };

export const badAlias = (alias: RoomAlias): MatrixError =>
  matrixError(400, "M_BAD_ALIAS", `${alias} does not point to this room`);

/** Parses an alias of this server, and throws unless the caller may create it. */
export function parseLocalAlias(server: Server, text: string): RoomAlias {
  if (!isRoomAlias(text) || /\s/.test(text)) throw invalidParam("That is not a valid room alias");
  if (serverNameOf(text) !== server.name)
    throw invalidParam(`An alias here must end in :${server.name}`);
  checkNamespace(server, text);
  return text;
}

/** A query that throws if the user has already created the most aliases allowed. */
export function checkAliasQuota(server: Server, creator: UserId): Query<void> {
  if (server.caller || !hasQuotas(server)) return known(undefined);
  const most = MAX_ALIASES_PER_USER;
  return countAliasesBy(creator, most).map((count) => {
    if (count >= most) throw forbidden(`You may have at most ${most} aliases. Delete one first`);
  });
}

const SERVERS_PER_ALIAS = 20;
const MAX_NEW_REMOTE_ALIASES = 20;

/** The room that an alias names, and some servers that are in it. */
export async function resolveAlias(
  server: Server,
  alias: RoomAlias,
): Promise<{ roomId: RoomId; servers: string[] }> {
  if (serverNameOf(alias) !== server.name) return fetchAlias(server, alias);
  let [row] = await server.db.run(findAliases([alias]));
  if (!row && (await askForAlias(server, alias))) [row] = await server.db.run(findAliases([alias]));
  if (!row) throw notFound(`No room has the alias ${alias}`);
  const servers = await server.db.run(listRoomServers(row.roomId, SERVERS_PER_ALIAS));
  return { roomId: row.roomId, servers: [...new Set([server.name, ...servers])] };
}

export async function createAlias(
  server: Server,
  requester: Requester,
  { alias, roomId }: { alias: RoomAlias; roomId: RoomId },
): Promise<void> {
  parseLocalAlias(server, alias);
  const [rights] = await server.db.batch([
    readDirectoryRights(requester.userId, roomId),
    checkAliasQuota(server, requester.userId),
  ]);
  if (!rights) throw notFound("No such room");
  if (!rights.joined && !requester.admin && !server.caller)
    throw forbidden("You are not in that room");
  try {
    await server.db.run(insertAlias({ alias, roomId, creator: requester.userId }));
  } catch (error) {
    if (!violates(error, ALIAS_TAKEN)) throw error;
    throw matrixError(409, "M_UNKNOWN", `The alias ${alias} already exists`);
  }
}

/**
 * An alias may be deleted by its creator, by a server admin, by a user who may set the room's
 * canonical alias, and by an application service whose namespace covers it. If that namespace is
 * exclusive, only the application service may delete it.
 */
export async function removeAlias(
  server: Server,
  requester: Requester,
  alias: RoomAlias,
): Promise<void> {
  const [row] = await server.db.run(findAliases([alias]));
  if (!row) throw notFound(`No room has the alias ${alias}`);
  const [rights, [canonical]] = await server.db.batch([
    readDirectoryRights(requester.userId, row.roomId),
    findCurrentState(row.roomId, [CANONICAL_ALIAS]),
  ]);
  if (isReserved(server, alias)) checkNamespace(server, alias);
  const isAppserviceUser = server.caller && controls(server, server.caller.appservice, alias);
  if (
    row.creator !== requester.userId &&
    !requester.admin &&
    !rights?.mayPublish &&
    !isAppserviceUser
  ) {
    throw forbidden("You may not delete that alias");
  }
  await server.db.run(deleteAlias(row));

  const content = canonical?.pdu.content;
  if (!rights?.mayPublish || !content || !listedIn(content).includes(alias)) return;
  const { alias: main, alt_aliases: others } = content;
  const remaining = {
    ...content,
    alias: main === alias ? undefined : main,
    alt_aliases: Array.isArray(others) ? others.filter((other) => other !== alias) : others,
  };
  const draft = {
    ...CANONICAL_ALIAS,
    sender: requester.userId,
    content: JSON.stringify(remaining),
  };
  await submitWrite(server, row.roomId, { kind: "event", draft, rateLimited: false });
}

export async function listRoomAliases(
  { db }: Server,
  requester: Requester,
  roomId: RoomId,
): Promise<RoomAlias[]> {
  const [rights, readAliases] = await db.batch([
    readDirectoryRights(requester.userId, roomId),
    listAliases(roomId),
  ]);
  if (!rights?.joined && !rights?.worldReadable && !requester.admin) {
    throw forbidden("You are not in that room");
  }
  return readAliases(db);
}

/** What the content of an m.room.canonical_alias event lists. */
export const listedIn = ({ alias, alt_aliases }: JsonObject): unknown[] => [
  ...(alias === undefined || alias === null || alias === "" ? [] : [alias]),
  ...(Array.isArray(alt_aliases) ? alt_aliases : []),
];

/** The aliases in the content of an m.room.canonical_alias event, leaving out those it had before. */
export function parseListedAliases(content: JsonObject, before: JsonObject = {}): RoomAlias[] {
  if (!Array.isArray(content.alt_aliases ?? [])) throw invalidParam("alt_aliases must be a list");
  const old = new Set(listedIn(before));
  const added = listedIn(content).filter((alias) => !old.has(alias));
  if (!added.every(isRoomAlias)) throw invalidParam("The event lists an invalid room alias");
  return added;
}

/** Throws if a new m.room.canonical_alias event adds an alias that does not point to the room. */
export async function checkCanonicalAlias(
  server: Server,
  roomId: RoomId,
  content: JsonObject,
): Promise<void> {
  const [current] = await server.db.run(findCurrentState(roomId, [CANONICAL_ALIAS]));
  const added = parseListedAliases(content, current?.pdu.content);
  const remote = added.filter((alias) => serverNameOf(alias) !== server.name);
  if (remote.length > MAX_NEW_REMOTE_ALIASES) {
    throw invalidParam(`Add at most ${MAX_NEW_REMOTE_ALIASES} aliases of other servers at a time`);
  }
  const [ours, ...theirs] = await Promise.all([
    server.db.run(findAliases(added)),
    ...remote.map(async (alias) => ({
      alias,
      ...(await fetchAlias(originFor(server, remote.length), alias).catch(ignoreRemoteError)),
    })),
  ]);
  const right = new Set(
    [...ours, ...theirs].filter((row) => row.roomId === roomId).map(({ alias }) => alias),
  );
  const wrong = added.find((alias) => !right.has(alias));
  if (wrong) throw badAlias(wrong);
}
