// These tables are in a UserSyncObject's own SQLite, and not in D1.
import { EPHEMERAL_LIMITS } from "../../platform/limits/sync.ts";

export const TO_DEVICE_MESSAGES_PER_DEVICE = 10_000;
export const TO_DEVICE_BYTES_PER_DEVICE = 20_000_000;
const TO_DEVICE_BYTES_PER_SYNC = 1_000_000;
/** A recipient deduplicates transactions for this long, and remembers only this many. */
const TO_DEVICE_TRANSACTION_MS = 86_400_000;
const TO_DEVICE_TRANSACTIONS_PER_USER = 10_000;

const SCHEMA = `
  CREATE TABLE IF NOT EXISTS to_device_queues (
    device_key INTEGER PRIMARY KEY,
    position INTEGER NOT NULL,
    messages INTEGER NOT NULL,
    bytes INTEGER NOT NULL
  ) STRICT;
  CREATE TABLE IF NOT EXISTS to_device_messages (
    device_key INTEGER NOT NULL,
    position INTEGER NOT NULL,
    sender TEXT NOT NULL,
    bytes INTEGER NOT NULL,
    event TEXT NOT NULL,
    PRIMARY KEY (device_key, position)
  ) STRICT, WITHOUT ROWID;
  CREATE TABLE IF NOT EXISTS to_device_transactions (
    arrival INTEGER PRIMARY KEY,
    transaction_hash TEXT NOT NULL UNIQUE,
    arrived_at INTEGER NOT NULL
  ) STRICT`;

/**
 * The to-device messages that some transactions have for one user. Events are JSON text, which
 * keeps numbers exact.
 */
export interface Delivery {
  messages: { sender: string; transactionHash: string; deviceKeys: number[]; event: string }[];
}

export interface ToDevicePage {
  /** Each event as JSON text, for `parseJsonObject`. Exact numbers survive RPC in no other form. */
  events: string[];
  /** The position of the last event, or where the page began if it has none. */
  position: number;
}

export type QueuedMessage = { deviceKey: number; position: number; sender: string; event: string };

type Queue = { position: number; messages: number; bytes: number };

const isOverfull = ({ messages, bytes }: Queue): boolean =>
  messages > TO_DEVICE_MESSAGES_PER_DEVICE || bytes > TO_DEVICE_BYTES_PER_DEVICE;

/** One user's to-device messages: a queue for each device, whose positions only grow. */
export class ToDeviceQueues {
  readonly #storage: DurableObjectStorage;
  readonly #sql: SqlStorage;

  constructor(storage: DurableObjectStorage) {
    this.#storage = storage;
    this.#sql = storage.sql;
    this.#sql.exec(SCHEMA);
  }

  /** Queues a delivery's messages, except those of transactions that have been seen before. */
  add({ messages }: Delivery): void {
    this.#storage.transactionSync(() => {
      for (const [hash, own] of Map.groupBy(messages, (each) => each.transactionHash)) {
        if (!this.#recordTransaction(hash)) continue;
        for (const { sender, deviceKeys, event } of own) {
          for (const deviceKey of deviceKeys) this.#append(deviceKey, { sender, event });
        }
      }
    });
  }

  read(deviceKey: number, { after, limit }: { after: number; limit: number }): ToDevicePage {
    const page: ToDevicePage = { events: [], position: after };
    const rows = this.#sql.exec<{ position: number; bytes: number; event: string }>(
      `SELECT position, bytes, event FROM to_device_messages
       WHERE device_key = ? AND position > ? ORDER BY position LIMIT +?`,
      deviceKey,
      after,
      Math.min(limit, EPHEMERAL_LIMITS.toDeviceMessagesPerSync),
    );
    let size = 0;
    for (const { position, bytes, event } of rows) {
      size += bytes;
      if (size > TO_DEVICE_BYTES_PER_SYNC && page.events.length > 0) break;
      page.events.push(event);
      page.position = position;
    }
    return page;
  }

  /**
   * Checks the position in a client's token, and gives 0 for one that was never handed out. Says
   * too whether acknowledging it might delete anything.
   */
  check(deviceKey: number, position: number): { position: number; mayDelete: boolean } {
    const [queue] = this.#sql
      .exec<Queue>("SELECT * FROM to_device_queues WHERE device_key = ?", deviceKey)
      .toArray();
    if (!queue || position > queue.position) return { position: 0, mayDelete: false };
    return { position, mayDelete: position > 0 && queue.messages > 0 };
  }

  /** Deletes the messages up to a position that `check` has passed. */
  acknowledge(deviceKey: number, position: number): void {
    const deleted = this.#sql.exec<{ bytes: number }>(
      "DELETE FROM to_device_messages WHERE device_key = ? AND position <= ? RETURNING bytes",
      deviceKey,
      position,
    );
    const rows = deleted.toArray();
    if (rows.length > 0) this.#deduct(deviceKey, rows);
  }

  forget(deviceKey: number): void {
    this.#sql.exec("DELETE FROM to_device_messages WHERE device_key = ?", deviceKey);
    this.#sql.exec("DELETE FROM to_device_queues WHERE device_key = ?", deviceKey);
  }

  /** For a backup: the messages of all devices from a place on, up to about a number of bytes. */
  list(
    after: Pick<QueuedMessage, "deviceKey" | "position">,
    bytes: number,
  ): { messages: QueuedMessage[]; more: boolean } {
    const messages: QueuedMessage[] = [];
    const rows = this.#sql.exec<QueuedMessage>(
      `SELECT device_key AS deviceKey, position, sender, event FROM to_device_messages
       WHERE (device_key, position) > (?, ?) ORDER BY device_key, position`,
      after.deviceKey,
      after.position,
    );
    for (const message of rows) {
      if (bytes <= 0) return { messages, more: true };
      messages.push(message);
      bytes -= Buffer.byteLength(message.event);
    }
    return { messages, more: false };
  }

  /** Puts back what `list` gave, in order. A repeat changes nothing. */
  restore(messages: readonly QueuedMessage[]): void {
    this.#storage.transactionSync(() => {
      for (const { deviceKey, position, sender, event } of messages) {
        const added = this.#sql.exec(
          `INSERT INTO to_device_queues VALUES (?, ?, 1, ?) ON CONFLICT DO UPDATE
           SET position = excluded.position, messages = messages + 1, bytes = bytes + excluded.bytes
           WHERE position < excluded.position RETURNING 1`,
          deviceKey,
          position,
          Buffer.byteLength(event),
        );
        if (added.toArray().length > 0) this.#insert({ deviceKey, position, sender, event });
      }
    });
  }

  #insert({ deviceKey, position, sender, event }: QueuedMessage): void {
    this.#sql.exec(
      "INSERT INTO to_device_messages VALUES (?, ?, ?, ?, ?)",
      deviceKey,
      position,
      sender,
      Buffer.byteLength(event),
      event,
    );
  }

  /** Records a transaction, and returns whether it is new. */
  #recordTransaction(hash: string): boolean {
    const [recorded] = this.#sql
      .exec<{ arrival: number }>(
        `REPLACE INTO to_device_transactions (transaction_hash, arrived_at)
         SELECT ?1, ?2 WHERE NOT EXISTS (
           SELECT 1 FROM to_device_transactions WHERE transaction_hash = ?1 AND arrived_at > ?3)
         RETURNING arrival`,
        hash,
        Date.now(),
        Date.now() - TO_DEVICE_TRANSACTION_MS,
      )
      .toArray();
    if (!recorded) return false;
    this.#sql.exec(
      "DELETE FROM to_device_transactions WHERE arrival <= ?",
      recorded.arrival - TO_DEVICE_TRANSACTIONS_PER_USER,
    );
    return true;
  }

  #append(deviceKey: number, { sender, event }: { sender: string; event: string }): void {
    const bytes = Buffer.byteLength(event);
    let queue = this.#sql
      .exec<Queue>(
        `INSERT INTO to_device_queues VALUES (?, 1, 1, ?) ON CONFLICT DO UPDATE
         SET position = position + 1, messages = messages + 1, bytes = bytes + excluded.bytes
         RETURNING *`,
        deviceKey,
        bytes,
      )
      .one();
    this.#insert({ deviceKey, position: queue.position, sender, event });
    while (isOverfull(queue)) queue = this.#makeRoom(deviceKey, queue);
  }

  /**
   * Drops the oldest tenth of the messages from the sender with the largest share. Refusing would
   * let one abandoned device block its room's senders, and dropping the oldest of all would let a
   * flood push out other people's room keys. A server can make up senders, so servers are weighed
   * first, and the heaviest loses at least a hundredth, or each new message would cost a scan.
   */
  #makeRoom(deviceKey: number, { messages }: Queue): Queue {
    const deleted = this.#sql.exec<{ bytes: number }>(
      `WITH queued AS (
         SELECT position, sender, substr(sender, instr(sender, ':')) AS server,
           iif(?2, 1, bytes) AS weight
         FROM to_device_messages WHERE device_key = ?1),
       theirs AS (
         SELECT position, count(*) OVER () AS of_server, count(*) OVER own AS of_sender,
           sum(weight) OVER own AS share
         FROM queued
         WHERE server = (SELECT server FROM queued GROUP BY server ORDER BY sum(weight) DESC LIMIT 1)
         WINDOW own AS (PARTITION BY sender))
       DELETE FROM to_device_messages WHERE device_key = ?1 AND position IN (
         SELECT position FROM theirs ORDER BY share DESC, position LIMIT (
           SELECT max((of_sender + 9) / 10, of_server / 100) FROM theirs ORDER BY share DESC LIMIT 1))
       RETURNING bytes`,
      deviceKey,
      Number(messages > TO_DEVICE_MESSAGES_PER_DEVICE),
    );
    return this.#deduct(deviceKey, deleted.toArray());
  }

  #deduct(deviceKey: number, deleted: readonly { bytes: number }[]): Queue {
    return this.#sql
      .exec<Queue>(
        `UPDATE to_device_queues SET messages = messages - ?, bytes = bytes - ?
         WHERE device_key = ? RETURNING *`,
        deleted.length,
        deleted.reduce((total, { bytes }) => total + bytes, 0),
        deviceKey,
      )
      .one();
  }
}
