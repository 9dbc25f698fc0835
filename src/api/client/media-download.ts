/** https://spec.matrix.org/v1.19/client-server-api/#content-repository */
import type * as z from "zod";
import type { Requester } from "../../core/requester/authenticate.ts";
import type { Server } from "../../core/server/server.ts";
import { openOriginal, requireMedia } from "../../features/media/download.ts";
import { openThumbnail } from "../../features/media/thumbnails.ts";
import { networkOf } from "../../platform/network.ts";
import { notFound } from "../../protocol/errors.ts";
import type { Media } from "../../store/media/media.ts";
import { downloadQuery, parseMxc, thumbnailQuery } from "../http/media-fields.ts";
import { fileReply, parseRange, unsatisfiableRangeReply } from "../http/media-replies.ts";
import { type Route, route } from "../http/route.ts";

interface MediaCall<Query = z.output<typeof downloadQuery>> {
  server: Server;
  requester: Requester | undefined;
  address: string;
  params: { serverName: string; mediaId: string; fileName?: string };
  query: Query;
  request: Request;
  waitUntil: (work: Promise<unknown>) => void;
}

function requestedMedia(call: MediaCall): Promise<Media> {
  const { server, requester, address, params, query, waitUntil } = call;
  const caller = requester?.userId ?? networkOf(address);
  const options = {
    waitMs: query.timeout_ms,
    remoteFor: query.allow_remote ? caller : undefined,
    evenInQuarantine: requester?.admin && query.admin_unsafely_bypass_quarantine,
  };
  const lookup = requireMedia(server, parseMxc(params), options);
  // A remote file is still fetched for the next client, even if this one disconnects.
  if (params.serverName !== server.name) waitUntil(Promise.allSettled([lookup]));
  return lookup;
}

async function download(call: MediaCall): Promise<Response> {
  const media = await requestedMedia(call);
  const range = parseRange(call.request.headers.get("Range"), media.size);
  if (range?.length === 0) return unsatisfiableRangeReply(media.size);
  const file = await openOriginal(call.server, media, range);
  const reply = fileReply({ ...file, fileName: call.params.fileName ?? file.fileName }, range);
  reply.headers.set("Accept-Ranges", "bytes");
  return reply;
}

async function thumbnail(call: MediaCall<z.output<typeof thumbnailQuery>>): Promise<Response> {
  const { server, params, query } = call;
  const media = {
    ...(await requestedMedia(call)),
    origin: params.serverName,
    mediaId: params.mediaId,
  };
  const file = await openThumbnail(server, media, query);
  const reply = fileReply(file);
  if (file.isFallback) reply.headers.set("Cache-Control", "private, max-age=300");
  return reply;
}

/** The deprecated, unauthenticated endpoints serve no media unless the operator has opened them. */
const ifUnauthenticatedAllowed =
  <Query>(handle: (call: MediaCall<Query>) => Promise<Response>) =>
  (call: MediaCall<Query>): Promise<Response> => {
    if (call.server.settings.UNAUTHENTICATED_MEDIA) return handle(call);
    throw notFound("This server gives out media under /_matrix/client/v1/media only");
  };

export const downloadRoutes: Route[] = [
  route({
    method: "GET",
    path: "/_matrix/client/v1/media/download/:serverName/:mediaId",
    aliases: ["/_matrix/client/v1/media/download/:serverName/:mediaId/:fileName"],
    access: "user",
    guests: true,
    query: downloadQuery,
    handle: download,
  }),

  route({
    method: "GET",
    path: "/_matrix/client/v1/media/thumbnail/:serverName/:mediaId",
    access: "user",
    guests: true,
    query: thumbnailQuery,
    handle: thumbnail,
  }),

  route({
    method: "GET",
    path: "/_matrix/media/v3/download/:serverName/:mediaId",
    aliases: ["/_matrix/media/v3/download/:serverName/:mediaId/:fileName"],
    access: "public",
    query: downloadQuery,
    handle: ifUnauthenticatedAllowed(download),
  }),

  route({
    method: "GET",
    path: "/_matrix/media/v3/thumbnail/:serverName/:mediaId",
    access: "public",
    query: thumbnailQuery,
    handle: ifUnauthenticatedAllowed(thumbnail),
  }),
];
