// Lists and totals of media, for admins and for retention.
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { formatMxc, type FileLabel, type Mxc } from "../../protocol/media.ts";
import { type AdminList, compare, readAdminList } from "../database/admin-lists.ts";
import type { Database } from "../database/database.ts";
import { type Query, type Sql, sql } from "../database/sql.ts";
import { scan, sumOver, type Table } from "../database/table-scans.ts";
import { jsonOf } from "../room/event-json.ts";
import { inForce, NOW } from "../room/room-state.ts";
import { keyOfUser } from "../users/users.ts";
import { type MediaRef, named } from "./media.ts";
import { QUARANTINED_BY } from "./quarantined-media.ts";

export interface FileView extends Mxc, FileLabel {
  sha256: string;
  size: number;
  /** Null for a copy of another server's file. */
  uploader: UserId | null;
  createdAt: number;
  usedAt: number | null;
  isProtected: number;
  quarantinedBy: UserId | null;
}

const MEDIA: Table = {
  from: sql`media`,
  key: ["origin", "media_id"],
  rows: PAGE_LIMITS.rowsScanned,
};

const filesIn = (media: Sql): Sql => sql`${media} AS m CROSS JOIN media_content USING (sha256)`;
const LAST_USE = sql`coalesce(used_at, created_at)`;

const COLUMNS = sql`origin, media_id AS mediaId, sha256, size, content_type AS contentType,
  file_name AS fileName, (SELECT user_id FROM users WHERE user_key = m.user_key) AS uploader,
  created_at AS createdAt, used_at AS usedAt, protected AS isProtected,
  ${QUARANTINED_BY} AS quarantinedBy`;

/** The sort orders, by the names that Synapse's admin API gives them. */
export const FILE_ORDERS = {
  created_ts: sql`created_at`,
  last_access_ts: LAST_USE,
  media_id: sql`media_id`,
  media_length: sql`size`,
  media_type: sql`content_type`,
  upload_name: sql`file_name`,
  quarantined_by: QUARANTINED_BY,
  safe_from_quarantine: sql`protected`,
};

export interface FileSearch {
  uploader?: UserId;
  /** Sought in URIs and file names. */
  search?: string;
  order: keyof typeof FILE_ORDERS;
  descending: boolean;
  from: number;
  limit: number;
}

/** A user's files are found by their index, unless they are too many to sort in one call. */
export async function tableOfFiles(db: Database, uploader: UserId | undefined): Promise<Table> {
  if (!uploader) return MEDIA;
  const theirs = sql`media INDEXED BY media_by_user`;
  const where = sql`user_key = ${keyOfUser(uploader)}`;
  const hasMany = sql`SELECT 1 FROM ${theirs} WHERE ${where} LIMIT 1 OFFSET ${MEDIA.rows - 1}`;
  return (await db.run(hasMany.exists())) ? MEDIA : { ...MEDIA, from: theirs, where };
}

export async function listFiles(
  db: Database,
  criteria: FileSearch,
): Promise<{ files: FileView[]; total: number }> {
  const { uploader, search, order, descending, from, limit } = criteria;
  const list: AdminList = {
    table: await tableOfFiles(db, uploader),
    rows: filesIn,
    id: sql`json_array(media_id, origin)`,
    wanted: uploader ? sql`user_key = ${keyOfUser(uploader)}` : sql`TRUE`,
    name: sql`printf('mxc://%s/%s %s', origin, media_id, file_name)`,
    search,
    rank: FILE_ORDERS[order],
    descending,
    from,
    limit,
  };
  const { rows, total } = await readAdminList<FileView>(
    db,
    list,
    (page) => sql`
    SELECT ${COLUMNS} FROM ${page} CROSS JOIN ${filesIn(sql`media`)}
    WHERE media_id = page.value ->> 0 AND origin = page.value ->> 1`,
  );
  return { files: rows, total };
}

export const findFileView = (mxc: Mxc): Query<FileView | undefined> =>
  sql`SELECT ${COLUMNS} FROM ${filesIn(sql`media`)} WHERE ${named(mxc)}`.first();

export const UPLOADER_ORDERS = ["user_id", "displayname", "media_count", "media_length"] as const;

/** Named as in Synapse's admin API. */
interface Uploader {
  user_id: UserId;
  displayname: string | null;
  media_count: number;
  media_length: number;
}

interface UploaderSearch {
  /** Sought in user IDs and display names. */
  search: string;
  /** Only uploads between these times count. */
  since: number;
  until: number;
  order: (typeof UPLOADER_ORDERS)[number];
  descending: boolean;
}

/** Every uploader is held at once, so their names are cut to this many characters. */
const UPLOADER_NAME_LENGTH = 100;

export async function listUploaders(
  db: Database,
  { search, since, until, order, descending }: UploaderSearch,
): Promise<Uploader[]> {
  const addUp = (slice: Sql): Query<Uploader[]> =>
    sql`SELECT user_id, substr(fields ->> 'displayname', 1, ${UPLOADER_NAME_LENGTH}) AS displayname,
          media_count, media_length
        FROM (SELECT user_key, count(*) AS media_count, sum(size) AS media_length FROM ${filesIn(slice)}
              WHERE created_at BETWEEN ${since} AND ${until} GROUP BY user_key)
        CROSS JOIN users USING (user_key) LEFT JOIN profiles USING (user_key)
        WHERE instr(lower(printf('%s %s', user_id, displayname)), lower(${search}))`.all();
  const uploaders = new Map<UserId, Uploader>();
  for await (const found of scan(db, MEDIA, addUp)) {
    for (const row of found) {
      const earlier = uploaders.get(row.user_id);
      row.media_count += earlier?.media_count ?? 0;
      row.media_length += earlier?.media_length ?? 0;
      uploaders.set(row.user_id, row);
    }
  }
  const sign = descending ? -1 : 1;
  return [...uploaders.values()].sort(
    (a, b) => sign * compare(a[order], b[order]) || compare(a.user_id, b.user_id),
  );
}

export interface MediaTotals {
  files: number;
  uploadedBytes: number;
  remoteBytes: number;
  /** With equal files counted once, and no thumbnails. */
  storedBytes: number;
}

export async function readMediaTotals(db: Database): Promise<MediaTotals> {
  const contents: Table = {
    from: sql`media_content`,
    key: ["sha256"],
    rows: 4 * PAGE_LIMITS.rowsScanned,
  };
  const [ids, stored] = await Promise.all([
    sumOver<"files" | "uploadedBytes" | "remoteBytes">(
      db,
      MEDIA,
      (slice) => sql`
      SELECT count(*) AS files, total(iif(user_key IS NULL, 0, size)) AS uploadedBytes,
        total(iif(user_key IS NULL, size, 0)) AS remoteBytes
      FROM ${filesIn(slice)}`,
    ),
    sumOver<"storedBytes">(
      db,
      contents,
      (slice) => sql`SELECT total(size) AS storedBytes FROM ${slice}`,
    ),
  ]);
  return { ...ids, ...stored };
}

export const listLargestUploaders = (limit: number): Query<{ userId: UserId; bytes: number }[]> =>
  sql`SELECT user_id AS userId, bytes FROM media_usage CROSS JOIN users USING (user_key)
      WHERE bytes > 0 ORDER BY bytes DESC LIMIT ${limit}`.all();

export interface UnusedFiles {
  whose: "local" | "remote";
  usedBefore: number;
  largerThan?: number;
  /** Spares the avatars of local users and of rooms. */
  keepAvatars?: boolean;
}

/** How many candidate files are checked in one scan of all avatars. */
const FILES_PER_AVATAR_SEARCH = 20_000;

async function withoutAvatars(db: Database, files: readonly MediaRef[]): Promise<MediaRef[]> {
  const rows = PAGE_LIMITS.rowsScanned;
  const avatar = inForce({
    roomKey: sql`r.room_key`,
    type: sql`'m.room.avatar'`,
    stateKey: sql`''`,
    at: sql`${NOW}`,
  });
  const left = new Map<unknown, MediaRef>(files.map((file) => [formatMxc(file), file]));
  const ofUsers = scan(db, { from: sql`profiles`, key: ["user_key"], rows }, (slice) =>
    sql`SELECT fields ->> '$.avatar_url' AS url FROM ${slice} WHERE url IS NOT NULL`.all<{
      url: unknown;
    }>(),
  );
  const ofRooms = scan(db, { from: sql`rooms`, key: ["room_key"], rows }, (slice) =>
    sql`SELECT substr(${jsonOf(sql`s.event_key`)} ->> '$.content.url', 1, 1000) AS url
      FROM ${slice} AS r CROSS JOIN room_state AS s ON ${avatar}`.all<{ url: unknown }>(),
  );
  for (const avatars of [ofUsers, ofRooms]) {
    for await (const found of avatars) for (const { url } of found) left.delete(url);
  }
  return [...left.values()];
}

/**
 * The FROM clause of unused files. Protected files are kept, and so are quarantined ones, as
 * evidence.
 */
function unusedFiles(media: Sql, { whose, usedBefore, largerThan = -1 }: UnusedFiles): Sql {
  return sql`${filesIn(media)}
    WHERE ${whose === "remote" ? sql`user_key IS NULL` : sql`user_key IS NOT NULL`}
      AND ${LAST_USE} < ${usedBefore} AND size > ${largerThan}
      AND NOT protected AND ${QUARANTINED_BY} IS NULL`;
}

const selectUnused = (media: Sql, criteria: UnusedFiles): Sql =>
  sql`SELECT origin, media_id AS mediaId, sha256 FROM ${unusedFiles(media, criteria)}`;

/**
 * Cached remote files that were last used before a time. An index finds them, so no scan is needed.
 */
export const listExpiredCopies = (usedBefore: number, limit: number): Query<MediaRef[]> =>
  sql`${selectUnused(sql`media`, { whose: "remote", usedBefore })} LIMIT ${limit}`.all();

export async function listUnusedFiles(
  db: Database,
  criteria: UnusedFiles,
  limit: number,
): Promise<MediaRef[]> {
  const candidates: MediaRef[] = [];
  const unused: MediaRef[] = [];
  async function sift(): Promise<void> {
    const files = candidates.splice(0);
    const chosen =
      criteria.keepAvatars && files.length > 0 ? await withoutAvatars(db, files) : files;
    unused.push(...chosen.slice(0, limit));
  }
  for await (const found of scan(db, MEDIA, (slice) =>
    selectUnused(slice, criteria).all<MediaRef>(),
  )) {
    candidates.push(...found);
    if (candidates.length >= (criteria.keepAvatars ? FILES_PER_AVATAR_SEARCH : limit)) await sift();
    if (unused.length >= limit) break;
  }
  await sift();
  return unused.slice(0, limit);
}

export const measureUnusedFiles = (
  db: Database,
  criteria: Omit<UnusedFiles, "keepAvatars">,
): Promise<Record<"files" | "bytes", number>> =>
  sumOver(
    db,
    MEDIA,
    (slice) =>
      sql`SELECT count(*) AS files, total(size) AS bytes FROM ${unusedFiles(slice, criteria)}`,
  );
