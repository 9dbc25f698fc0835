import type { StateEntries, WorkingRoom } from "../../core/room/working-room.ts";
import { isUserId, type RoomId, serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import type { Recipient } from "../../protocol/push/evaluate.ts";
import { rulesetOf } from "../../protocol/push/rule-changes.ts";
import { threadRootOf } from "../../protocol/relations.ts";
import { guard, known } from "../../store/database/sql.ts";
import { readHead } from "../../store/database/stream.ts";
import {
  listMembersPushSettings,
  listPushSettings,
  type PushSettings,
  pushSettingsUnchanged,
} from "../../store/push/push-settings.ts";
import {
  listThreadSubscriptions,
  noThreadSubscriptions,
  type ThreadSubscriptions,
} from "../../store/push/thread-subscriptions.ts";

/** What push rules need to know of a room's members. */
export interface Audience {
  /** The local members who have push rules or an ignore list of their own, by user ID. */
  customised: Map<string, Recipient>;
  /** The subscriptions to the threads that the commit has replies in. */
  subscriptions: ThreadSubscriptions;
}

interface CachedAudience extends Omit<Audience, "subscriptions"> {
  /** The stream position at which the settings were read. */
  readAt: number;
  /** Until a read has found a subscription, commits assume that there is none, and make no read. */
  hasSubscriptions: boolean;
}

/**
 * An audience is cached for as long as the room writer's cache of state. The writer drops that
 * cache whenever a commit fails or is outdated, so an audience never keeps a change that was not
 * committed.
 */
const cache = new WeakMap<StateEntries, CachedAudience>();

const NO_RULES: Recipient["ruleset"] = {
  override: [],
  content: [],
  postcontent: [],
  room: [],
  sender: [],
  underride: [],
};

export const isLocal = ({ server }: WorkingRoom, userId: unknown): userId is UserId =>
  isUserId(userId) && serverNameOf(userId) === server.name;

/** The room's audience after the pending commit, including the users whom that commit invites. */
export async function audienceOf(room: WorkingRoom): Promise<Audience> {
  const { id, pending, entries, server } = room;
  const moved = new Map(
    pending.stateChanges
      .filter(({ type, stateKey }) => type === "m.room.member" && isLocal(room, stateKey))
      .map(({ stateKey, to }) => [stateKey, to?.membership]),
  );
  const readAdded = listPushSettings(
    [...moved].filter(([, now]) => now === "join" || now === "invite").map(([userId]) => userId),
  );
  const threadIds = [...new Set(pending.events.flatMap(({ pdu }) => threadRootOf(pdu) ?? []))];
  const readSubscriptions = listThreadSubscriptions(id, threadIds);

  let audience = cache.get(entries);
  let added: PushSettings[];
  let subscriptions: ThreadSubscriptions;
  if (audience) {
    // Only cached settings are guarded. A retry reads them afresh and needs no guard, so a user who
    // keeps changing theirs cannot starve the room.
    const unchanged = pushSettingsUnchanged(id, audience.readAt);
    // Those who join with this commit count as members only once it has stored their memberships.
    if (moved.size > 0) pending.statements.push(guard(unchanged));
    else pending.conditions.push(unchanged);
    if (!audience.hasSubscriptions && threadIds.length > 0)
      pending.conditions.push(noThreadSubscriptions(id, threadIds));
    [added, subscriptions] = await server.db.batch([
      readAdded,
      audience.hasSubscriptions ? readSubscriptions : known(new Map()),
    ]);
  } else {
    const read = await server.db.batch({
      readAt: readHead(),
      members: listMembersPushSettings(id),
      readAdded,
      readSubscriptions,
    });
    const customised = new Map(read.members.map((one) => [one.userId, recipientIn(id, one)]));
    added = read.readAdded;
    subscriptions = read.readSubscriptions;
    const hasSubscriptions = subscriptions.size > 0;
    audience = { readAt: read.readAt, customised, hasSubscriptions };
    cache.set(entries, audience);
  }

  for (const userId of moved.keys()) audience.customised.delete(userId);
  await room.load(added.map(({ userId }) => ({ type: "m.room.member", stateKey: userId })));
  const invited = new Map<string, Recipient>();
  for (const settings of added) {
    const displayName = room.state("m.room.member", settings.userId)?.pdu.content.displayname;
    const recipient = recipientIn(id, { ...settings, displayName });
    if (moved.get(settings.userId) === "join") audience.customised.set(settings.userId, recipient);
    // Another server can put an invite straight into a shared room, where we cannot refuse it. So
    // an invitee who blocks invites is given no rules.
    else
      invited.set(
        settings.userId,
        settings.blocksInvites ? { ...recipient, ruleset: NO_RULES } : recipient,
      );
  }
  if (invited.size === 0) return { ...audience, subscriptions };
  return { ...audience, subscriptions, customised: new Map([...audience.customised, ...invited]) };
}

/**
 * Makes a user's settings into a recipient for one room. It drops their rules for other rooms,
 * which are most of the rules that people add.
 */
export function recipientIn(roomId: RoomId, settings: PushSettings): Recipient {
  const { userId, changes, ignored, displayName } = settings;
  const ruleset = rulesetOf(userId, changes);
  return {
    userId,
    ignored,
    ruleset: { ...ruleset, room: ruleset.room.filter(({ rule_id }) => rule_id === roomId) },
    displayName: typeof displayName === "string" ? displayName : undefined,
  };
}
