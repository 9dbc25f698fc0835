import { type Queries, type Query, type Results, together } from "./sql.ts";

/** A failed call to D1. */
export class DatabaseError extends Error {
  /** SQLite refused the batch, so none of it happened. After any other failure it may yet land. */
  get isCertain(): boolean {
    return /SQLITE_(CONSTRAINT|ERROR|TOOBIG|MISMATCH|AUTH|FULL)|D1_TYPE_ERROR/.test(this.message);
  }

  /** D1 is short of capacity, and repeating the call at once would make that worse. */
  get isOverload(): boolean {
    return /overloaded|exceeded/i.test(this.message);
  }
}

/** Whether a batch broke a constraint, named as SQLite does: `stale`, or `users.user_id`. */
export const violates = (error: unknown, constraint: string): boolean =>
  error instanceof DatabaseError && error.message.includes(`constraint failed: ${constraint}`);

/** Each call is one round trip to D1 and one transaction. */
export class Database {
  readonly #d1: D1Database;

  constructor(d1: D1Database) {
    this.#d1 = d1;
  }

  async run<Result>(query: Query<Result>): Promise<Result> {
    if (query.statements.length === 0) return query.read([]);
    const statements = query.statements.map(({ text, values }) =>
      this.#d1.prepare(text).bind(...values),
    );
    const results = await this.#d1.batch(statements).catch((cause: unknown) => {
      throw new DatabaseError(cause instanceof Error ? cause.message : String(cause), { cause });
    });
    return query.read(results);
  }

  batch<Parts extends Queries>(parts: Parts): Promise<Results<Parts>> {
    return this.run(together(parts));
  }
}
