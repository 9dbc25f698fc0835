// Holds the converters to their counts, whether or not what they carry becomes a row of its own.
import { LIMITS } from "../../../src/platform/limits/requests.ts";
import { isJsonObject, type JsonObject, parseUntrustedJson } from "../../../src/protocol/json.ts";
import type { Count, Counter, Import } from "../frame/converter.ts";

const TALLIES = "CREATE TABLE IF NOT EXISTS work.tallies (subject PRIMARY KEY, total)";

/** Each of `source` and `draft` is what follows FROM. */
export const rowCount = (subject: string, source: string, draft: string): Count => ({
  subject,
  source: `SELECT count(*) FROM ${source}`,
  draft: `SELECT count(*) FROM ${draft}`,
});

/** Records that one of a subject has moved, or as many as `count`. */
export function tally({ draft }: Import, subject: string, count = 1): void {
  draft.run(TALLIES);
  const sql =
    "INSERT INTO tallies VALUES (?, ?) ON CONFLICT DO UPDATE SET total = total + excluded.total";
  draft.run(sql, subject, count);
}

export function totalOf({ draft }: Import, subject: string): number {
  draft.run(TALLIES);
  return draft.count("SELECT total FROM tallies WHERE subject = ?", subject);
}

/** For a subject that is tallied. A `source` that is text is what follows FROM. */
export const tallyCount = (subject: string, source: Counter): Count => ({
  subject,
  source: typeof source === "string" ? `SELECT count(*) FROM ${source}` : source,
  draft: (run) => totalOf(run, subject),
});

/** Synapse stores much that it has not checked. What `parse` throws on is reported and left out. */
export function readOrLeaveOut<Result>(
  { report }: Import,
  { subject, example }: { subject: string; example: string },
  parse: () => Result,
): Result | undefined {
  try {
    return parse();
  } catch {
    report.leaveOut(subject, "they are malformed, or larger than Myelin takes", example);
    return undefined;
  }
}

/** Reads JSON within the bounds that a request has. */
export function readObject(text: string): JsonObject {
  const value = parseUntrustedJson(text, LIMITS.jsonDepth);
  if (isJsonObject(value)) return value;
  throw new TypeError("Expected a JSON object");
}
