// What the endpoints of backups, snapshots and restores share.
import * as z from "zod";
import { OBJECT_KINDS } from "../../platform/archive.ts";
import { invalidParam } from "../../protocol/errors.ts";
import { parseShape } from "../http/input.ts";

export const row = z.array(z.union([z.string(), z.number(), z.null()])).max(100);

export const objectPlace = z.object({
  kind: z.enum(OBJECT_KINDS),
  name: z.string().min(1),
  from: z.tuple([z.int(), z.int()]).optional(),
});

/** For a `restoring` handler, which is given no parsed input. */
export const readQuery = <Shape>({ url }: Request, schema: z.ZodType<Shape>): Shape =>
  parseShape(schema, Object.fromEntries(new URL(url).searchParams), invalidParam);

export const bytesReply = (body: Uint8Array | ReadableStream<Uint8Array>, size: number): Response =>
  new Response(body, {
    headers: {
      "Content-Type": "application/octet-stream",
      "Content-Length": String(size),
      "Cache-Control": "no-store, no-transform",
    },
  });
