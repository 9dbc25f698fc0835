import { type Entry, sizeOf } from "./ledger.ts";
import { enforce, enforceStatement, noteRowsRead, violate } from "./limits.ts";
import { asRunByD1, production } from "./production.ts";
import { roundTrip } from "./round-trip.ts";

type Row = Record<string, unknown>;

function account(entry: Entry, statements: Statement[], results: D1Result<Row>[]): void {
  noteRowsRead(
    statements.map(({ sql }, index) => ({ sql, rowsRead: results[index]!.meta.rows_read })),
  );
  entry.call.rowsWrittenByStatement = results.map(({ meta }) => meta.rows_written);
  let bytes = 0;
  for (const { meta, results: rows } of results) {
    meta.served_by_region ??= production.differences.d1Region;
    entry.add({ rowsRead: meta.rows_read, rowsWritten: meta.rows_written });
    for (const row of rows) {
      const size = sizeOf(row);
      enforce("bytes in a row", size);
      bytes += size;
    }
  }
  enforce("bytes in a D1 result", bytes);
}

async function query<T>(
  binding: string,
  method: string,
  statements: Statement[],
  run: (entry: Entry) => Promise<T>,
): Promise<T> {
  for (const { sql, parameters } of statements) enforceStatement(sql, parameters);
  const sql = statements.map((statement) => statement.sql).join(";\n");
  const bytes = sizeOf(statements.map((statement) => statement.parameters));
  return roundTrip({ kind: "d1", binding, method, sql }, bytes, run);
}

class Statement {
  readonly binding: string;
  readonly real: D1PreparedStatement;
  readonly sql: string;
  readonly parameters: unknown[];

  constructor(binding: string, real: D1PreparedStatement, sql: string, parameters: unknown[]) {
    this.binding = binding;
    this.real = real;
    this.sql = sql;
    this.parameters = parameters;
  }

  bind(...parameters: unknown[]): Statement {
    return new Statement(this.binding, this.real.bind(...parameters), this.sql, parameters);
  }

  all(): Promise<D1Result<Row>> {
    return this.#execute("all");
  }

  run(): Promise<D1Result<Row>> {
    return this.#execute("run");
  }

  // D1's own first() also fetches every row, but hides how many it read.
  async first(column?: string): Promise<unknown> {
    const [row] = (await this.#execute("first")).results;
    if (!row) return null;
    if (column === undefined) return row;
    if (!Object.hasOwn(row, column)) {
      throw new Error(`D1_COLUMN_NOTFOUND: Column not found (${column})`);
    }
    return row[column];
  }

  // raw() reports no row counts, so a read runs a second time to learn them.
  raw(options?: { columnNames?: false }): Promise<unknown[]> {
    return query(this.binding, "raw", [this], async (entry) => {
      const rows = await this.real.raw(options);
      const writes = /\b(insert|update|delete|replace)\b/i.test(this.sql);
      if (!writes) account(entry, [this], [await this.real.all()]);
      return rows;
    });
  }

  #execute(method: string): Promise<D1Result<Row>> {
    return query(this.binding, method, [this], async (entry) => {
      const result = await this.real.all();
      account(entry, [this], [result]);
      return result;
    });
  }
}

function meterQueries(binding: string, real: D1Database | D1DatabaseSession): object {
  return {
    prepare: (sql: string) => new Statement(binding, real.prepare(asRunByD1(sql)), sql, []),
    batch: (statements: Statement[]) =>
      query(binding, "batch", statements, async (entry) => {
        const results = await real.batch<Row>(statements.map((statement) => statement.real));
        account(entry, statements, results);
        return results;
      }),
  };
}

export function meterD1(binding: string, real: D1Database): object {
  return {
    ...meterQueries(binding, real),
    exec: async () => violate("D1's exec(), which splits SQL by line and is for maintenance only"),
    withSession(constraint?: string) {
      const session = real.withSession(constraint);
      return { ...meterQueries(binding, session), getBookmark: () => session.getBookmark() };
    },
  };
}
