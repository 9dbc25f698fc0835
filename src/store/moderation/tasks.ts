// The long work that admins have asked for, under the names of Synapse's scheduled tasks.
import { ADMIN_LIMITS } from "../../platform/limits/operations.ts";
import { type Query, sql } from "../database/sql.ts";

export interface Task {
  id: string;
  action: string;
  resourceId: string;
  finished: number;
  /** When it finished or, if that is not known, when it began. */
  changedAt: number | null;
}

/** The latest of each kind, the newest first. */
export const listTasks = (): Query<Task[]> =>
  sql`SELECT * FROM (
        SELECT purge_id AS id, 'shutdown_and_purge_room' AS action, room_id AS resourceId,
          finished_at IS NOT NULL AS finished, coalesce(finished_at, started_at) AS changedAt
        FROM room_purges ORDER BY rowid DESC LIMIT ${ADMIN_LIMITS.replyRows})
      UNION ALL SELECT * FROM (
        SELECT purge_id, 'purge_history', room_id, finished_at IS NOT NULL, coalesce(finished_at, started_at)
        FROM history_purges CROSS JOIN rooms USING (room_key)
        ORDER BY history_purges.rowid DESC LIMIT ${ADMIN_LIMITS.replyRows})
      UNION ALL SELECT * FROM (
        SELECT redaction_id, 'redact_all_events', request ->> 'userId', finished, started_at
        FROM user_redactions ORDER BY redaction_key DESC LIMIT ${ADMIN_LIMITS.replyRows})
      ORDER BY changedAt DESC`.all();
