// Merges a configuration file by its keys. Git merges by lines, and gives up whenever Myelin changes
// a line next to one of the operator's, such as the ID of their database.
import { isDeepStrictEqual as isSame } from "node:util";

type Table = Record<string, unknown>;

/** Three versions of one thing. A value is undefined in a version that lacks it. */
export interface Versions<Value> {
  /** Myelin's, as the copy last took it. */
  base: Value;
  ours: Value;
  theirs: Value;
}

export const mapVersions = <From, To>(
  { base, ours, theirs }: Versions<From>,
  convert: (value: From) => To,
): Versions<To> => ({ base: convert(base), ours: convert(ours), theirs: convert(theirs) });

const isTable = (value: unknown): value is Table =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Date);

/** A list of bindings as a table by their names. Any other value stays as it is. */
function byBinding(value: unknown): unknown {
  if (!Array.isArray(value) || !value.every(isTable)) return value;
  const names = value.map((each) => each.binding ?? each.name);
  if (!names.every((name) => typeof name === "string")) return value;
  return Object.fromEntries(names.map((name, index) => [name, value[index]]));
}

/** Where both sides changed one key, the operator's value stays, and the key goes into `disputed`. */
export function mergeByKey(versions: Versions<unknown>, disputed: string[], path = ""): unknown {
  if (isSame(versions.ours, versions.base)) return versions.theirs;
  if (isSame(versions.theirs, versions.base) || isSame(versions.theirs, versions.ours))
    return versions.ours;
  const tables = mapVersions(versions, byBinding);
  const { ours, theirs } = tables;
  if (!isTable(ours) || !isTable(theirs)) {
    disputed.push(path);
    return versions.ours;
  }
  const entries = Object.keys({ ...theirs, ...ours })
    .map((key): [string, unknown] => {
      const values = mapVersions(tables, (table) => (isTable(table) ? table[key] : undefined));
      return [key, mergeByKey(values, disputed, path ? `${path}.${key}` : key)];
    })
    .filter(([, value]) => value !== undefined);
  return Array.isArray(versions.ours)
    ? entries.map(([, value]) => value)
    : Object.fromEntries(entries);
}
