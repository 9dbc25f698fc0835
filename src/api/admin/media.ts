/** https://element-hq.github.io/synapse/latest/admin_api/media_admin_api.html */
import * as z from "zod";
import type { Server } from "../../core/server/server.ts";
import {
  quarantineFile,
  quarantineRoomMedia,
  quarantineUserMedia,
  releaseFile,
  setProtection,
} from "../../features/media/quarantine.ts";
import { deleteMedia, deleteUnusedMedia, deleteUserMedia } from "../../features/media/remove.ts";
import { listRoomMedia } from "../../features/media/room-media.ts";
import { notFound } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { formatMxc, type Mxc } from "../../protocol/media.ts";
import {
  FILE_ORDERS,
  type FileSearch,
  type FileView,
  findFileView,
  listFiles,
} from "../../store/media/media-views.ts";
import { findUser } from "../../store/users/users.ts";
import { parseMxc } from "../http/media-fields.ts";
import { type Route, route } from "../http/route.ts";
import { count, flag } from "../http/schemas.ts";
import { keyOf, nextOffset, pagingQuery } from "./paging.ts";

const number = count(Number.MAX_SAFE_INTEGER);

/** A time in milliseconds. A smaller number would be in 1970, and was surely meant in seconds. */
const time = number.refine((value) => value >= 30_000_000_000, "Expected a time in milliseconds");

const present = (file: FileView): object => ({
  media_id: file.mediaId,
  media_type: file.contentType,
  media_length: file.size,
  upload_name: file.fileName,
  created_ts: file.createdAt,
  last_access_ts: file.usedAt,
  quarantined_by: file.quarantinedBy,
  safe_from_quarantine: file.isProtected === 1,
  sha256: file.sha256,
});

const presentDeleted = (files: readonly Mxc[]): object => ({
  deleted_media: files.map(({ mediaId }) => mediaId),
  total: files.length,
});

const uploadsQuery = pagingQuery.extend({ order_by: keyOf(FILE_ORDERS).optional() });

async function pageOfUploads(
  { db }: Server,
  uploader: UserId,
  query: z.output<typeof uploadsQuery>,
): Promise<FileSearch & { uploader: UserId }> {
  const { order_by: order = "created_ts", dir = query.order_by ? "f" : "b", from, limit } = query;
  if (!(await db.run(findUser(uploader)))) throw notFound("User not found");
  return { uploader, order, descending: dir === "b", from, limit };
}

const quarantineRoute = (prefix: string, change: typeof quarantineFile): Route =>
  route({
    method: "POST",
    path: `${prefix}/:serverName/:mediaId`,
    access: "admin",
    handle: ({ server, requester, params }) => change(server, requester, parseMxc(params)),
  });

const protectionRoute = (prefix: string, isProtected: boolean): Route =>
  route({
    method: "POST",
    path: `${prefix}/:mediaId`,
    access: "admin",
    async handle({ server, requester, params: { mediaId } }) {
      const mxc = parseMxc({ serverName: server.name, mediaId });
      await setProtection(server, requester, mxc, { isProtected });
      return {};
    },
  });

export const mediaAdminRoutes: Route[] = [
  route({
    method: "GET",
    path: "/_synapse/admin/v1/users/:userId/media",
    access: "admin",
    query: uploadsQuery,
    async handle({ server, params, query }) {
      const { files, total } = await listFiles(
        server.db,
        await pageOfUploads(server, params.userId, query),
      );
      return {
        media: files.map(present),
        total,
        next_token: nextOffset(query.from, files.length, total),
      };
    },
  }),

  route({
    method: "DELETE",
    path: "/_synapse/admin/v1/users/:userId/media",
    access: "admin",
    // Ketesa asks once, with no limit, and means all of them.
    query: uploadsQuery.extend({ limit: number.default(Number.MAX_SAFE_INTEGER) }),
    async handle({ server, requester, params, query }) {
      const page = await pageOfUploads(server, params.userId, query);
      return presentDeleted(await deleteUserMedia(server, requester, page));
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/media/:serverName/:mediaId",
    access: "admin",
    async handle({ server, params }) {
      const file = await server.db.run(findFileView(parseMxc(params)));
      if (!file) throw notFound("No such media");
      const media_origin = file.origin === server.name ? null : file.origin;
      return { media_info: { ...present(file), media_origin, user_id: file.uploader } };
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/room/:roomId/media",
    access: "admin",
    async handle({ server, params }) {
      const { mxcs, truncated } = await listRoomMedia(server, params.roomId);
      return {
        local: mxcs.filter(({ origin }) => origin === server.name).map(formatMxc),
        remote: mxcs.filter(({ origin }) => origin !== server.name).map(formatMxc),
        truncated: truncated || undefined,
      };
    },
  }),

  quarantineRoute("/_synapse/admin/v1/media/quarantine", quarantineFile),
  quarantineRoute("/_synapse/admin/v1/media/unquarantine", releaseFile),
  protectionRoute("/_synapse/admin/v1/media/protect", true),
  protectionRoute("/_synapse/admin/v1/media/unprotect", false),

  route({
    method: "POST",
    path: "/_synapse/admin/v1/room/:roomId/media/quarantine",
    access: "admin",
    async handle({ server, requester, params }) {
      const added = await quarantineRoomMedia(server, requester, params.roomId);
      return { num_quarantined: added.count, truncated: added.truncated || undefined };
    },
  }),

  route({
    method: "POST",
    path: "/_synapse/admin/v1/user/:userId/media/quarantine",
    access: "admin",
    handle: async ({ server, requester, params }) => ({
      num_quarantined: await quarantineUserMedia(server, requester, params.userId),
    }),
  }),

  route({
    method: "DELETE",
    path: "/_synapse/admin/v1/media/:serverName/:mediaId",
    access: "admin",
    async handle({ server, requester, params }) {
      await deleteMedia(server, requester, parseMxc(params));
      return { deleted_media: [params.mediaId], total: 1 };
    },
  }),

  route({
    method: "POST",
    path: "/_synapse/admin/v1/media/delete",
    access: "admin",
    query: z.object({
      before_ts: time,
      size_gt: number.optional(),
      keep_profiles: flag.default(true),
    }),
    async handle({ server, requester, query }) {
      const deleted = await deleteUnusedMedia(server, requester, {
        whose: "local",
        usedBefore: query.before_ts,
        largerThan: query.size_gt,
        keepAvatars: query.keep_profiles,
      });
      return presentDeleted(deleted);
    },
  }),

  route({
    method: "POST",
    path: "/_synapse/admin/v1/purge_media_cache",
    access: "admin",
    query: z.object({ before_ts: time }),
    async handle({ server, requester, query }) {
      const selection = { whose: "remote", usedBefore: query.before_ts } as const;
      return { deleted: (await deleteUnusedMedia(server, requester, selection)).length };
    },
  }),
];
