// Checks that R2 has all of a snapshot: each page with its hash, and each file that its rows use.
import pMap from "p-map";
import type { Server } from "../../../core/server/server.ts";
import { CALLS_AT_ONCE } from "../../../platform/limits/requests.ts";
import type { PagePlace, RowsPage } from "../../../platform/snapshots.ts";
import { ORIGINAL } from "../../../store/media/media-bucket.ts";
import { SnapshotBucket } from "../../../store/operations/snapshot-bucket.ts";
import { noteVerified } from "../../../store/operations/snapshot-state.ts";
import { filesIn, type UsedFile } from "./rows.ts";
import { findManifest, openPage, readIndex, SnapshotDamaged } from "./snapshot-pages.ts";

/** A step ends with the page that takes it past either. A page names up to 5,000 files. */
const PAGES_PER_STEP = 50;
const FILES_PER_STEP = 2000;

/** A snapshot, and the place of its next page. */
export interface Verifying extends PagePlace {
  id: string;
}

async function checkFile(bucket: R2Bucket, { folder, bytes, md5 }: UsedFile): Promise<void> {
  const object = await bucket.head(`${folder}/${ORIGINAL}`);
  if (!object) throw new SnapshotDamaged(`its file ${folder} is missing`);
  if (md5 === undefined ? object.size !== bytes : object.etag !== md5)
    throw new SnapshotDamaged(`its file ${folder} has changed`);
}

async function checkSome(server: Server, place: Verifying): Promise<Verifying | undefined> {
  const bucket = new SnapshotBucket(server);
  const manifest = await findManifest(bucket, place.id);
  const indexHash = manifest?.indexes[place.index];
  if (!manifest || !indexHash) return undefined;
  const entries = await readIndex(bucket, indexHash);
  let { entry } = place;
  let checked = 0;
  for (const { hash, table } of entries.slice(entry, entry + PAGES_PER_STEP)) {
    const { page } = await openPage<RowsPage>(bucket, hash);
    const shape = manifest.tables.find(({ name }) => name === table);
    const files = shape ? filesIn(shape, page.rows) : [];
    await pMap(files, (file) => checkFile(server.env.MEDIA, file), { concurrency: CALLS_AT_ONCE });
    entry++;
    if ((checked += files.length) >= FILES_PER_STEP) break;
  }
  return entry < entries.length
    ? { ...place, entry }
    : { ...place, index: place.index + 1, entry: 0 };
}

/** Takes a step, and returns undefined once it has recorded its verdict. */
export async function continueVerifying(
  server: Server,
  place: Verifying,
): Promise<Verifying | undefined> {
  let damage: string | undefined;
  try {
    const next = await checkSome(server, place);
    if (next) return next;
  } catch (error) {
    if (!(error instanceof SnapshotDamaged)) throw error;
    damage = error.message;
    // The next snapshot would otherwise take this page as stored already.
    if (error.spoiltPage) await new SnapshotBucket(server).deletePages([error.spoiltPage]);
  }
  await server.db.run(noteVerified(place.id, damage, Date.now()));
  return undefined;
}
