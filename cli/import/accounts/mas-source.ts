// Reads the database of matrix-authentication-service, which is always on Postgres.
import type { Count, Import } from "../frame/converter.ts";
import type { Source } from "../frame/source.ts";
import { tally, tallyCount, totalOf } from "./counting.ts";

/** What to read for one subject. Its rows have a `username` if they belong to a user. */
export interface MasRows {
  subject: string;
  sql: string;
}

/** The counts are compared after that database has been closed, so its own are kept as tallies. */
const sourceTally = (subject: string): string => `${subject} in the source`;

export const masCount = ({ subject }: MasRows): Count =>
  tallyCount(subject, (run) => totalOf(run, sourceTally(subject)));

export async function* readMas<Row>(
  run: Import,
  source: Source,
  { subject, sql }: MasRows,
): AsyncGenerator<Row & { userId: string }> {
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
