// Gathers what each outbox will hold. Its first page replaces all its storage, so it has one writer.
import { BACKUP_LIMITS } from "../../../src/platform/limits/backup.ts";
import { SCHEMA as APPSERVICE_SCHEMA } from "../../../src/store/appservices/queue.ts";
import type { StoragePage } from "../../../src/store/database/object-storage.ts";
import { SCHEMA as SERVER_SCHEMA } from "../../../src/store/federation/server-queue.ts";
import type { Draft } from "./draft.ts";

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
  const queued = draft.iterate<{ outbox: string; table: Table; row: string; rowid: number }>(
    `SELECT outbox, table_name AS "table", row, rowid FROM queued ORDER BY outbox, rowid`,
  );
  let page:
    | { kind: "outbox"; name: string; from?: [number, number]; data: StoragePage }
    | undefined;
  let bytes = 0;
  for (const { outbox: name, table, row, rowid } of queued) {
    if (page?.name !== name || bytes > BACKUP_LIMITS.objectPageBytes) {
      if (page) await draft.addObject(page);
      const schema = [table === "items" ? APPSERVICE_SCHEMA : SERVER_SCHEMA];
      page =
        page?.name === name
          ? { kind: "outbox", name, from: [0, rowid], data: { rows: {} } }
          : {
              kind: "outbox",
              name,
              data: { start: { schema, values: [], counters: [] }, rows: {} },
            };
      bytes = 0;
    }
    // With its rowid, a row that is loaded twice is stored once.
    (page.data.rows[table] ??= []).push({ _rowid_: rowid, ...(JSON.parse(row) as Row) });
    bytes += row.length;
  }
  if (page) await draft.addObject(page);
}
