// Finds the account or the device that one of Synapse's rows belongs to, or reports that there is none.
import type { Import } from "../frame/converter.ts";

/** A deactivated account is an owner too, unless it was erased. */
export function findOwner(
  { draft, report }: Import,
  subject: string,
  userId: string,
): number | undefined {
  const user = draft.get<{ user_key: number; erased_position: number | null }>(
    "SELECT user_key, erased_position FROM users WHERE user_id = ?",
    userId,
  );
  if (user?.erased_position === null) return user.user_key;
  report.leaveOut(subject, `their owners ${user ? "were erased" : "have no account"}`, userId);
  return undefined;
}

export const findActiveUser = ({ draft }: Import, userId: string): number | undefined =>
  draft.count("SELECT user_key FROM users WHERE user_id = ? AND deactivated_at IS NULL", userId) ||
  undefined;

export function findActiveOwner(run: Import, subject: string, userId: string): number | undefined {
  const userKey = findActiveUser(run, userId);
  if (!userKey) run.report.leaveOut(subject, "their owners have no active account", userId);
  return userKey;
}

export function findDevice(
  { draft, report }: Import,
  subject: string,
  { user_id, device_id }: { user_id: string; device_id: string | null },
): number | undefined {
  const deviceKey = device_id === null ? undefined : draft.deviceKey(user_id, device_id);
  if (!deviceKey) report.leaveOut(subject, "their devices are signed out", user_id);
  return deviceKey;
}
