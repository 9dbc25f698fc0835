// Classifies thrown errors, and turns them into responses for clients.

import { isTransientObjectFailure } from "../../platform/bindings.ts";
import { logFailure } from "../../platform/log.ts";
import {
  isTransient,
  MatrixError,
  matrixError,
  type Refusal,
  unavailable,
} from "../../protocol/errors.ts";
import { DatabaseError } from "../../store/database/database.ts";

const INSUFFICIENT_STORAGE = 507;

/** Whether a write failed because D1 has reached its size limit, here or in an object. */
export const isDatabaseFull = (error: unknown): boolean =>
  error instanceof MatrixError
    ? error.refusal.status === INSUFFICIENT_STORAGE
    : error instanceof DatabaseError && error.isFull;

/** Whether a retry would fail in the same way. An internal error is always worth a retry. */
export const isPermanent = (error: unknown): boolean =>
  error instanceof MatrixError && !isTransient(error.refusal);

/**
 * Whether a write certainly did not happen. After an internal error it may still have been
 * committed.
 */
export const hasSurelyFailed = (error: unknown): boolean =>
  error instanceof MatrixError && ![500, 503].includes(error.refusal.status);

/**
 * The error response for anything thrown. An internal error is logged, and the client gets no
 * details.
 */
export function refusalFor(error: unknown, during: string): Refusal {
  if (error instanceof MatrixError) return error.refusal;
  logFailure("request failed", error, { during });
  if (isDatabaseFull(error)) {
    const advice = "This server's database is full. Its admin must free some space";
    return matrixError(INSUFFICIENT_STORAGE, "M_UNKNOWN", advice).refusal;
  }
  if (error instanceof DatabaseError && error.isOverload)
    return unavailable("This server's database is overloaded. Try again shortly").refusal;
  const transient =
    error instanceof DatabaseError ? !error.isCertain : isTransientObjectFailure(error);
  return transient
    ? unavailable("Storage is unavailable for the moment. Try again").refusal
    : matrixError(500, "M_UNKNOWN", "Internal server error").refusal;
}
