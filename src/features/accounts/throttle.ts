import { RATES } from "../../platform/limits/requests.ts";
import { limitExceeded } from "../../protocol/errors.ts";
import type { Database } from "../../store/database.ts";
import { returnGuess, takeGuess } from "../../store/guesses.ts";
import type { Server } from "../server.ts";
import { digest } from "./secrets.ts";

/**
 * Runs a check of a secret, unless its subject has had too many wrong guesses. The guess is paid
 * for first and refunded if the result is truthy, so racing requests get no more than patient ones.
 */
export async function throttled<Result>(
  { db, settings }: Server,
  subject: string,
  check: () => Promise<Result> | Result,
): Promise<Result> {
  return settings.RATE_LIMITS === "off" ? check() : limitGuesses(db, subject, check);
}

/** The same, whatever the settings. */
export async function limitGuesses<Result>(
  db: Database,
  subject: string,
  check: () => Promise<Result> | Result,
): Promise<Result> {
  const subjectHash = digest(subject);
  const wait = await db.run(takeGuess(subjectHash, RATES.wrongGuess));
  if (wait > 0) throw limitExceeded(wait);
  const result = await check();
  if (result) await db.run(returnGuess(subjectHash, RATES.wrongGuess));
  return result;
}
