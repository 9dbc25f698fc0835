// Finds a user's notifier, and calls it. Many users share one, so that a single call wakes them all.
import { objectStub, type Placement } from "../../platform/bindings.ts";
import { logFailure } from "../../platform/log.ts";
import type { LocalUser } from "../../store/room/sync-leases.ts";
import type { UserKeyRange } from "../../store/room/users-to-wake.ts";
import { takeUnreportedPosition } from "../server/stream-head.ts";

/**
 * A sync is three events for its notifier: a socket, a handoff and a close. So this many users may
 * each make one every second, within the 1,000 a second that Cloudflare advises for an object.
 */
const USERS_PER_NOTIFIER = 256;

/** A call that hangs would otherwise hold up its room's next wakes, which others are waiting for. */
const CALL_TIMEOUT_MS = 5000;

type Notifier = ReturnType<typeof objectStub<"NOTIFIERS">>;

/** Users who share a notifier. */
export type Group<User extends LocalUser = LocalUser> = readonly [User, ...User[]];

type Keyed = Pick<LocalUser, "userKey">;

const nameOf = ({ userKey }: Keyed): string => String(Math.floor(userKey / USERS_PER_NOTIFIER));

export const notifierOf = (placement: Placement, user: Keyed): Notifier =>
  objectStub(placement, "NOTIFIERS", nameOf(user));

export const groupByNotifier = <User extends LocalUser>(users: Iterable<User>): Group<User>[] =>
  [...Map.groupBy(users, nameOf).values()] as [User, ...User[]][];

/** Makes a call to a group's notifier, and says whether it arrived. It never throws. */
export async function notify(
  placement: Placement,
  [user]: readonly [Keyed, ...Keyed[]],
  call: (notifier: Notifier) => Promise<unknown>,
): Promise<boolean> {
  const { promise: tooLate, reject } = Promise.withResolvers<never>();
  const timer = setTimeout(() => reject(new Error("The notifier did not answer")), CALL_TIMEOUT_MS);
  try {
    await Promise.race([call(notifierOf(placement, user)), tooLate]);
    return true;
  } catch (error) {
    logFailure("wake failed", error, { notifier: nameOf(user) });
    return false;
  } finally {
    clearTimeout(timer);
  }
}

/** Makes the users' syncs read again, and says whether the wake arrived. */
export const wakeGroup = (placement: Placement, users: Group): Promise<boolean> =>
  notify(placement, users, (notifier) => notifier.wake(users, takeUnreportedPosition()));

/**
 * Wakes every sync, and returns the ranges of user keys that it could not reach. A rollback may have
 * lost the newest users, so it goes on past D1's last key until it finds a notifier with no syncs.
 */
export async function wakeAllNotifiers(
  placement: Placement,
  lastUserKey: number,
): Promise<UserKeyRange[]> {
  const unreached: UserKeyRange[] = [];
  for (let first = 0; ; first += USERS_PER_NOTIFIER) {
    let hasSyncs = false;
    const arrived = await notify(placement, [{ userKey: first }], async (notifier) => {
      hasSyncs = await notifier.wakeAll();
    });
    if (!arrived) unreached.push({ first, last: first + USERS_PER_NOTIFIER - 1 });
    if (first > lastUserKey && !hasSyncs) return unreached;
  }
}
