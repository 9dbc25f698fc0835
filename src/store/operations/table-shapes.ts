// D1's tables as D1 itself describes them, so that a backup needs no list of its own.
import type { TableShape } from "../../platform/archive.ts";
import { SINGLE_USE_TABLES } from "../database/single-use.ts";
import { joined, named, type Query, Sql, sql, together } from "../database/sql.ts";

export interface Column {
  name: string;
  type: string;
}

export interface Table {
  name: string;
  /** Without generated columns, and with the rowid where no column stands for it. */
  columns: Column[];
  /** The table's unique keys. The first is the one that SQLite stores its rows by. */
  keys: [Column[], ...Column[][]];
  parents: string[];
}

/**
 * The tables that a backup leaves out, and does not pause: they belong to one deployment, or soon
 * expire. An archive must have exactly the other tables, so a released table cannot be added to
 * this list or taken off it.
 */
const LEFT_OUT = new Set([
  "d1_migrations",
  "deployment",
  "server",
  "snapshot",
  "snapshot_changes",
  "snapshot_pages",
  "snapshot_state",
  "restoration",
  "outboxes",
  "guesses",
  "sync_leases",
  "due_wakes",
  ...SINGLE_USE_TABLES,
]);

const TYPES = new Set(["INT", "INTEGER", "REAL", "TEXT", "BLOB"]);

interface Described {
  name: string;
  columns: string;
  indexes: string;
  parents: string;
  /** 1 if the table is WITHOUT ROWID. */
  clustered: number;
}

interface Index {
  origin: string;
  /** Null for an expression, or a column that is not compared as bytes. */
  columns: (string | null)[];
}

const OURS = sql`type = 'table' AND name NOT GLOB 'sqlite_*' AND name NOT GLOB '_cf_*'`;

const describe = (condition: Sql): Query<Described[]> =>
  sql`WITH own AS MATERIALIZED (SELECT name FROM sqlite_master WHERE ${OURS} AND ${condition})
      SELECT own.name,
        (SELECT json_group_array(json_object('name', c.name, 'type', upper(c.type), 'pk', c.pk))
         FROM pragma_table_info(own.name) AS c) AS columns,
        (SELECT json_group_array(json_object('origin', i.origin, 'columns', json((
           SELECT json_group_array(iif(x.coll = 'BINARY' OR i.origin = 'pk', x.name, NULL))
           FROM pragma_index_xinfo(i.name) AS x WHERE x.key))))
         FROM pragma_index_list(own.name) AS i WHERE i."unique") AS indexes,
        (SELECT json_group_array(f."table") FROM pragma_foreign_key_list(own.name) AS f) AS parents,
        (SELECT wr FROM pragma_table_list(own.name)) AS clustered
      FROM own ORDER BY own.name`.all();

function toTable(described: Described): Table {
  const declared = JSON.parse(described.columns) as (Column & { pk: number })[];
  const indexes = JSON.parse(described.indexes) as Index[];
  const columnsOf = ({ columns }: Index): Column[] =>
    columns.flatMap((name) => declared.find((column) => column.name === name) ?? []);
  const primary = indexes.find(({ origin }) => origin === "pk");
  const clustering = described.clustered ? primary : undefined;
  const others = indexes.filter(
    (index) => index !== clustering && columnsOf(index).length === index.columns.length,
  );
  const alias = primary ? undefined : declared.find(({ pk }) => pk > 0);
  const rowid = alias ?? { name: "rowid", type: "INTEGER" };
  return {
    name: described.name,
    columns: clustering || alias ? declared : [rowid, ...declared],
    keys: [clustering ? columnsOf(clustering) : [rowid], ...others.map(columnsOf)],
    parents: JSON.parse(described.parents) as string[],
  };
}

/** D1 always enforces foreign keys, so rows can be loaded in no other order. */
function parentsFirst(tables: readonly Table[]): Table[] {
  if (tables.length === 0) return [];
  const waiting = new Set(tables.map(({ name }) => name));
  const ready = tables.filter(({ parents }) => !parents.some((parent) => waiting.has(parent)));
  if (ready.length === 0) throw new Error(`Foreign keys form a loop among ${[...waiting].join()}`);
  return [...ready, ...parentsFirst(tables.filter((table) => !ready.includes(table)))];
}

const isArchived = ({ name }: Table): boolean => !LEFT_OUT.has(name);

export const listAllTables = (): Query<Table[]> =>
  describe(sql`TRUE`).map((rows) => parentsFirst(rows.map(toTable)));

/** The tables that an archive holds. */
export const listTables = (): Query<Table[]> =>
  listAllTables().map((tables) => tables.filter(isArchived));

export const findTable = (name: string): Query<Table | undefined> =>
  describe(sql`name = ${name}`).map((rows) => rows.map(toTable).find(isArchived));

export const shapeOf = ({ name, columns, keys }: Table): TableShape => ({
  name,
  columns: columns.map((column) => column.name),
  keys: keys.map((key) => key.map((column) => columns.indexOf(column))),
});

/** A column of a row, as a `Cell`. It binds nothing, so a trigger can hold it. */
export function toCell(row: Sql, { name, type }: Column): Sql {
  if (!TYPES.has(type)) throw new Error(`A backup cannot hold ${name}, a column of type ${type}`);
  const value = sql`${row}.${named(name)}`;
  if (type === "BLOB") return sql`iif(${value} IS NULL, NULL, hex(${value}))`;
  if (!type.startsWith("INT")) return value;
  return sql`iif(${value} BETWEEN -9007199254740991 AND 9007199254740991, ${value}, CAST(${value} AS TEXT))`;
}

/** The value that a `Cell` stands for. SQLite itself turns digits in an INTEGER column back. */
export const fromCell = (cell: Sql, { type }: Column): Sql =>
  type === "BLOB" ? sql`unhex(${cell})` : cell;

/** One item of a JSON array. */
export const itemOf = (array: Sql, index: number): Sql =>
  sql`${array} ->> ${new Sql(String(index), [])}`;

export const namesOf = (columns: readonly Column[]): Sql =>
  joined(columns.map(({ name }) => named(name)));

/** Text as SQL writes it, for a trigger. */
export const literal = (text: string): Sql => new Sql(`'${text.replaceAll("'", "''")}'`, []);

export const listTriggers = (prefix: string): Query<string[]> =>
  sql`SELECT name FROM sqlite_master WHERE type = 'trigger' AND name GLOB ${`${prefix}*`}`
    .all<{ name: string }>()
    .map((rows) => rows.map(({ name }) => name));

export const dropTriggers = (names: readonly string[]): Query<unknown> =>
  together(names.map((name) => sql`DROP TRIGGER IF EXISTS ${named(name)}`.changes()));

export const listAppliedMigrations = (): Query<string[]> =>
  sql`SELECT name FROM d1_migrations ORDER BY id`
    .all<{ name: string }>()
    .map((rows) => rows.map(({ name }) => name));
