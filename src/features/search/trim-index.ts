// Keeps the search index within SEARCH_TARGET_MB, by letting its oldest messages go.
import { isDatabaseFull } from "../../core/server/failures.ts";
import type { Server } from "../../core/server/server.ts";
import { SEARCH_LIMITS as LIMITS } from "../../platform/limits/search.ts";
import type { Query, Sql } from "../../store/database/sql.ts";
import {
  dropFirstVolume,
  findNextTrim,
  FIRST_TABLE,
  FIRST_VOLUME,
  ROWS_PER_TRIM,
  trimFirstVolume,
  trimInPlace,
} from "../../store/search/first-volume.ts";
import type { IndexCursor } from "../../store/search/index-cursor.ts";
import { continueMerge, dropVolume, startMerge } from "../../store/search/volumes.ts";
import {
  advanceIndex,
  type Index,
  searchDatabase,
  targetBytes,
  volumeBytes,
} from "./open-index.ts";

/** Erasures leave volumes part empty, and a search asks each one. */
const MOST_VOLUMES = 1.5 * LIMITS.volumes;

/** A volume that has been let go or rebuilt, and is still to be dropped. */
export const findUnused = ({ cursor, volumes }: Index): string | undefined =>
  volumes.findLast((volume) => !cursor.volumes.some(({ id }) => id === volume));

export function needsTrimming(server: Server, index: Index): boolean {
  const { length } = index.cursor.volumes;
  const isTooLarge = length > MOST_VOLUMES || (length > 1 && index.bytes > targetBytes(server));
  return isTooLarge || findUnused(index) !== undefined;
}

/** Merges in proportion to what was removed, so a table is rewritten no faster than it empties. */
export async function freePages(server: Server, table: Sql, removals: number): Promise<void> {
  const db = searchDatabase(server);
  if (!(await db.run(continueMerge(table, removals)))) await db.run(startMerge(table, removals));
}

async function trimFirst(
  server: Server,
  write: (trim: Query<unknown>) => Promise<unknown>,
): Promise<void> {
  try {
    await write(trimFirstVolume());
    await freePages(server, FIRST_TABLE, ROWS_PER_TRIM);
  } catch (error) {
    if (!isDatabaseFull(error)) throw error;
    await write(trimInPlace());
  }
}

/** One step of trimming an index that needs it. */
export async function trimIndex(server: Server, index: Index): Promise<void> {
  const unused = findUnused(index);
  if (unused === undefined) return letOldestGo(server, index.cursor);
  const db = searchDatabase(server);
  if (unused !== FIRST_VOLUME) await db.run(dropVolume(unused));
  else if (index.bytes <= volumeBytes(server) || (await db.run(findNextTrim())) === undefined)
    await db.run(dropFirstVolume());
  else await trimFirst(server, (trim) => db.run(trim));
}

async function letOldestGo(server: Server, from: IndexCursor): Promise<void> {
  const [oldest, ...volumes] = from.volumes;
  const isFirst = oldest?.id === FIRST_VOLUME;
  const latestAt = isFirst ? await searchDatabase(server).run(findNextTrim()) : oldest?.latestAt;
  const to = {
    ...from,
    older: from.older && { ...from.older, takesMessages: false },
    reach: latestAt ? Math.max(from.reach ?? 0, latestAt) : from.reach,
  };
  if (!isFirst || latestAt === undefined)
    await advanceIndex(server, { from, to: { ...to, volumes } }, []);
  else await trimFirst(server, (trim) => advanceIndex(server, { from, to }, [trim]));
}
