// Reads one snapshot of another program's database, with the same SQL on SQLite and on Postgres.

/** A list stands for the values of `IN (?)`. */
export type Value = string | number | readonly (string | number)[];

export const ROWS_PER_PAGE = 500;

/**
 * Both engines give the same cells: booleans are 0 or 1, integers are numbers, JSON is text and
 * times are milliseconds. The order of text differs between them.
 */
export abstract class Source {
  abstract readonly engine: "sqlite" | "postgres";
  /** Where the database is, for messages. It holds no password. */
  abstract readonly label: string;

  /** For a result that is known to be small. */
  abstract all<Row>(sql: string, ...values: Value[]): Promise<Row[]>;

  /** Reads through a cursor, since many of Synapse's tables have no unique key to page by. */
  abstract pages<Row>(sql: string, ...values: Value[]): AsyncGenerator<Row[]>;

  abstract has(table: string, column?: string): Promise<boolean>;

  /** Text that changes when the database is written to. It sees past the snapshot. */
  abstract fingerprint(): Promise<string>;

  /** Whether another program has the database open. */
  abstract isInUse(): Promise<boolean>;

  abstract close(): Promise<void>;

  async *rows<Row>(sql: string, ...values: Value[]): AsyncGenerator<Row> {
    for await (const page of this.pages<Row>(sql, ...values)) yield* page;
  }

  async first<Row>(sql: string, ...values: Value[]): Promise<Row | undefined> {
    return (await this.all<Row>(sql, ...values))[0];
  }

  /** The first cell of the first row, or 0 if there is none. */
  async count(sql: string, ...values: Value[]): Promise<number> {
    return Number(Object.values((await this.first<object>(sql, ...values)) ?? {})[0] ?? 0);
  }
}

/** Rewrites each `?` and `IN (?)` outside quoted text. `place` counts from 1. */
export function rewriteParameters(
  sql: string,
  spell: (parameter: { place: number; isList: boolean; isNegated: boolean }) => string,
): string {
  let place = 0;
  return sql.replaceAll(/'[^']*'|(?:\bNOT\s+)?\bIN \(\?\)|\?/g, (text) =>
    text.startsWith("'")
      ? text
      : spell({ place: ++place, isList: text !== "?", isNegated: text.startsWith("NOT") }),
  );
}
