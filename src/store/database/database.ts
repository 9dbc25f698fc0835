import { backOff } from "../../platform/back-off.ts";
import { BACKUP_LIMITS } from "../../platform/limits/backup.ts";
import { MatrixError, unavailable } from "../../protocol/errors.ts";
import { type Queries, type Query, type Results, together, WakingSql } from "./sql.ts";
import { STREAM_BEHIND } from "./stream.ts";

/** A failed call to D1. */
export class DatabaseError extends Error {
  /** SQLite refused the batch, so none of it happened. After any other failure it may yet land. */
  get isCertain(): boolean {
    return /SQLITE_(CONSTRAINT|ERROR|TOOBIG|MISMATCH|AUTH|FULL)|D1_TYPE_ERROR/.test(this.message);
  }

  get isFull(): boolean {
    return /SQLITE_FULL|maximum (DB size|account storage)/i.test(this.message);
  }

  get isMissingSchema(): boolean {
    return /no such (table|column)|has no column/.test(this.message);
  }

  /** D1 is short of capacity, and repeating the call at once would make that worse. */
  get isOverload(): boolean {
    return /overloaded|exceeded/i.test(this.message);
  }
}

/** Whether a batch broke a constraint, named as SQLite does: `stale`, or `users.user_id`. */
export const violates = (error: unknown, constraint: string): boolean =>
  error instanceof DatabaseError && error.message.includes(`constraint failed: ${constraint}`);

/** Whether D1 turned a call away because its queue is too long. Any other call would fare no better. */
export const isCongestion = (error: unknown): boolean =>
  error instanceof DatabaseError && error.message.includes("overloaded");

/** Thrown in place of a write when D1 is found to have been rolled back. */
export class RolledBack extends MatrixError {
  constructor() {
    super(unavailable("This server's database has been rolled back. Try again").refusal);
  }
}

/** A rollback to before an upgrade also takes away the tables and columns that it added. */
export const suggestsRollback = (error: unknown): boolean =>
  error instanceof RolledBack || (error instanceof DatabaseError && error.isMissingSchema);

/** The messages with which the triggers of a backup and of a restore abort a write. */
export const PAUSED = "paused for a backup";
export const RESTORING = "closed for a restore";

/** Each call is one round trip to D1 and one transaction. */
export class Database {
  readonly #d1: D1Database;
  readonly #bucket: R2Bucket | undefined;

  constructor(d1: D1Database, bucket?: R2Bucket) {
    this.#d1 = d1;
    this.#bucket = bucket;
  }

  /** Holds the segments of history that have moved out of this database. */
  get bucket(): R2Bucket {
    if (!this.#bucket) throw new Error("This database was opened without its segments");
    return this.#bucket;
  }

  async run<Result>(query: Query<Result>): Promise<Result> {
    if (query.statements.length === 0) return query.read([], this);
    if (query.statements.some((statement) => statement instanceof WakingSql))
      throw new Error("A write that wakes syncs must be run by writeAndWake");
    const statements = query.statements.map(({ text, values }) =>
      this.#d1.prepare(text).bind(...values),
    );
    return query.read(await this.#submit(statements), this);
  }

  /** A backup's pause is usually so short that a write can wait it out. */
  async #submit(statements: D1PreparedStatement[], retries = 0): Promise<D1Result[]> {
    try {
      return await this.#d1.batch(statements);
    } catch (cause) {
      const message = cause instanceof Error ? cause.message : String(cause);
      if (message.includes(RESTORING)) throw unavailable("This server is being restored");
      if (message.includes(`constraint failed: ${STREAM_BEHIND}`)) throw new RolledBack();
      if (!message.includes(PAUSED)) throw new DatabaseError(message, { cause });
    }
    if (retries === BACKUP_LIMITS.pauseRetries) {
      throw unavailable("Writes are paused for a backup. Try again", BACKUP_LIMITS.retryAfterMs);
    }
    await scheduler.wait(backOff({ ...BACKUP_LIMITS.pauseBackOff, retries }));
    return this.#submit(statements, retries + 1);
  }

  batch<Parts extends Queries>(parts: Parts): Promise<Results<Parts>> {
    return this.run(together(parts));
  }
}
