import { randomToken } from "../platform/random.ts";
import { type Query, sql, together } from "./sql.ts";

/** Undefined removes a value. The server's version is renewed, so that every isolate reloads. */
export const writeSettings = (values: readonly [string, string | undefined][]): Query<unknown> =>
  together([
    ...values.map(([name, value]) =>
      value === undefined
        ? sql`DELETE FROM settings WHERE name = ${name}`.changes()
        : sql`INSERT INTO settings (name, value) VALUES (${name}, ${value})
              ON CONFLICT DO UPDATE SET value = excluded.value`.changes(),
    ),
    sql`UPDATE server SET version = ${randomToken(9)}`.changes(),
  ]);
