import { KEY_BACKUP_LIMITS } from "../../../src/platform/limits/e2ee.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { rowCount } from "./counting.ts";
import { findActiveOwner } from "./owners.ts";

const [BACKUPS, KEYS] = ["key backups", "backed-up keys"];

interface VersionRow {
  user_id: string;
  version: number;
  algorithm: string;
  auth_data: string;
  deleted: number;
  etag: number | null;
}

/** A deleted version keeps its row, so that its number is not used again. */
async function addVersions(run: Import): Promise<void> {
  for await (const row of run.source.rows<VersionRow>("SELECT * FROM e2e_room_keys_versions")) {
    const userKey = findActiveOwner(run, BACKUPS, row.user_id);
    if (!userKey) continue;
    run.draft.insert("key_backups", {
      user_key: userKey,
      version: row.version,
      algorithm: row.algorithm,
      auth_data: row.deleted ? "{}" : row.auth_data,
      deleted: row.deleted,
      etag: row.etag ?? 0,
    });
  }
}

interface KeyRow {
  user_id: string;
  version: number;
  room_id: string;
  session_id: string;
  first_message_index: number | null;
  forwarded_count: number | null;
  is_verified: number | null;
  session_data: string;
}

function addKey({ draft, report }: Import, row: KeyRow): void {
  const { user_id, room_id, session_id, session_data } = row;
  const backupKey = draft.count(
    `SELECT backup_key FROM users JOIN key_backups USING (user_key)
     WHERE user_id = ? AND version = ? AND NOT deleted`,
    user_id,
    row.version,
  );
  if (!backupKey) return report.leaveOut(KEYS, "their backups or accounts were deleted", user_id);
  const bytes = Buffer.byteLength(room_id + session_id + session_data);
  const most = KEY_BACKUP_LIMITS.sessionBytes;
  if (bytes > most) return report.leaveOut(KEYS, `they are over ${most} bytes`, user_id);
  draft.insert("backup_sessions", {
    backup_key: backupKey,
    room_id,
    session_id,
    is_verified: Boolean(row.is_verified),
    first_message_index: Math.trunc(Number(row.first_message_index)) || 0,
    forwarded_count: Math.trunc(Number(row.forwarded_count)) || 0,
    bytes,
    session_data,
  });
}

function addTotals({ draft, report }: Import): void {
  draft.run(`UPDATE key_backups SET (count, bytes) = (
    SELECT count(*), coalesce(sum(bytes), 0) FROM backup_sessions
    WHERE backup_key = key_backups.backup_key)`);
  const overQuota = draft.iterate<{ user_id: string }>(
    `SELECT user_id FROM key_backups JOIN users USING (user_key)
     GROUP BY user_key HAVING sum(count) > ? OR sum(bytes) > ?`,
    KEY_BACKUP_LIMITS.sessionsPerUser,
    KEY_BACKUP_LIMITS.bytesPerUser,
  );
  for (const { user_id } of overQuota)
    report.note(
      `The key backups of ${user_id} move whole, but are over the quota and take no new keys.`,
    );
}

export const keyBackups: Converter = {
  name: "Key backups",
  async convert(run) {
    await addVersions(run);
    const total = await run.source.count("SELECT count(*) FROM e2e_room_keys");
    let done = 0;
    for await (const page of run.source.pages<KeyRow>("SELECT * FROM e2e_room_keys")) {
      for (const row of page) addKey(run, row);
      run.progress((done += page.length), total);
    }
    addTotals(run);
  },
  counts: [
    rowCount(BACKUPS, "e2e_room_keys_versions", "key_backups"),
    {
      subject: KEYS,
      source: "SELECT count(*) FROM e2e_room_keys",
      draft:
        "SELECT (SELECT count(*) FROM backup_sessions) + (SELECT total(live_count) FROM key_segments)",
    },
  ],
};
