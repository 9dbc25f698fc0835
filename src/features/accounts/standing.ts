import { type MatrixError, matrixError } from "../../protocol/errors.ts";

export const userLocked = (): MatrixError =>
  matrixError(401, "M_USER_LOCKED", "This account has been locked", { soft_logout: true });

export const userSuspended = (): MatrixError =>
  matrixError(403, "M_USER_SUSPENDED", "You cannot do this while your account is suspended");

export const notForGuests = (): MatrixError =>
  matrixError(403, "M_GUEST_ACCESS_FORBIDDEN", "Guests cannot do this");
