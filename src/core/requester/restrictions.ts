import { randomToken } from "../../platform/random.ts";
import { type MatrixError, matrixError } from "../../protocol/errors.ts";
import type { EventId, UserId } from "../../protocol/identifiers.ts";
import { findUser } from "../../store/users/users.ts";
import type { Server } from "../server/server.ts";

export const userLocked = (): MatrixError =>
  matrixError(401, "M_USER_LOCKED", "This account has been locked", { soft_logout: true });

export const notForGuests = (): MatrixError =>
  matrixError(403, "M_GUEST_ACCESS_FORBIDDEN", "Guests cannot do this");

/** What a user under a shadow ban is told of an event that was never sent. */
export const pretendEventId = (): EventId => `$${randomToken(32)}` as EventId;

/**
 * Checks for a lock at sign-in. A sign-in that races with the lock gains nothing, since every
 * request checks again.
 */
export const isLocked = async ({ db }: Server, userId: UserId): Promise<boolean> =>
  (await db.run(findUser(userId)))?.locked === true;
