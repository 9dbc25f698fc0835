// The `sql` template tag, and queries that can be combined into one batch for D1.

import type { Database } from "./database.ts";

type Value = string | number | boolean | null | undefined;

/** Statements that run in one batch, and how to read their results. `Database` runs it. */
export class Query<Result> {
  readonly statements: readonly Sql[];
  readonly read: (results: readonly D1Result[], db: Database) => Result | Promise<Result>;

  constructor(statements: readonly Sql[], read: Query<Result>["read"]) {
    this.statements = statements;
    this.read = read;
  }

  map<Mapped>(convert: (result: Result) => Mapped): Query<Mapped> {
    return this.andThen(convert);
  }

  /**
   * Like `map`, for a result that may need more calls, as one that meets moved history does. They
   * come after the batch, and are no part of its transaction.
   */
  andThen<Next>(next: (result: Result, db: Database) => Next | Promise<Next>): Query<Next> {
    return new Query(this.statements, (results, db) => {
      const result = this.read(results, db);
      return result instanceof Promise ? result.then((found) => next(found, db)) : next(result, db);
    });
  }
}

/** A statement or a part of one, with its bound values. Only the `sql` tag should make one. */
export class Sql {
  readonly text: string;
  readonly values: readonly (string | number | null)[];

  constructor(text: string, values: Sql["values"]) {
    this.text = text;
    this.values = values;
  }

  all<Row>(): Query<Row[]> {
    return new Query([this], ([result]) => result?.results as Row[]);
  }

  first<Row>(): Query<Row | undefined> {
    return this.all<Row>().map((rows) => rows[0]);
  }

  /** Whether the statement returns a row. */
  exists(): Query<boolean> {
    return this.all().map((rows) => rows.length > 0);
  }

  /**
   * Zero unless a write changes something. Cascades add to it, as do the triggers of backups
   * and snapshots, so count rows with RETURNING.
   */
  changes(): Query<number> {
    return new Query([this], ([result]) => result?.meta.changes ?? 0);
  }
}

/** A statement that records wakes. `Database` refuses it unless it comes through `writeAndWake`. */
export class WakingSql extends Sql {
  readonly dueAt: number;

  constructor({ text, values }: Sql, dueAt: number) {
    super(text, values);
    this.dueAt = dueAt;
  }
}

/**
 * SQLite compiles a statement afresh on every run if a bare parameter is its LIMIT or is compared on
 * a table with a partial index. That took a third of a sync's time, so the planner is not shown one.
 * A condition that is to match a partial index must therefore be written as a literal.
 */
const PARAMETER = "ifnull(?, NULL)";

/** Binds every interpolated value, except that another `sql` fragment is spliced in. */
export function sql(strings: TemplateStringsArray, ...parts: readonly (Value | Sql)[]): Sql {
  let text = strings[0] ?? "";
  const values: (string | number | null)[] = [];
  let index = 0;
  for (const part of parts) {
    if (part instanceof Sql) values.push(...part.values);
    else values.push(typeof part === "boolean" ? Number(part) : (part ?? null));
    text += `${part instanceof Sql ? part.text : PARAMETER}${strings[++index]}`;
  }
  return new Sql(text, values);
}

/** A list as a table with a `value` column. It takes one of the 100 values that D1 will bind. */
export const each = (items: Iterable<unknown>): Sql =>
  sql`json_each(${JSON.stringify([...items])})`;

/** A UTF-16 unit takes at most three bytes, so this keeps a bound value under a megabyte. */
const CHUNK_LENGTH = 300_000;

/** A list of any size as tables like those of `each`, every one small enough to bind. */
function chunksOf(items: readonly unknown[]): Sql[] {
  const chunks: string[][] = [];
  let length = Infinity;
  for (const item of items) {
    const text = JSON.stringify(item);
    if (length + text.length > CHUNK_LENGTH) {
      chunks.push([]);
      length = 0;
    }
    chunks.at(-1)?.push(text);
    length += text.length + 1;
  }
  return chunks.map((chunk) => sql`json_each(${`[${chunk.join(",")}]`})`);
}

/** Writes a list of any size, with one statement for each chunk. */
export const inChunks = (items: readonly unknown[], write: (rows: Sql) => Sql): Query<unknown> =>
  items.length === 0 ? known([]) : together(chunksOf(items).map((rows) => write(rows).changes()));

/** Reads for a list of any size, with one statement for each chunk. */
export const readInChunks = <Row>(
  items: readonly unknown[],
  read: (rows: Sql) => Sql,
): Query<Row[]> =>
  together(chunksOf(items).map((rows) => read(rows).all<Row>())).map((parts) => parts.flat());

/** A query with a fixed result and no statement. It stands in for an optional part of a batch. */
export const known = <Result>(result: Result): Query<Result> => new Query([], () => result);

export type Queries = readonly Query<unknown>[] | [] | Record<string, Query<unknown>>;

export type Results<Parts extends Queries> = {
  -readonly [Key in keyof Parts]: Parts[Key] extends Query<infer Result> ? Result : never;
};

/** Joins a list or a record of queries, in order, into one whose result has the same shape. */
export function together<Parts extends Queries>(parts: Parts): Query<Results<Parts>> {
  const queries: Query<unknown>[] = Object.values(parts);
  return new Query(
    queries.flatMap((query) => query.statements),
    async (results, db) => {
      const answers: unknown[] = [];
      let next = 0;
      // In turn, so that a check which refuses the request spares the calls of the later parts.
      for (const query of queries) {
        const answer = query.read(results.slice(next, (next += query.statements.length)), db);
        answers.push(answer instanceof Promise ? await answer : answer);
      }
      const shaped = Array.isArray(parts)
        ? answers
        : Object.fromEntries(Object.keys(parts).map((key, index) => [key, answers[index]]));
      return shaped as Results<Parts>;
    },
  );
}

/**
 * Fails the whole batch unless the conditions hold. This is how a transaction checks that what was
 * read earlier is still true. Callers detect the failure with `violates(error, "stale")`.
 */
export function guard(...conditions: readonly [Sql, ...Sql[]]): Query<number> {
  const parts = conditions.map((condition) => sql`(${condition})`);
  return sql`INSERT INTO stale SELECT 1 WHERE NOT (${joined(parts, " AND ")})`.changes();
}

/** The rows of one SELECT or of the other. Unlike a WHERE, a LIMIT of 0 keeps SQLite from running it. */
export const either = (condition: Sql, ifSo: Sql, ifNot: Sql): Sql => sql`
  SELECT * FROM (SELECT * FROM (${ifSo}) LIMIT iif(${condition}, -1, 0))
  UNION ALL SELECT * FROM (SELECT * FROM (${ifNot}) LIMIT iif(${condition}, 0, -1))`;

/** The name of a table, a column or a trigger that is known only when the server runs. */
export const named = (name: string): Sql => new Sql(`"${name.replaceAll('"', '""')}"`, []);

export const joined = (
  parts: readonly Sql[],
  separator: ", " | " AND " | " + " | " UNION ALL " = ", ",
): Sql =>
  new Sql(
    parts.map(({ text }) => text).join(separator),
    parts.flatMap(({ values }) => values),
  );
