// The server's side of a restore. There is no `Server` until its last step.
import { isDeepStrictEqual } from "node:util";
import { fanOut } from "../../core/notifier/fan-out.ts";
import { unknownToken } from "../../core/requester/authenticate.ts";
import { recoverJob, renewEpoch } from "../../core/server/epoch.ts";
import { findLaterKeys, rememberSigningKeys } from "../../core/server/lasting-changes.ts";
import { claimDatabase } from "../../core/server/ownership.ts";
import { exchangePosition } from "../../core/server/stream-head.ts";
import {
  type Counted,
  type Counters,
  type LoadedPart,
  type ObjectPage,
  type Origin,
  RESTORE_KEY_PREFIX,
  type RestoreStart,
  type Row,
  type TableShape,
} from "../../platform/archive.ts";
import { type Env, locationHintFor, type Placement } from "../../platform/bindings.ts";
import { BACKUP_LIMITS } from "../../platform/limits/backup.ts";
import { LAUNCHER_PREFIX, SET_UP_PREFIX } from "../../platform/operator-tokens.ts";
import { randomToken } from "../../platform/random.ts";
import { digest, isSameSecret } from "../../platform/secrets.ts";
import { forbidden, invalidParam, type MatrixError } from "../../protocol/errors.ts";
import { Database, violates } from "../../store/database/database.ts";
import { applyMigration, migrate, MIGRATION_NAMES } from "../../store/database/migrations.ts";
import { insertOutboxNames } from "../../store/database/object-names.ts";
import { known, type Query } from "../../store/database/sql.ts";
import {
  type Assembly,
  finishAssembly,
  type Keeper,
  putOriginal,
  putPart,
  startAssembly,
} from "../../store/media/media-bucket.ts";
import { replaceKeysAgain } from "../../store/operations/lasting-changes.ts";
import {
  findRestoration,
  finishRestoration,
  forgetMigrations,
  guardEmpty,
  guardLoader,
  hasRestorationTable,
  insertRestoration,
  lockServer,
  markLoaded,
  replaceLoader,
  type Restoration,
  unlockServer,
} from "../../store/operations/restoration.ts";
import {
  countRows,
  deleteRows,
  dropTable,
  insertRows,
  putCounters,
} from "../../store/operations/table-rows.ts";
import {
  findTable,
  listAllTables,
  listAppliedMigrations,
  listTables,
  shapeOf,
  type Table,
} from "../../store/operations/table-shapes.ts";
import { logAction, operatorOf } from "../../store/server/admin-log.ts";
import { forgetEpochs } from "../../store/server/deployment.ts";
import {
  findRegion,
  findServer,
  newSigningKey,
  replaceSigningKey,
} from "../../store/server/server.ts";
import { loadObject } from "./backup/objects.ts";
import { conflict, unlessStale } from "./backup/steps.ts";
import {
  compareSetUpToken,
  type Presented,
  requireSetUpOpen,
  setUpTokenProblem,
} from "./set-up-token.ts";

export interface Plan extends Origin {
  archive: string;
  tables: Pick<TableShape, "name" | "columns">[];
  /** Discards the half-loaded copy of another archive. */
  start_over: boolean;
}

/** The tables that a restore does not drop, because no migration creates them. */
const KEPT_TABLES = ["d1_migrations", "deployment"];

const NOT_EMPTY = "This server is not empty. An archive loads only into one with no users or rooms";
const REPLACED = "Another restore has taken this one's place";

export const notEmpty = (): MatrixError => conflict(NOT_EMPTY);

/**
 * Checks the operator's token for starting a restore. Returns any interrupted restore to resume.
 */
export async function authenticateRestoreStart(
  env: Env,
  { token, address }: Presented,
): Promise<Restoration | undefined> {
  await claimDatabase(env);
  const db = new Database(env.DB);
  const found = (await db.run(hasRestorationTable())) ? await db.run(findRestoration()) : undefined;
  const unfinished = found?.finished ? undefined : found;
  if (!unfinished) await migrate(db);
  if (token.startsWith(SET_UP_PREFIX)) {
    // A half-loaded server may already have admins, but its set-up token must still work.
    if (!unfinished) await requireSetUpOpen(env);
    const problem = setUpTokenProblem(env);
    if (problem) throw forbidden(problem);
    const given = Buffer.from(token.slice(SET_UP_PREFIX.length), "base64url").toString();
    await compareSetUpToken(env, { token: given, address });
  } else if (!token.startsWith(LAUNCHER_PREFIX) || !isSameSecret(token, env.LAUNCHER_TOKEN ?? "")) {
    throw unknownToken();
  }
  return unfinished;
}

/** The name that a server which is open to a restore has already, if any. */
export const findOwnName = async (
  env: Env,
  unfinished: Restoration | undefined,
): Promise<string | undefined> =>
  env.SERVER_NAME?.trim() ||
  (unfinished?.serverName ?? (await new Database(env.DB).run(findServer()))?.name);

export async function beginRestore(
  env: Env,
  plan: Plan,
  unfinished: Restoration | undefined,
): Promise<RestoreStart> {
  const db = new Database(env.DB);
  await requireSuitable(env, db, plan);
  const key = RESTORE_KEY_PREFIX + randomToken(32);
  if (unfinished?.archive !== plan.archive || plan.start_over) {
    if (unfinished && !plan.start_over) {
      throw conflict("Another archive is half loaded here. Finish that, or add --start-over");
    }
    await rebuild(db, plan, { keyHash: digest(key), unfinished });
  }
  const [loaded, tables] = await db.batch([replaceLoader(digest(key)), listTables()]);
  requireSameTables(tables.map(shapeOf), plan.tables);
  // The tables are new, and hold only the few rows that migrations put there. The archive has its own.
  if (loaded === 0)
    await db.batch([guardLoader(digest(key)), ...tables.toReversed().map(deleteRows)]);
  return { key, loaded };
}

async function requireSuitable(env: Env, db: Database, plan: Plan): Promise<void> {
  const unknown = plan.migrations.find((name) => !MIGRATION_NAMES.includes(name));
  if (unknown !== undefined) {
    throw invalidParam(
      `The archive is from a newer release of Myelin, which has ${unknown}. Upgrade this server first`,
    );
  }
  for (const name of [env.SERVER_NAME?.trim(), (await db.run(findServer()))?.name]) {
    if (name && name !== plan.server_name) {
      throw conflict(`The archive is of "${plan.server_name}", but this server is named "${name}"`);
    }
  }
}

/**
 * Throws unless the archive's tables match its migrations, as after a schema change made by hand.
 */
function requireSameTables(ours: Plan["tables"], theirs: Plan["tables"]): void {
  const columnsOf = (shapes: Plan["tables"], table: string): string[] | undefined =>
    shapes.find(({ name }) => name === table)?.columns;
  const odd = [...ours, ...theirs].find(
    ({ name }) => !isDeepStrictEqual(columnsOf(ours, name), columnsOf(theirs, name)),
  );
  if (!odd) return;
  throw invalidParam(
    `The archive's table ${odd.name} is not as its migrations make it. Make it so here, and try again`,
  );
}

/** Gives the database the archive's schema, which may be older than this release's. */
async function rebuild(
  db: Database,
  plan: Plan,
  { keyHash, unfinished }: { keyHash: string; unfinished: Restoration | undefined },
): Promise<void> {
  const tables = (await db.run(listAllTables())).filter(({ name }) => !KEPT_TABLES.includes(name));
  const batch = db.batch([
    unfinished ? guardLoader(unfinished.keyHash) : guardEmpty(),
    unlockServer(),
    ...tables.toReversed().map(dropTable),
    forgetMigrations(),
    ...MIGRATION_NAMES.filter((name) => plan.migrations.includes(name)).map(applyMigration),
    insertRestoration({ archive: plan.archive, serverName: plan.server_name }, keyHash),
    lockServer(),
  ]);
  await unlessStale(batch, unfinished ? REPLACED : NOT_EMPTY);
}

/** A caller who has presented the key of the current restore. */
export interface Loader extends Placement, Keeper {
  db: Database;
  restoration: Restoration;
}

export async function authenticateLoader(env: Env, key: string): Promise<Loader> {
  const db = new Database(env.DB);
  if (!(await db.run(hasRestorationTable()))) throw unknownToken();
  const [restoration, region] = await db.batch([findRestoration(), findRegion()]);
  if (restoration?.keyHash !== digest(key)) throw unknownToken();
  return { env, name: restoration.serverName, region: locationHintFor(region), db, restoration };
}

function requireUnfinished({ finished }: Restoration): void {
  if (finished) throw conflict("The restore has finished");
}

/** Loads one of the archive's records, unless it has been loaded. `load` ends with its write to D1. */
async function loadOnce(
  { db, restoration }: Loader,
  record: number,
  load: () => Promise<Query<unknown>>,
): Promise<void> {
  requireUnfinished(restoration);
  if (record <= restoration.loaded) return;
  const write = await load();
  try {
    await db.batch([guardLoader(restoration.keyHash), markLoaded(record), write]);
  } catch (error) {
    if (!violates(error, "stale")) throw error;
    // An earlier copy of this request may have landed late.
    await unlessStale(db.run(guardLoader(restoration.keyHash)), REPLACED);
  }
}

export const loadRows = (
  loader: Loader,
  record: number,
  { table: name, rows }: { table: string; rows: Row[] },
): Promise<void> =>
  loadOnce(loader, record, async () => {
    const table = await loader.db.run(findTable(name));
    if (!table) throw invalidParam("An archive holds no such table");
    return insertRows(table, rows);
  });

type Bytes = Parameters<typeof putOriginal>[2];

export const loadFile = (
  loader: Loader,
  record: number,
  { folder, bytes }: { folder: string; bytes: Bytes },
): Promise<void> =>
  loadOnce(loader, record, async () => known(await putOriginal(loader, folder, bytes)));

/** Stores a segment ahead of its turn. It is not noted, so a restore that resumes may send it again. */
export async function loadSegment(
  { env, name, restoration }: Loader,
  { folder, bytes }: { folder: string; bytes: Bytes },
): Promise<void> {
  requireUnfinished(restoration);
  await putOriginal({ env, name }, folder, bytes);
}

/**
 * Uploads one part of a large file. The first part has no `uploadId`. R2 itself drops the parts of
 * an upload that is never completed.
 */
export async function loadPart(
  { env, name, restoration }: Loader,
  { folder, uploadId, part }: { folder: string; uploadId: string | undefined; part: number },
  bytes: Bytes,
): Promise<LoadedPart> {
  requireUnfinished(restoration);
  uploadId ??= await startAssembly({ env, name }, folder);
  return { upload_id: uploadId, etag: await putPart(env.MEDIA, { folder, uploadId }, part, bytes) };
}

export const joinParts = (
  loader: Loader,
  record: number,
  assembly: Assembly,
  etags: readonly string[],
): Promise<void> =>
  loadOnce(loader, record, async () =>
    known(await finishAssembly(loader.env.MEDIA, assembly, etags)),
  );

export const loadObjects = (
  loader: Loader,
  record: number,
  pages: readonly ObjectPage[],
): Promise<void> =>
  loadOnce(loader, record, async () => {
    await fanOut(pages, (page) => loadObject(loader, page));
    return insertOutboxNames(pages.flatMap(({ kind, name }) => (kind === "outbox" ? name : [])));
  });

export interface Ending {
  /** How many rows each table should have. */
  rows: Record<string, number>;
  counters: Counters;
  /** The server is running only to be loaded, so it should recover when it next starts. */
  defer_recovery: boolean;
  /** The operator knows that the archive's signing key has not been replaced since. */
  keep_signing_key: boolean;
  /** How far the previous request got in counting rows, if it did not finish. */
  counted?: Counted;
}

/** Checks that each table has the archive's number of rows. Returns how far it got, unless it is done. */
async function checkRowCounts(
  db: Database,
  tables: readonly Table[],
  { rows: expected, counted }: Ending,
): Promise<Counted | undefined> {
  const start = counted ? tables.findIndex(({ name }) => name === counted.table) : 0;
  if (start < 0) throw invalidParam("An archive holds no such table");
  let calls = 0;
  for (const table of tables.slice(start)) {
    let { after, rows = 0 }: Partial<Counted> = counted?.table === table.name ? counted : {};
    do {
      if (calls++ === BACKUP_LIMITS.countsPerRequest) return { table: table.name, after, rows };
      const slice = await db.run(countRows(table, after));
      rows += slice.count;
      after = slice.next;
    } while (after);
    if (rows !== (expected[table.name] ?? 0))
      throw conflict(`The table ${table.name} differs from the archive. Add --start-over`);
  }
  return undefined;
}

/**
 * The archive's key may have been rotated since, because it had leaked. Only the deployment that did
 * so can know, and only for 30 days. So the server makes a new key, which costs no more than a rotation.
 */
async function planKeyChange(loader: Loader, ending: Ending): Promise<Query<unknown> | undefined> {
  const laterKeys = await findLaterKeys(loader);
  if (laterKeys) return replaceKeysAgain(laterKeys);
  return ending.keep_signing_key ? undefined : replaceSigningKey(newSigningKey());
}

/**
 * Applies the remaining migrations and opens the server in one batch, so that no request meets an
 * old schema. While rows are left to count it returns `counted` instead, and the caller must ask
 * again with that.
 */
export async function finishRestore(
  loader: Loader,
  ending: Ending,
): Promise<{ counted?: Counted }> {
  const { db, restoration } = loader;
  const { deferredRecoveryMs } = BACKUP_LIMITS;
  if (!restoration.finished) {
    const [tables, applied] = await db.batch([listTables(), listAppliedMigrations()]);
    const counted = await checkRowCounts(db, tables, ending);
    if (counted) return { counted };
    await recoverJob.start(loader, undefined, { delayMs: deferredRecoveryMs });
    // This deployment may have had another database, whose stream had got further.
    await exchangePosition(loader);
    const keyChange = await planKeyChange(loader, ending);
    const operator = operatorOf(loader);
    const batch = db.batch([
      guardLoader(restoration.keyHash),
      unlockServer(),
      putCounters(ending.counters),
      finishRestoration(randomToken(9)),
      ...MIGRATION_NAMES.filter((name) => !applied.includes(name)).map(applyMigration),
      keyChange ?? known(undefined),
      forgetEpochs(),
      renewEpoch(0),
      logAction(operator, { action: "Restored an archive", detail: restoration.archive }),
    ]);
    await unlessStale(batch, REPLACED);
    if (keyChange) await rememberSigningKeys(loader);
  }
  await recoverJob.start(loader, undefined, {
    delayMs: ending.defer_recovery ? deferredRecoveryMs : 0,
  });
  return {};
}
