// The profiles that either sync sends: MSC4429 for /sync, and MSC4262 for sliding sync.
import type { Server } from "../../core/server/server.ts";
import { SYNC_LIMITS } from "../../platform/limits/sync.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { type JsonStream, streamEntries } from "../../protocol/json-stream.ts";
import type { Json } from "../../protocol/json.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import type { LocalUser } from "../../store/room/sync-leases.ts";
import {
  type ChangePlace,
  joinersOf,
  leaversOf,
  listProfiles,
  listStrangers,
  type MemberRange,
  type Page,
  type Profile,
  profilesOf,
  readChangedProfiles,
  scanMembers,
} from "../../store/sync/profile-views.ts";
import type { SyncRoom } from "../../store/sync/sync-rooms.ts";
import { CHANGES_PER_PROFILE, isMemberField } from "../../store/users/profiles.ts";

export interface ProfileUpdate {
  updated: [name: string, value: Json | undefined][];
  removed: string[];
}

interface ProfileRequest {
  server: Server;
  viewer: LocalUser;
  since: number | undefined;
  /** The fields that the client wants, or undefined for all. */
  fields: readonly string[] | undefined;
  /** The client lacks its user's own profile. */
  isFirst: boolean;
  /** The client loads members lazily, so it wants no profile that only repeats a member event. */
  isLazy: boolean;
  /** Formats one user's entry. The update is null if they no longer share a room with the viewer. */
  format: (update: ProfileUpdate | null) => unknown;
}

/** What a sync's first batch has found beside the profiles. */
interface Context {
  /** At least all of the user's rooms whose members have changed since the last sync. */
  changed: readonly SyncRoom[];
  /** The joined rooms of whose members the client has no profiles. */
  fresh: readonly SyncRoom[];
  ignored: ReadonlySet<string>;
}

/** Gives the object of updates by user ID, or undefined if there is none. */
type FinishProfiles = (context: Context) => Promise<JsonStream | undefined>;

interface FirstRows {
  own: Profile[];
  changes: Page<ChangePlace> | undefined;
}

/**
 * Reads changes of profile in a sync's first batch. The function that the query returns makes
 * further calls only if rooms' state has changed, or for many or large profiles. All but the first
 * of the profiles are read as the reply is sent.
 */
export function readProfileUpdates(request: ProfileRequest): Query<FinishProfiles> {
  const { viewer, since, isFirst, format } = request;
  return together({
    own: isFirst ? listProfiles([viewer.userKey]) : known([]),
    changes:
      since === undefined
        ? known(undefined)
        : readChangedProfiles(
            viewer,
            { position: since + 1, roomKey: 0 },
            SYNC_LIMITS.firstBatch.rows,
          ),
  }).map((firstRows) => async (context) => {
    const updates = findUpdates(request, firstRows, context);
    const first = await updates.next();
    async function* entries(): AsyncGenerator<[string, unknown]> {
      for (let next = first; !next.done; next = await updates.next())
        yield [next.value[0], format(next.value[1])];
    }
    return first.done ? undefined : streamEntries(entries());
  });
}

/** Yields each user once: whole profiles, then changes, and then those who have become strangers. */
async function* findUpdates(
  request: ProfileRequest,
  { own, changes }: FirstRows,
  context: Context,
): AsyncGenerator<[UserId, ProfileUpdate | null], void> {
  const { server, viewer, since = 0, isLazy } = request;
  const { db } = server;
  const sent = new Set<number>();
  function* send(profile: Profile, update: ProfileUpdate): Generator<[UserId, ProfileUpdate]> {
    if (sent.has(profile.userKey) || namesIn(update).length === 0) return;
    if (profile.userKey !== viewer.userKey && context.ignored.has(profile.userId)) return;
    sent.add(profile.userKey);
    yield [profile.userId, update];
  }

  for (const profile of own) yield* send(profile, updateOf(request, profile, undefined));

  const leavers = new Map<number, LocalUser>();
  for await (const found of scanMembers(db, viewer, rangesOf(since, context))) {
    for (const user of found) if (!user.isShared) leavers.set(user.userKey, user);
    const joiners = found.filter(({ isShared, userKey }) => isShared && !sent.has(userKey));
    for await (const profile of profilesOf(db, joiners)) {
      const update = updateOf(request, profile, undefined);
      if (!isLazy || !namesIn(update).every(isMemberField)) yield* send(profile, update);
    }
  }

  for (
    let page = changes;
    page;
    page = page.next && (await db.run(readChangedProfiles(viewer, page.next)))
  )
    for await (const profile of profilesOf(db, page.found))
      yield* send(profile, updateOf(request, profile, since));

  for (const userKey of [viewer.userKey, ...sent]) leavers.delete(userKey);
  if (leavers.size === 0) return;
  for (const userId of await db.run(listStrangers(viewer, [...leavers.values()])))
    yield [userId, null];
}

function rangesOf(since: number, { changed, fresh }: Context): MemberRange[] {
  const moves = changed.flatMap((room) => {
    const { roomKey, membership, statePosition, joinedSince, joinedUntil } = room;
    if (membership !== "join")
      return since > 0 && joinedUntil > since ? leaversOf(room, since) : [];
    if (statePosition <= since || joinedSince > since) return [];
    return [joinersOf(roomKey, since), ...leaversOf(room, since)];
  });
  return [...fresh.map(({ roomKey }) => joinersOf(roomKey, 0)), ...moves];
}

const namesIn = ({ updated, removed }: ProfileUpdate): string[] => [
  ...updated.map(([name]) => name),
  ...removed,
];

/**
 * The wanted fields that have changed after a position, or else all of them. A whole profile names
 * its removed fields too, since a client may have them from an earlier connection or room.
 */
function updateOf(
  { fields: wanted }: ProfileRequest,
  { fields, changes }: Profile,
  after: number | undefined,
): ProfileUpdate {
  const changed = [...changes].flatMap(([name, position]) => (position > (after ?? 0) ? name : []));
  // If all the changes that are kept are new, others may have been lost.
  const mayLackSome = changed.length >= CHANGES_PER_PROFILE;
  const names = new Set([
    ...(after === undefined || mayLackSome ? Object.keys(fields) : []),
    ...(mayLackSome ? (wanted ?? []) : []),
    ...changed,
  ]);
  const sent = wanted ? [...new Set(wanted).intersection(names)] : [...names];
  return {
    updated: sent.filter((name) => Object.hasOwn(fields, name)).map((name) => [name, fields[name]]),
    removed: sent.filter((name) => !Object.hasOwn(fields, name)),
  };
}
