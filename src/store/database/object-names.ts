// The names of Durable Objects, which the platform cannot list.
import { inChunks, type Query, sql } from "./sql.ts";

const SOURCES = {
  room: [sql`rooms`, sql`room_id`],
  user: [sql`users`, sql`user_id`],
  outbox: [sql`outboxes`, sql`name`],
  job: [sql`jobs`, sql`name`],
} as const;

export function listNames(
  kind: keyof typeof SOURCES,
  after: string,
  limit: number,
): Query<string[]> {
  const [table, name] = SOURCES[kind];
  return sql`SELECT ${name} AS name FROM ${table} WHERE ${name} > ${after} ORDER BY 1 LIMIT ${limit}`
    .all<{ name: string }>()
    .map((rows) => rows.map((row) => row.name));
}

export const countObjects = (): Query<number> =>
  sql`SELECT (SELECT count(*) FROM rooms) + (SELECT count(*) FROM users)
        + (SELECT count(*) FROM outboxes) AS count`
    .first<{ count: number }>()
    .map((row) => row?.count ?? 0);

export const insertOutboxNames = (names: readonly string[]): Query<unknown> =>
  inChunks(names, (rows) => sql`INSERT OR IGNORE INTO outboxes (name) SELECT value FROM ${rows}`);

export const insertJobName = (name: string): Query<unknown> =>
  sql`INSERT OR IGNORE INTO jobs (name, listed_at) VALUES (${name}, ${Date.now()})`.changes();

export const listJobsFromBefore = (time: number, limit: number): Query<string[]> =>
  sql`SELECT name FROM jobs WHERE listed_at < ${time} LIMIT ${limit}`
    .all<{ name: string }>()
    .map((rows) => rows.map((row) => row.name));

export const deleteJobName = (name: string): Query<unknown> =>
  sql`DELETE FROM jobs WHERE name = ${name}`.changes();
