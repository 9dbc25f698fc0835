// A backup can be larger than a Worker's memory, so its JSON is written out a page at a time.
import type { Server } from "../../core/server/server.ts";
import { notFound } from "../../protocol/errors.ts";
import { JsonStream } from "../../protocol/json-stream.ts";
import { type JsonObject, parseJsonObject } from "../../protocol/json.ts";
import {
  compareKeys,
  firstIn,
  isInScope,
  justAfter,
  type KeyId,
  type Scope,
} from "../../store/e2ee/backup-ranges.ts";
import { listSessions, mergeSessions } from "../../store/e2ee/backup-sessions.ts";
import { type BackupId, type BackupSession, findBackup } from "../../store/e2ee/key-backups.ts";
import { listKeySegments, readKeySegment } from "../../store/e2ee/key-segments.ts";
import { requireBackup } from "./key-backup-versions.ts";

/** A page ends at either of these, so the largest backup takes a third of the calls to D1 that a request may make. */
const SESSIONS_PER_PAGE = 1000;
const SEGMENTS_PER_PAGE = 4;

interface Page {
  sessions: BackupSession[];
  next: KeyId | undefined;
}

/**
 * One batch reads the rows and the segments' names, so a key that is moving is found in one or the
 * other. It also checks the backup, so that one deleted halfway does not pass for complete.
 */
async function readPage({ db }: Server, id: BackupId, scope: Scope, from: KeyId): Promise<Page> {
  const [backup, rows, segments] = await db.batch([
    findBackup(id),
    listSessions(id, scope, { from, limit: SESSIONS_PER_PAGE, segments: SEGMENTS_PER_PAGE }),
    listKeySegments(id, scope, { from, limit: SEGMENTS_PER_PAGE }),
  ]);
  requireBackup(backup);
  const end = rows[SESSIONS_PER_PAGE - 1] ?? segments[SEGMENTS_PER_PAGE - 1]?.last;
  const isReached = (key: KeyId): boolean => !end || compareKeys(key, end) <= 0;
  const held = await Promise.all(
    segments.filter(({ first }) => isReached(first)).map((each) => readKeySegment(db.bucket, each)),
  );
  const moved = held
    .flat()
    .filter((key) => isInScope(key, scope) && compareKeys(key, from) >= 0 && isReached(key));
  return { sessions: mergeSessions(moved, rows), next: end && justAfter(end) };
}

const keyJson = ({ firstMessageIndex, forwardedCount, isVerified, data }: BackupSession): string =>
  `{"first_message_index":${firstMessageIndex},"forwarded_count":${forwardedCount},` +
  `"is_verified":${isVerified === 1},"session_data":${data}}`;

export async function readKey(
  server: Server,
  id: BackupId,
  scope: Required<Scope>,
): Promise<JsonObject> {
  const [session] = (await readPage(server, id, scope, scope)).sessions;
  if (!session) throw notFound("The backup has no such key");
  return parseJsonObject(keyJson(session));
}

/** The keys of a backup or of one room in it. */
export const streamKeys = (
  server: Server,
  id: BackupId,
  scope: Pick<Scope, "roomId">,
): JsonStream => new JsonStream(piecesOf(server, id, scope));

async function* piecesOf(server: Server, id: BackupId, scope: Scope): AsyncGenerator<string> {
  const byRoom = scope.roomId === undefined;
  let last: BackupSession | undefined;

  const entryOf = (session: BackupSession): string => {
    const opensRoom = byRoom && session.roomId !== last?.roomId;
    const separator = last ? (opensRoom ? "}}," : ",") : "";
    const opening = opensRoom ? `${JSON.stringify(session.roomId)}:{"sessions":{` : "";
    last = session;
    return `${separator}${opening}${JSON.stringify(session.sessionId)}:${keyJson(session)}`;
  };

  yield byRoom ? '{"rooms":{' : '{"sessions":{';
  for (let from: KeyId | undefined = firstIn(scope); from;) {
    const { sessions, next }: Page = await readPage(server, id, scope, from);
    yield sessions.map(entryOf).join("");
    from = next;
  }
  yield byRoom && last ? "}}}}" : "}}";
}
