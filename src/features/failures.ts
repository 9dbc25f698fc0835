import { isPassingObjectFailure } from "../platform/bindings.ts";
import { logFailure } from "../platform/log.ts";
import { MatrixError, matrixError, type Refusal, unavailable } from "../protocol/errors.ts";
import { DatabaseError } from "../store/database.ts";

/** What to tell a client about something thrown. A fault is logged, and its details stay here. */
export function refusalFor(error: unknown, during: string): Refusal {
  if (error instanceof MatrixError) return error.refusal;
  logFailure("request failed", error, { during });
  const passing = error instanceof DatabaseError ? !error.isCertain : isPassingObjectFailure(error);
  return passing
    ? unavailable("Storage is unavailable for the moment. Try again").refusal
    : matrixError(500, "M_UNKNOWN", "Internal server error").refusal;
}
