import pg from "pg";
import { rewriteParameters, ROWS_PER_PAGE, Source, type Value } from "./source.ts";

const APPLICATION = "myelin import";

const { BOOL, INT8, NUMERIC, JSON: JSON_TEXT, JSONB, TIMESTAMPTZ } = pg.types.builtins;

const types = new pg.TypeOverrides();
types.setTypeParser(BOOL, (text) => Number(text === "t"));
types.setTypeParser(INT8, Number);
types.setTypeParser(NUMERIC, Number);
types.setTypeParser(JSON_TEXT, String);
types.setTypeParser(JSONB, String);
types.setTypeParser(TIMESTAMPTZ, (text) => Number(pg.types.getTypeParser(TIMESTAMPTZ)(text)));

const numbered = (sql: string): string =>
  rewriteParameters(sql, ({ place, isList, isNegated }) => {
    if (!isList) return `$${place}`;
    return isNegated ? `<> ALL($${place})` : `= ANY($${place})`;
  });

export class PostgresSource extends Source {
  readonly engine = "postgres";
  readonly label: string;
  readonly #client: pg.Client;
  #cursors = 0;

  constructor(connection: pg.ClientConfig) {
    super();
    const options = { connectionTimeoutMillis: 10_000, application_name: APPLICATION, types };
    this.#client = new pg.Client({ ...connection, ...options });
    // A lost connection also fails the next query, which is where it is reported.
    this.#client.on("error", () => {});
    const { database, host, port } = this.#client;
    this.label = `the Postgres database "${database}" at ${host}:${port}`;
  }

  async begin(): Promise<void> {
    await this.#client.connect();
    await this.#client.query(`BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
      SET LOCAL statement_timeout = 0;
      SET LOCAL idle_in_transaction_session_timeout = 0;
      SET LOCAL cursor_tuple_fraction = 1;
      SELECT 1`);
  }

  async all<Row>(sql: string, ...values: Value[]): Promise<Row[]> {
    return (await this.#client.query(numbered(sql), values)).rows as Row[];
  }

  async *pages<Row>(sql: string, ...values: Value[]): AsyncGenerator<Row[]> {
    const cursor = `cursor_${++this.#cursors}`;
    await this.all(`DECLARE ${cursor} NO SCROLL CURSOR FOR ${sql}`, ...values);
    for (let isFull = true; isFull;) {
      const page = await this.all<Row>(`FETCH ${ROWS_PER_PAGE} FROM ${cursor}`);
      isFull = page.length === ROWS_PER_PAGE;
      if (page.length > 0) yield page;
    }
    await this.all(`CLOSE ${cursor}`);
  }

  async has(table: string, column?: string): Promise<boolean> {
    const columns = await this.all<{ name: string }>(
      "SELECT attname AS name FROM pg_attribute WHERE attrelid = to_regclass(?) AND NOT attisdropped",
      table,
    );
    return columns.some(({ name }) => column === undefined || name === column);
  }

  /** Sequences stand outside transactions, and Synapse takes a number from one for nearly every change. */
  async fingerprint(): Promise<string> {
    const row = await this.first<{ total: string; hidden: number }>(
      `SELECT CAST(sum(abs(last_value)) AS TEXT) AS total, count(*) FILTER (
         WHERE NOT has_sequence_privilege(format('%I.%I', schemaname, sequencename), 'SELECT')) AS hidden
       FROM pg_sequences WHERE schemaname = ANY(current_schemas(false))`,
    );
    if (row?.hidden)
      throw new Error(
        `This user may not read the sequences in ${this.label}. Grant it SELECT on them`,
      );
    return `${this.label} ${row?.total}`;
  }

  /** Synapse connects as the owner of its tables, who may not be the user that is reading them. */
  async isInUse(): Promise<boolean> {
    await this.all("SELECT pg_stat_clear_snapshot()");
    const others = await this.count(
      `SELECT count(*) FROM pg_stat_activity
       WHERE datname = current_database() AND application_name != ?
         AND coalesce(backend_type, 'client backend') = 'client backend'
         AND (usename = current_user OR usename IN (
           SELECT tableowner FROM pg_tables WHERE schemaname = ANY(current_schemas(false))))`,
      APPLICATION,
    );
    return others > 0;
  }

  async close(): Promise<void> {
    await this.#client.end();
  }
}
