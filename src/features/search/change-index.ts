// Writes one step's removals and additions to the volumes that they belong in.
import type { Server } from "../../core/server/server.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import {
  deleteFirstEntries,
  findFirstKeys,
  FIRST_TABLE,
  FIRST_VOLUME,
} from "../../store/search/first-volume.ts";
import {
  deleteMembers,
  type IndexCursor,
  putMembers,
  type Volume,
} from "../../store/search/index-cursor.ts";
import type { IndexableEvent } from "../../store/search/indexable.ts";
import {
  createVolume,
  deleteEntries,
  findEntries,
  type IndexEntry,
  insertEntries,
  readBlock,
  type StoredEntry,
  wordsOf,
} from "../../store/search/volumes.ts";
import { memberEntries, messageEntries } from "./entries.ts";
import { advanceIndex, newVolume, searchDatabase, volumeBytes } from "./open-index.ts";
import { freePages } from "./trim-index.ts";

/** The blocks of words that one step unpacks and rewrites. */
const BLOCKS_PER_STEP = 50;
/** About what an entry takes beside its words. */
const ENTRY_BYTES = 40;

export interface Change {
  from: IndexCursor;
  to: IndexCursor;
  removals: readonly number[];
  /** Events that have gained their content. Each is indexed again once it has been removed. */
  filledIn: readonly IndexableEvent[];
  /** Events for the newest volume, and for the oldest. Any may be in the index already. */
  newer: readonly IndexableEvent[];
  older: readonly IndexableEvent[];
}

type Held = StoredEntry & { volume: Volume };

const bytesOf = (words = ""): number => ENTRY_BYTES + Buffer.byteLength(words);

function findHeld(volumes: readonly Volume[], keys: readonly number[]): Query<Held[]> {
  const findIn = (volume: Volume): Query<Held[]> =>
    volume.id === FIRST_VOLUME
      ? findFirstKeys(keys).map((found) =>
          found.map((key) => ({ key, roomKey: 0, block: 0, volume })),
        )
      : findEntries(volume.id, keys).map((found) => found.map((entry) => ({ ...entry, volume })));
  return keys.length === 0 ? known([]) : together(volumes.map(findIn)).map((found) => found.flat());
}

/** Reads what it takes to delete entries that share a block, and takes them off their volume's size. */
function planDeletion([first, ...others]: Held[]): Query<Query<unknown>> {
  if (!first) return known(known(undefined));
  const { volume, block } = first;
  const entries = [first, ...others];
  if (volume.id === FIRST_VOLUME) return known(deleteFirstEntries(entries.map(({ key }) => key)));
  return readBlock(volume.id, block).map((texts) => {
    for (const { key } of entries) volume.bytes -= bytesOf(texts[key]);
    return deleteEntries(volume.id, { block, texts }, entries);
  });
}

/** Adds entries to the volume at one end of `volumes`, or to a new one there if that one is full. */
function planInsertion(
  server: Server,
  volumes: Volume[],
  end: "newest" | "oldest",
  entries: readonly IndexEntry[],
): Query<unknown> {
  if (entries.length === 0) return known(undefined);
  const outermost = volumes.at(end === "newest" ? -1 : 0);
  const volume = outermost && outermost.bytes < volumeBytes(server) ? outermost : newVolume();
  if (volume !== outermost) volumes.splice(end === "newest" ? volumes.length : 0, 0, volume);
  for (const { words, sentAt } of entries) {
    volume.bytes += bytesOf(words);
    volume.latestAt = Math.max(volume.latestAt, sentAt);
  }
  return together([
    volume === outermost ? known(undefined) : createVolume(volume.id),
    insertEntries(volume.id, entries),
  ]);
}

/** Returns the removals that it made, which may not be all, or nothing if another step came first. */
export async function changeIndex(
  server: Server,
  { from, to, removals, filledIn, newer, older }: Change,
): Promise<number[] | undefined> {
  const db = searchDatabase(server);
  const volumes = structuredClone(to.volumes);
  const [newerEntries, olderEntries] = [messageEntries(newer), messageEntries(older)];
  const [toRemove, present] = await Promise.all([
    db.run(findHeld(volumes, removals)),
    db.run(
      findHeld(
        volumes,
        [...newerEntries, ...olderEntries].map(({ key }) => key),
      ),
    ),
  ]);

  const blocks = [
    ...Map.groupBy(toRemove, ({ volume, block }) => `${volume.id} ${block}`).values(),
  ];
  const [now, later] = [blocks.slice(0, BLOCKS_PER_STEP), blocks.slice(BLOCKS_PER_STEP)];
  const deferred = new Set(later.flat().map(({ key }) => key));
  const removed = removals.filter((key) => !deferred.has(key));
  const deletions = await db.batch(now.map(planDeletion));

  const refilled = filledIn.filter(({ key }) => !deferred.has(key));
  const taken = new Set([...removals, ...present.map(({ key }) => key)]);
  const isFree = ({ key }: IndexEntry): boolean => !taken.has(key) && Boolean(taken.add(key));
  const changes = [
    ...deletions,
    deleteMembers(removed),
    planInsertion(server, volumes, "newest", [
      ...messageEntries(refilled),
      ...newerEntries.filter(isFree),
    ]),
    planInsertion(server, volumes, "oldest", olderEntries.filter(isFree)),
    putMembers(memberEntries(server, [...refilled, ...newer, ...older])),
  ];
  if (!(await advanceIndex(server, { from, to: { ...to, volumes } }, changes))) return undefined;

  for (const [{ id }, { length }] of Map.groupBy(now.flat(), ({ volume }) => volume))
    await freePages(server, id === FIRST_VOLUME ? FIRST_TABLE : wordsOf(id), length);
  return removed;
}
