// Helpers for tests of history that has moved to R2.
import { vi } from "vitest";
import type { Server } from "./server.ts";

/** The variables of a server that `moveEverything` works on. Each room keeps one latest event. */
export const TINY_TARGET = { DATABASE_TARGET_MB: "1" };

/** Keeps the database above a target of 1 MB, with a row that nothing reads and backups leave out. */
export const addBallast = (server: Server): Promise<unknown> =>
  server.query(
    `INSERT OR IGNORE INTO auth_sessions (session_id, user_key, operation, remembered, expires_at)
     VALUES ('ballast', 0, '', hex(zeroblob(500000)), 1e15)`,
  );

/** Runs upkeep until all that can move has moved, and no segment holds a stale copy. */
export async function moveEverything(server: Server): Promise<void> {
  await addBallast(server);
  await server.query("UPDATE history_mover SET exhausted = 0");
  await vi.waitFor(
    async () => {
      await server.runScheduled();
      const [{ done }] = await server.query(
        "SELECT exhausted AND NOT EXISTS (SELECT 1 FROM recalled_events) AS done FROM history_mover",
      );
      if (!done) throw new Error("History is still moving. Is DATABASE_TARGET_MB 1?");
    },
    { timeout: 25_000, interval: 10 },
  );
}

/** Those of these events whose JSON is not in D1. */
export async function movedAmong(server: Server, ids: readonly string[]): Promise<string[]> {
  const rows = await server.query(
    `SELECT value FROM json_each(?) WHERE NOT EXISTS (
       SELECT 1 FROM events CROSS JOIN event_json USING (event_key) WHERE event_id = value)`,
    JSON.stringify(ids),
  );
  return rows.map(({ value }) => value);
}
