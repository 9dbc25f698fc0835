// Reads the database of matrix-authentication-service, which is always on Postgres.
import type { Count, Import } from "../frame/converter.ts";
import type { Source } from "../frame/source.ts";
import { tally, tallyCount, totalOf } from "./counting.ts";

/** What to read for one subject. Its rows have a `username` if they belong to a user. */
export interface MasRows {
  subject: string;
  sql: string;
  /** A table that it reads, and that older releases lack. */
  newTable?: string;
}

export async function presentIn(source: Source, subjects: MasRows[]): Promise<MasRows[]> {
  const present: MasRows[] = [];
  for (const rows of subjects)
    if (!rows.newTable || (await source.has(rows.newTable))) present.push(rows);
  return present;
}

/** Sums a hash of each row that an import reads. That database has no sequences to go by. */
export async function hashRows(source: Source, subjects: MasRows[]): Promise<unknown> {
  const sums = (await presentIn(source, subjects)).map(
    ({ sql }) => `(SELECT sum(hashtextextended(CAST(one AS TEXT), 0)) FROM (${sql}) AS one)`,
  );
  return source.first(`SELECT concat(${sums.join(", ' ', ")}) AS sums`);
}

/** The counts are compared after that database has been closed, so its own are kept as tallies. */
const sourceTally = (subject: string): string => `${subject} in the source`;

export const masCount = ({ subject }: MasRows): Count =>
  tallyCount(subject, (run) => totalOf(run, sourceTally(subject)));

export async function* readMas<Row>(
  run: Import,
  source: Source,
  { subject, sql, newTable }: MasRows,
): AsyncGenerator<Row & { userId: string }> {
  if (newTable && !(await source.has(newTable))) return;
  tally(run, sourceTally(subject), await source.count(`SELECT count(*) FROM (${sql}) AS selected`));
  for await (const row of source.rows<Row & { username?: string }>(sql))
    yield { ...row, userId: `@${row.username}:${run.config.serverName}` };
}

const ULID_DIGITS = "0123456789ABCDEFGHJKMNPQRSTVWXYZ";
const ULID_LENGTH = 26;

/** The database has a UUID where the configuration and the clients have the same number as a ULID. */
export const ulidOf = (uuid: string): string =>
  BigInt(`0x${uuid.replaceAll("-", "")}`)
    .toString(32)
    .padStart(ULID_LENGTH, "0")
    .replaceAll(/./g, (digit) => ULID_DIGITS.charAt(parseInt(digit, 32)));
