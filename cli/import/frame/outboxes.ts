// Gathers what each outbox will hold. Its first page replaces all its storage, so it has one writer.
import { SCHEMA as APPSERVICE_SCHEMA } from "../../../src/store/appservices/queue.ts";
import type { StoragePage } from "../../../src/store/database/object-storage.ts";
import { SCHEMA as SERVER_SCHEMA } from "../../../src/store/federation/server-queue.ts";
import type { Draft } from "./draft.ts";
import { addObjectPages, type ObjectItem } from "./object-pages.ts";

type Table = "pdus" | "edus" | "stale_device_lists" | "items";
type Row = StoragePage["rows"][string][number];

const CREATE = "CREATE TABLE IF NOT EXISTS work.queued (outbox, table_name, row)";

/** Adds a row to the end of a server's or an application service's queue. */
export function queueInOutbox(draft: Draft, outbox: string, table: Table, row: Row): void {
  draft.run(CREATE);
  draft.insert("queued", { outbox, table_name: table, row: JSON.stringify(row) });
}

export async function writeOutboxes(draft: Draft): Promise<void> {
  draft.run(CREATE);
  const queued = draft.iterate<ObjectItem & { table: Table }>(
    `SELECT outbox AS name, table_name AS "table", row AS json, rowid FROM queued
     ORDER BY outbox, rowid`,
  );
  await addObjectPages(draft, queued, {
    kind: "outbox",
    emptyPage({ table }, { isFirst }): StoragePage {
      const schema = [table === "items" ? APPSERVICE_SCHEMA : SERVER_SCHEMA];
      return isFirst ? { start: { schema, values: [], counters: [] }, rows: {} } : { rows: {} };
    },
    // With its rowid, a row that is loaded twice is stored once.
    add: ({ rows }, { table, json, rowid }) =>
      (rows[table] ??= []).push({ _rowid_: rowid, ...(JSON.parse(json) as Row) }),
  });
}
