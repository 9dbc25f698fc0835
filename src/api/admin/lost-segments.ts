// The endpoints behind `myelin history`.
import * as z from "zod";
import {
  giveSegmentUp,
  listLostSegments,
  putSegmentBack,
} from "../../features/operations/lost-segments.ts";
import { SEGMENT_LIMITS } from "../../platform/limits/segments.ts";
import { readBytes } from "../http/input.ts";
import { type Route, route } from "../http/route.ts";

const path = "/_myelin/admin/v1/lost_segments";
const ofFolder = z.object({ folder: z.string().max(100) });

export const lostSegmentRoutes: Route[] = [
  route({
    method: "GET",
    path,
    access: "admin",
    rate: "backup",
    query: z.object({ from: z.coerce.number().int().nonnegative().default(0) }),
    handle: ({ server, query }) => listLostSegments(server, query.from),
  }),

  route({
    method: "PUT",
    path,
    access: "admin",
    rate: "backup",
    query: ofFolder,
    async handle({ server, requester, query, request }) {
      const bytes = await readBytes(request, SEGMENT_LIMITS.objectBytes);
      await putSegmentBack(server, requester, { folder: query.folder, bytes });
      return {};
    },
  }),

  route({
    method: "DELETE",
    path,
    access: "admin",
    rate: "backup",
    query: ofFolder,
    async handle({ server, requester, query }) {
      await giveSegmentUp(server, requester, query.folder);
      return {};
    },
  }),
];
