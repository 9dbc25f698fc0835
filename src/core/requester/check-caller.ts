import { LIMITS } from "../../platform/limits/requests.ts";
import {
  type Admission,
  findOwnerStampAndHead,
  noneHasLapsed,
  tokenWorks,
} from "../../store/auth/access-tokens.ts";
import { guard, known, type Query, together } from "../../store/database/sql.ts";
import { FOREVER, highestPosition, readHead } from "../../store/database/stream.ts";
import { markDeviceSeen } from "../../store/users/devices.ts";
import { type Server, stampOf } from "../server/server.ts";
import {
  admitOwner,
  expiredToken,
  hasExpired,
  isStillAuthenticated,
  type Requester,
  toRequester,
  unknownToken,
} from "./authenticate.ts";
import { confirm, isConfirmed, recallRequester } from "./recall.ts";
import { userLocked } from "./restrictions.ts";

/** What D1 said of a caller whom it accepted. */
export interface Approval {
  /** The head of the stream when it did. */
  head: number;
  /** When the access token expires. */
  expiresAt: number;
  /** A request that starts after this time must ask D1 again. It is 0 if every request must. */
  checkAgainAt: number;
}

/**
 * Checks a caller in the batch of their own read. It throws if the token has been revoked or has
 * expired, or if the user is locked. It confirms a recalled caller, or throws unless both they and
 * the server's settings are as recalled. Put it first, so that no other result is used if it throws.
 * Given `earlyMs`, the batch writes: it marks the device as seen if that is due so soon.
 */
export function checkCaller(server: Server, requester: Requester, earlyMs = 0): Query<Approval> {
  if (server.caller) return checkAppservice(server, requester);
  const { recalled, tokenHash } = requester;
  const lowestHead = highestPosition();
  const marked =
    recalled && earlyMs > 0
      ? markDeviceSeen(requester.deviceKey, recalled.address, {
          ifSeenBy: Date.now() + earlyMs - LIMITS.lastSeenMs,
          provided: tokenWorks(tokenHash),
        })
      : known(0);
  return together([marked, findOwnerStampAndHead(tokenHash)]).map(
    ([, { owner, head, ...stored }]) => {
      if (!owner) throw unknownToken();
      if (owner.locked) throw userLocked();
      if (hasExpired(owner.expiresAt)) throw expiredToken();
      const isUnchanged =
        stampOf(stored) === stampOf(server) &&
        head >= lowestHead &&
        Object.entries(toRequester(owner, tokenHash)).every(
          ([name, value]) => requester[name as keyof Requester] === value,
        );
      if (recalled && !recalled.isConfirmed) {
        if (!isUnchanged) throw new Error("The caller is not as they were recalled");
        admitOwner(server, owner, { address: recalled.address, tokenHash });
        confirm(requester);
      }
      // The isolate knows of a last-seen time that it is still writing.
      const seenAgainAt = Math.max(
        (owner.lastSeenAt ?? 0) + LIMITS.lastSeenMs,
        recallRequester(tokenHash)?.until ?? 0,
      );
      const expiresAt = owner.expiresAt ?? FOREVER;
      return { head, expiresAt, checkAgainAt: isUnchanged ? seenAgainAt : 0 };
    },
  );
}

/** Runs `checkCaller` for a caller who was only recalled, and nothing for any other. */
export const checkIfRecalled = (server: Server, requester: Requester): Query<unknown> =>
  isConfirmed(requester) ? known(undefined) : checkCaller(server, requester);

/** What a write's guard must find to be true of a caller, unless they have been confirmed. */
export function admissionFor({ epoch, version }: Server, caller: Requester): Admission | undefined {
  if (isConfirmed(caller)) return undefined;
  const { userId, userKey, recalled, ...admitted } = caller;
  return { ...admitted, epoch, version };
}

/** Confirms a recalled caller in the batch of their own write, or fails that batch as `stale`. */
export function guardCaller(server: Server, requester: Requester): Query<void> {
  const admission = admissionFor(server, requester);
  return (admission ? guard(noneHasLapsed([admission])) : known(0)).map(() => confirm(requester));
}

/** Goes before anything that must not be done for a caller who was only recalled. */
export async function confirmCaller(server: Server, requester: Requester): Promise<void> {
  await server.db.run(checkIfRecalled(server, requester));
}

/** Nothing tells a user's syncs that an application service's token has been revoked. */
const checkAppservice = (server: Server, requester: Requester): Query<Approval> =>
  together([isStillAuthenticated(server, requester), readHead()]).map(([isValid, head]) => {
    if (!isValid) throw unknownToken();
    return { head, expiresAt: 0, checkAgainAt: 0 };
  });
