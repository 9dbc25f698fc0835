// The rooms and the files of one user, a page at a time, for an export of their data.
import type { Membership } from "../../protocol/events.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import type { FileLabel, Mxc } from "../../protocol/media.ts";
import type { Database } from "../database/database.ts";
import { sql } from "../database/sql.ts";
import { scan } from "../database/table-scans.ts";
import { QUARANTINED_BY } from "../media/quarantined-media.ts";

const ROWS_PER_PAGE = 2000;

interface OwnRoom {
  roomId: RoomId;
  membership: Membership;
  /** 1 if they have ever joined it, and have not forgotten it. */
  isReadable: number;
}

export const scanOwnRooms = (db: Database, userKey: number): AsyncGenerator<OwnRoom[]> =>
  scan(
    db,
    {
      from: sql`memberships`,
      where: sql`user_key = ${userKey}`,
      key: ["room_key"],
      rows: ROWS_PER_PAGE,
    },
    (slice) =>
      sql`SELECT room_id AS roomId, membership, joined_until > 0 AND NOT forgotten AS isReadable
          FROM ${slice} CROSS JOIN rooms USING (room_key)`.all<OwnRoom>(),
  );

export interface OwnFile extends Mxc, FileLabel {
  folder: string;
  size: number;
  createdAt: number;
  usedAt: number;
  isQuarantined: number;
}

/** The index is by last use, so a file that is downloaded meanwhile is met again, and left out. */
export async function* scanOwnFiles(db: Database, userKey: number): AsyncGenerator<OwnFile[]> {
  const lastUse = sql`coalesce(used_at, created_at)`;
  const met = new Set<string>();
  let after = { usedAt: Number.MIN_SAFE_INTEGER, origin: "", mediaId: "" };
  for (;;) {
    const page = await db.run(
      sql`SELECT origin, media_id AS mediaId, content_type AS contentType, file_name AS fileName,
            folder, size, created_at AS createdAt, ${lastUse} AS usedAt,
            ${QUARANTINED_BY} IS NOT NULL AS isQuarantined
          FROM media AS m INDEXED BY media_by_user CROSS JOIN media_content USING (sha256)
          WHERE user_key = ${userKey} AND ${lastUse} >= ${after.usedAt}
            AND (${lastUse}, origin, media_id) > (${after.usedAt}, ${after.origin}, ${after.mediaId})
          ORDER BY ${lastUse}, origin, media_id LIMIT ${ROWS_PER_PAGE}`.all<OwnFile>(),
    );
    yield page.filter(({ mediaId }) => !met.has(mediaId) && met.add(mediaId));
    const last = page[ROWS_PER_PAGE - 1];
    if (!last) return;
    after = last;
  }
}
