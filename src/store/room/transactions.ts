import { MatrixError } from "../../protocol/errors.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { each, inChunks, known, type Query, sql } from "../database/sql.ts";
import { readLocated } from "../segments/read.ts";
import { SEGMENT_COLUMNS, segmentOfKey, type SegmentRow, toSegment } from "../segments/segments.ts";
import { keyOfRoom, type Slot, slot } from "./commit.ts";

/** https://spec.matrix.org/v1.19/client-server-api/#transaction-identifiers */
export interface Transaction {
  deviceKey: number;
  endpoint: string;
  txnId: string;
}

/** The constraint that a repeated transaction breaks. */
export const TRANSACTION_REPEATED = "transactions.device_key";

/** A transaction as a key for a Map. */
export const transactionId = ({ deviceKey, endpoint, txnId }: Transaction): string =>
  JSON.stringify([deviceKey, endpoint, txnId]);

export const insertTransactions = (
  roomId: RoomId,
  sent: readonly { transaction: Transaction; key: Slot }[],
): Query<unknown> =>
  inChunks(
    sent.map(({ transaction, key }) => ({ ...transaction, key })),
    (rows) => sql`
      INSERT INTO transactions (room_key, device_key, endpoint, txn_id, event_key)
      SELECT ${keyOfRoom(roomId)}, value ->> 'deviceKey', value ->> 'endpoint', value ->> 'txnId',
        ${slot(sql`value ->> 'key'`)}
      FROM ${rows}`,
  );

/** A transaction's event: its ID if it has a row in D1, or else the segment that it has moved to. */
type SentRow = Transaction & { eventKey: number } & (
    | { eventId: EventId }
    | ({ eventId: null } & SegmentRow)
  );

/** The ID of a transaction's event, or why its segment cannot be read. */
export type SentEvent = EventId | MatrixError;

async function readSentEvent(bucket: R2Bucket, row: SentRow): Promise<SentEvent | undefined> {
  if (row.eventId !== null) return row.eventId;
  try {
    const [found] = await readLocated(bucket, [{ wanted: row.eventKey, segment: toSegment(row) }]);
    return found?.event.event_id;
  } catch (error) {
    if (error instanceof MatrixError) return error;
    throw error;
  }
}

/** The events that these transactions have already made, by `transactionId`. */
export function findTransactions(
  roomId: RoomId,
  transactions: readonly Transaction[],
): Query<Map<string, SentEvent>> {
  if (transactions.length === 0) return known(new Map());
  return sql`
    SELECT device_key AS deviceKey, endpoint, txn_id AS txnId, t.event_key AS eventKey,
      event_id AS eventId, ${SEGMENT_COLUMNS}
    FROM ${each(transactions)}
    CROSS JOIN transactions AS t ON device_key = value ->> 'deviceKey'
      AND t.room_key = ${keyOfRoom(roomId)}
      AND endpoint = value ->> 'endpoint' AND txn_id = value ->> 'txnId'
    LEFT JOIN events USING (event_key)
    LEFT JOIN segments AS s ON s.segment_key = ${segmentOfKey(sql`t.event_key`, sql`t.room_key`)}
    WHERE event_id IS NOT NULL OR s.folder IS NOT NULL`
    .all<SentRow>()
    .andThen(async (rows, db) => {
      const sent = new Map<string, SentEvent>();
      for (const row of rows) {
        const event = await readSentEvent(db.bucket, row);
        if (event) sent.set(transactionId(row), event);
      }
      return sent;
    });
}
