// The endpoints of `myelin snapshot`, and those that `myelin backup` and `myelin restore` read a
// snapshot through. These also serve an operator whose database is empty or half loaded. A backup
// token may call only those that give nothing of a snapshot's contents in the clear.
import * as z from "zod";
import type { Server } from "../../core/server/server.ts";
import { sealFile, sealPages } from "../../features/operations/backup/sealed-snapshots.ts";
import {
  askForSnapshot,
  askToVerify,
  deleteSnapshot,
  logDownload,
  noSuchSnapshot,
  readProgress,
} from "../../features/operations/backup/snapshot-actions.ts";
import { authenticateRestoreStart, findOwnName } from "../../features/operations/restore.ts";
import type { Env } from "../../platform/bindings.ts";
import { SNAPSHOT_ID } from "../../platform/snapshots.ts";
import { notFound } from "../../protocol/errors.ts";
import { findFile, ORIGINAL } from "../../store/media/media-bucket.ts";
import { listAllSnapshots, SnapshotBucket } from "../../store/operations/snapshot-bucket.ts";
import type { Admin } from "../../store/server/admin-log.ts";
import { type Route, route } from "../http/route.ts";
import { bytesReply, readQuery } from "./backup-fields.ts";

const PATH = "/_myelin/admin/v1/snapshots";

interface Reader {
  env: Env;
  /** The server whose snapshots may be read. One that has no name yet may read any in its bucket. */
  name: string | undefined;
  /** Absent for an operator, whose database may have no admin log. */
  caller?: { server: Server; admin: Admin };
}

const reading = <Query>(
  path: string,
  query: z.ZodType<Query>,
  read: (reader: Reader, query: Query) => Promise<object>,
  scope?: "backup",
): Route =>
  route({
    method: "GET",
    path,
    access: "admin",
    scope,
    rate: "backup",
    query,
    handle: ({ server, requester: admin, query: given }) =>
      read({ env: server.env, name: server.name, caller: { server, admin } }, given),
    async restoring({ env, request, token, address }) {
      const unfinished = await authenticateRestoreStart(env, { token, address });
      return read({ env, name: await findOwnName(env, unfinished) }, readQuery(request, query));
    },
  });

function bucketOf({ env, name }: Reader, serverName: string): SnapshotBucket {
  if (name !== undefined && name !== serverName) throw noSuchSnapshot();
  return new SnapshotBucket({ env, name: serverName });
}

const ofServer = z.object({ server_name: z.string().max(255) });
const snapshotId = z.string().regex(SNAPSHOT_ID);
const storedFile = z.object({
  folder: z.string().regex(/^(content|history)(\/[\w-]{1,100}){1,2}$/),
});
const place = z.coerce.number().int().nonnegative();

export const snapshotRoutes: Route[] = [
  reading(
    PATH,
    z.object({}),
    async ({ env, name }) => ({
      snapshots: await (name
        ? new SnapshotBucket({ env, name }).list()
        : listAllSnapshots(env.MEDIA)),
    }),
    "backup",
  ),

  reading(
    `${PATH}/manifest`,
    ofServer.extend({ id: snapshotId }),
    async (reader, { server_name, id }) => {
      const packed = await bucketOf(reader, server_name).findManifest(id);
      if (!packed) throw noSuchSnapshot();
      if (reader.caller) await logDownload(reader.caller.server, reader.caller.admin, id);
      return bytesReply(packed, packed.length);
    },
  ),

  reading(
    `${PATH}/page`,
    ofServer.extend({ hash: z.string().regex(/^[\da-f]{64}$/) }),
    async (reader, { server_name, hash }) => {
      const packed = await bucketOf(reader, server_name).findPage(hash);
      if (!packed) throw notFound("No such page");
      return bytesReply(packed, packed.length);
    },
  ),

  // D1 may no longer list the file. Its folder ends in random letters, which only rows hold.
  reading(`${PATH}/file`, storedFile, async ({ env }, { folder }) => {
    const file = await findFile(env.MEDIA, folder, ORIGINAL);
    if (!file) throw notFound("The file is missing from storage");
    return bytesReply(file.body, file.size);
  }),

  route({
    method: "GET",
    path: `${PATH}/sealed/pages`,
    access: "admin",
    scope: "backup",
    rate: "backup",
    query: z.object({ id: snapshotId, index: place, entry: place }),
    handle: ({ server, requester, query }) => sealPages(server, requester, query),
  }),

  route({
    method: "GET",
    path: `${PATH}/sealed/file`,
    access: "admin",
    scope: "backup",
    rate: "backup",
    query: storedFile.extend({ md5: z.string().max(32).optional() }),
    async handle({ server, requester, query }) {
      const { body, size } = await sealFile(server, requester, query);
      return bytesReply(body, size);
    },
  }),

  route({
    method: "GET",
    path: `${PATH}/progress`,
    access: "admin",
    scope: "backup",
    rate: "backup",
    handle: ({ server }) => readProgress(server),
  }),

  route({
    method: "POST",
    path: PATH,
    access: "admin",
    scope: "backup",
    async handle({ server, requester }) {
      await askForSnapshot(server, requester);
      return {};
    },
  }),

  route({
    method: "POST",
    path: `${PATH}/:snapshotId/verify`,
    access: "admin",
    async handle({ server, requester, params }) {
      await askToVerify(server, requester, params.snapshotId);
      return {};
    },
  }),

  route({
    method: "DELETE",
    path: `${PATH}/:snapshotId`,
    access: "admin",
    async handle({ server, requester, params }) {
      await deleteSnapshot(server, requester, params.snapshotId);
      return {};
    },
  }),
];
