// The steps of `myelin restore`. The first takes an operator's token, and returns the key that
// authenticates the other steps.
import * as z from "zod";
import {
  authenticateLoader,
  authenticateRestoreStart,
  beginRestore,
  finishRestore,
  joinParts,
  type Loader,
  loadFile,
  loadObjects,
  loadPart,
  loadRows,
  loadSegment,
  notEmpty,
} from "../../features/operations/restore.ts";
import { BACKUP_LIMITS } from "../../platform/limits/backup.ts";
import { badJson, invalidParam } from "../../protocol/errors.ts";
import { isServerName } from "../../protocol/identifiers.ts";
import { parseShape, readText } from "../http/input.ts";
import { type Route, route } from "../http/route.ts";
import { objectPlace, readQuery, row } from "./backup-fields.ts";

/**
 * Reads a restore's body, which may be far larger than others. It holds no number whose exact text
 * matters.
 */
async function readJson<Shape>(request: Request, schema: z.ZodType<Shape>): Promise<Shape> {
  const text = await readText(request, BACKUP_LIMITS.recordBytes);
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch {
    throw badJson("The request body is not JSON");
  }
  return parseShape(schema, json, badJson);
}

const restoreRoute = (name: string, restoring: Route["restoring"]): Route =>
  route({
    method: "POST",
    path: `/_myelin/admin/v1/restore/${name}`,
    access: "admin",
    restoring,
    // `restoring` takes operators' tokens, so only an admin with an account reaches this handler.
    handle() {
      throw notEmpty();
    },
  });

const step = (
  name: string,
  take: (loader: Loader, request: Request) => Promise<object | void>,
): Route =>
  restoreRoute(
    name,
    async ({ env, token, request }) =>
      (await take(await authenticateLoader(env, token), request)) ?? {},
  );

/** R2 takes only a stream whose length is known. */
function bytesOf({ headers, body }: Request): Uint8Array | ReadableStream<Uint8Array> {
  if (!headers.has("Content-Length")) throw invalidParam("A file needs a Content-Length");
  return body ?? new Uint8Array();
}

const plan = z.object({
  archive: z.string().min(1).max(128),
  server_name: z.string().refine(isServerName, "Expected a server name"),
  migrations: z.array(z.string()).min(1),
  tables: z.array(z.object({ name: z.string(), columns: z.array(z.string()) })),
  start_over: z.boolean().default(false),
});

const recordQuery = z.object({ record: z.coerce.number().int().positive() });
const fileQuery = recordQuery.extend({
  folder: z
    .string()
    .regex(/^[\w-]+(\/[\w-]+)*$/)
    .max(512),
});
const partQuery = fileQuery.extend({
  part: z.coerce.number().int().min(1).max(BACKUP_LIMITS.partsPerFile),
  upload_id: z.string().optional(),
});
const parts = z.object({
  upload_id: z.string(),
  etags: z.array(z.string()).min(1).max(BACKUP_LIMITS.partsPerFile),
});
const rows = z.object({ table: z.string(), rows: z.array(row) });
const objects = z.object({
  pages: z
    .array(objectPlace.extend({ data: z.looseObject({}) }))
    .max(BACKUP_LIMITS.objectsPerRequest),
});
const finishBody = z.object({
  rows: z.record(z.string(), z.int()),
  counters: z.record(z.string(), z.string().regex(/^-?\d{1,19}$/)),
  defer_recovery: z.boolean().default(false),
  keep_signing_key: z.boolean().default(false),
  counted: z.object({ table: z.string(), after: row.optional(), rows: z.int() }).optional(),
});

export const restoreRoutes: Route[] = [
  restoreRoute("begin", async ({ env, request, token, address }) => {
    const unfinished = await authenticateRestoreStart(env, { token, address });
    return beginRestore(env, await readJson(request, plan), unfinished);
  }),

  step("file", (loader, request) => {
    const { record, folder } = readQuery(request, fileQuery);
    return loadFile(loader, record, { folder, bytes: bytesOf(request) });
  }),

  step("segment", (loader, request) => {
    const { folder } = readQuery(request, fileQuery);
    return loadSegment(loader, { folder, bytes: bytesOf(request) });
  }),

  step("part", (loader, request) => {
    const { folder, upload_id: uploadId, part } = readQuery(request, partQuery);
    return loadPart(loader, { folder, uploadId, part }, bytesOf(request));
  }),

  step("join", async (loader, request) => {
    const { record, folder } = readQuery(request, fileQuery);
    const { upload_id: uploadId, etags } = await readJson(request, parts);
    return joinParts(loader, record, { folder, uploadId }, etags);
  }),

  step("rows", async (loader, request) =>
    loadRows(loader, readQuery(request, recordQuery).record, await readJson(request, rows)),
  ),

  step("objects", async (loader, request) => {
    const { pages } = await readJson(request, objects);
    return loadObjects(loader, readQuery(request, recordQuery).record, pages);
  }),

  step("finish", async (loader, request) =>
    finishRestore(loader, await readJson(request, finishBody)),
  ),
];
