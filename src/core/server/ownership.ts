// Stops two deployments from using the same storage. Wrangler finds D1 databases and R2 buckets by
// name, so a second Worker in the same account is bound to the first one's. But each Worker has its
// own Durable Objects, and two sets of them cannot share one database.
import { createHash } from "node:crypto";
import { type Env, locationHintFor, objectStub, type Placement } from "../../platform/bindings.ts";
import { deploymentId } from "../../platform/deployment.ts";
import { type MatrixError, unavailable } from "../../protocol/errors.ts";
import { Database, DatabaseError } from "../../store/database/database.ts";
import { known } from "../../store/database/sql.ts";
import { CONTENT_PREFIX, listOriginals } from "../../store/media/media-bucket.ts";
import { SEGMENTS_PREFIX } from "../../store/segments/objects.ts";
import {
  findOwner,
  listOldestRooms,
  listTableNames,
  type Owner,
  replaceOwner,
} from "../../store/server/deployment.ts";
import { findRegion, findServer } from "../../store/server/server.ts";

const ROOMS_ASKED = 10;
const FILES_LOOKED_AT = 100;

interface Inspection {
  tables: ReadonlySet<string>;
  owner: Owner | undefined;
}

/**
 * Checks that the database belongs to this deployment, and records that if it is unowned. Otherwise
 * it throws, having written nothing. It runs before any other use of the database, and usually
 * takes one read.
 */
export async function claimDatabase(env: Env): Promise<Placement & { tookOver: boolean }> {
  const [owner, region] = await new Database(env.DB)
    .batch([findOwner(), findRegion()])
    .catch((error: unknown) => {
      if (error instanceof DatabaseError && error.isMissingSchema) return [];
      throw error;
    });
  if (owner?.id === deploymentId(env))
    return { env, region: locationHintFor(region), tookOver: owner.tookOver === 1 };
  await becomeOwner(env);
  // Another deployment may have got there first.
  return claimDatabase(env);
}

async function becomeOwner(env: Env): Promise<void> {
  const id = deploymentId(env);
  const db = new Database(env.DB);
  // A server starts without SEARCH or MEDIA, so that the doctor can say that they are missing.
  const searchDb = env.SEARCH ? new Database(env.SEARCH) : undefined;
  const [main, search] = await Promise.all([inspect(db), searchDb && inspect(searchDb)]);
  // Another isolate of this deployment got there first.
  if (main.owner?.id === id) return;

  const foreign = await listForeignBindings(env, { main, search });
  if (foreign.length > 0) {
    const server = await db.run(main.tables.has("server") ? findServer() : known(undefined));
    const code = takeOverCode([id, main.owner?.id, server?.epoch]);
    if (env.TAKE_OVER?.trim() !== code) throw belongsToAnother(foreign, code);
  }
  const next = { id, tookOver: Number(foreign.includes("DB")) };
  await searchDb?.run(replaceOwner(search?.owner?.id, next));
  await db.run(replaceOwner(main.owner?.id, next));
}

async function inspect(db: Database): Promise<Inspection> {
  const tables = await db.run(listTableNames());
  return { tables, owner: tables.has("deployment") ? await db.run(findOwner()) : undefined };
}

/**
 * Lists the bindings that hold another deployment's data. The caller has found that `DB` is not yet
 * ours.
 */
async function listForeignBindings(
  env: Env,
  { main, search }: { main: Inspection; search: Inspection | undefined },
): Promise<string[]> {
  if (main.owner) return ["DB"];
  if (main.tables.has("rooms")) return (await ownsRoomObjects(env)) ? [] : ["DB"];
  // A new database has nothing in the index or the bucket yet, so whatever is there is another's.
  const id = deploymentId(env);
  const pages = await Promise.all(
    (env.MEDIA ? [CONTENT_PREFIX, SEGMENTS_PREFIX] : []).map((prefix) =>
      listOriginals(env.MEDIA, { prefix, after: "", limit: FILES_LOOKED_AT }),
    ),
  );
  const foreign: string[] = [];
  if (search?.owner ? search.owner.id !== id : search?.tables.has("progress"))
    foreign.push("SEARCH");
  if (pages.some(({ files }) => files.some(({ label }) => label?.deployment !== id)))
    foreign.push("MEDIA");
  return foreign;
}

/**
 * Whether a database with no recorded owner is ours, judged by its oldest rooms. A room's object
 * has storage from its first event on, but only in the deployment that created it. A database with
 * no rooms is taken to be ours.
 */
async function ownsRoomObjects(env: Env): Promise<boolean> {
  const db = new Database(env.DB);
  const [rooms, region] = await db.batch([listOldestRooms(ROOMS_ASKED), findRegion()]);
  const placement = { env, region: locationHintFor(region) };
  const answers = await Promise.all(
    rooms.map((roomId) => objectStub(placement, "ROOMS", roomId).hasBeenUsed()),
  );
  return answers.filter(Boolean).length * 2 >= rooms.length;
}

/**
 * The value of TAKE_OVER that confirms a takeover. It need not be secret, since only whoever
 * deploys can set it. It depends on the epoch, which a takeover changes, so a variable that is left
 * in place cannot take the database back from its next owner.
 */
const takeOverCode = (parts: (string | undefined)[]): string =>
  `take_${createHash("sha256").update(parts.join(" ")).digest("hex").slice(0, 12)}`;

const belongsToAnother = (bindings: string[], code: string): MatrixError =>
  unavailable(
    `The storage that is bound as ${bindings.join(" and ")} belongs to another deployment of ` +
      "Myelin, so this one has not touched it. To run both, give this one storage of its own: in " +
      "wrangler.toml change each database_name and the bucket_name, and deploy again. To replace " +
      `the other, stop it and set this one's variable TAKE_OVER to ${code}`,
  );
