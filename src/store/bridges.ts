import type { Registration } from "../protocol/bridges/bridge.ts";
import { type Query, sql } from "./sql.ts";

export const listRegistrations = (): Query<Registration[]> =>
  sql`SELECT bridge_id AS id, as_token_hash AS asTokenHash, registration FROM bridges`
    .all<{ id: string; asTokenHash: string; registration: string }>()
    .map((rows) =>
      rows.map(({ registration, ...keys }) => ({
        ...(JSON.parse(registration) as Registration),
        ...keys,
      })),
    );
