import type { Server } from "../../core/server/server.ts";
import {
  rankAccountData,
  type Ranking,
  rankKeyBackups,
} from "../../store/operations/largest-holders.ts";
import { listUsage, type Usage } from "../../store/server/allowances.ts";

const ROWS_PER_CALL = 10_000;
const LISTED_PER_KIND = 20;

/**
 * The holders who use the most of each kind of storage. The table has no index to sort by, so all
 * of it is read in pages.
 */
export async function listLargestUsage({ db }: Server): Promise<Map<Usage["kind"], Usage[]>> {
  let largest: Usage[] = [];
  for (let after: Parameters<typeof listUsage>[0] | undefined = { holder: "", kind: "" }; after;) {
    const page: Usage[] = await db.run(listUsage(after, ROWS_PER_CALL));
    const sorted = [...largest, ...page].toSorted((a, b) => b.bytes - a.bytes);
    largest = [...byKind(sorted).values()].flatMap((rows) => rows.slice(0, LISTED_PER_KIND));
    after = page[ROWS_PER_CALL - 1];
  }
  return byKind(largest);
}

/** From a user's key on, those who hold the most account data, and those with the largest key backups. */
export const listLargestHoldings = async (
  { db }: Server,
  fromUser: number,
): Promise<Record<"accountData" | "keyBackups", Ranking>> => ({
  accountData: await rankAccountData(db, fromUser, LISTED_PER_KIND),
  keyBackups: await rankKeyBackups(db, fromUser, LISTED_PER_KIND),
});

const byKind = (rows: readonly Usage[]): Map<Usage["kind"], Usage[]> =>
  Map.groupBy(rows, ({ kind }) => kind);
