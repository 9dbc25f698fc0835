// The steps of `myelin backup`, in order. Each is a POST, since each renews the backup's lease.
import * as z from "zod";
import { readObject } from "../../features/operations/backup/objects.ts";
import {
  type Backup,
  beginBackup,
  runInBackup,
  endBackup,
  endPause,
  readChanges,
  readFile,
  readRows,
  trackChanges,
} from "../../features/operations/backup/steps.ts";
import { OBJECT_KINDS } from "../../platform/archive.ts";
import { BACKUP_LIMITS } from "../../platform/limits/backup.ts";
import { listNames } from "../../store/database/object-names.ts";
import { known } from "../../store/database/sql.ts";
import { listFiles } from "../../store/operations/backup-files.ts";
import { pauseWrites } from "../../store/operations/backup-tracking.ts";
import { type Route, route } from "../http/route.ts";
import { anyObject } from "../http/schemas.ts";
import { bytesReply, objectPlace, row } from "./backup-fields.ts";

const { namesPerPage, objectsPerRequest } = BACKUP_LIMITS;

const step = <Body>(
  name: string,
  body: z.ZodType<Body>,
  take: (backup: Backup, body: Body) => Promise<object | void>,
): Route =>
  route({
    method: "POST",
    path: `/_myelin/admin/v1/backups/:backupId/${name}` as `${string}/:backupId`,
    access: "admin",
    rate: "backup",
    body,
    emptyBody: true,
    handle: async (call) =>
      (await take({ server: call.server, id: call.params.backupId }, call.body)) ?? {},
  });

const afterName = z.string().default("");
const storedFile = z.object({ sha256: z.string().optional(), folder: z.string() });
const afterChange = z.object({ after: z.int().nonnegative() });

export const backupRoutes: Route[] = [
  route({
    method: "POST",
    path: "/_myelin/admin/v1/backups",
    access: "admin",
    handle: ({ server, requester }) => beginBackup(server, requester),
  }),

  step("files", z.object({ after: afterName }), async (backup, { after }) => ({
    files: await runInBackup(backup, listFiles(after, namesPerPage)),
  })),

  step("file", storedFile, async (backup, content) => {
    const { body, size } = await readFile(backup, content);
    return bytesReply(body, size);
  }),

  step("track", z.object({ after: z.int().nonnegative().default(0) }), (backup, { after }) =>
    trackChanges(backup, after),
  ),

  step("rows", z.object({ table: z.string(), after: row.optional() }), async (backup, body) => ({
    rows: await readRows(backup, body.table, body.after),
  })),

  step("changes", afterChange, (backup, { after }) => readChanges(backup, after)),

  step("pause", anyObject, async (backup) => {
    await runInBackup(backup, pauseWrites());
  }),

  step("resume", afterChange, (backup, { after }) => endPause(backup, after)),

  step(
    "names",
    z.object({ kind: z.enum(OBJECT_KINDS), after: afterName }),
    async (backup, body) => ({
      names: await runInBackup(backup, listNames(body.kind, body.after, namesPerPage)),
    }),
  ),

  step(
    "objects",
    z.object({ places: z.array(objectPlace).max(objectsPerRequest) }),
    async (backup, { places }) => {
      await runInBackup(backup, known(undefined));
      return { pages: await Promise.all(places.map((place) => readObject(backup.server, place))) };
    },
  ),

  route({
    method: "DELETE",
    path: "/_myelin/admin/v1/backups/:backupId",
    access: "admin",
    async handle({ server, params }) {
      await endBackup({ server, id: params.backupId });
      return {};
    },
  }),
];
