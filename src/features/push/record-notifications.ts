// https://spec.matrix.org/v1.19/client-server-api/#push-notifications
import type { CommitHook } from "../../core/room/commit-hook.ts";
import type { WorkingRoom } from "../../core/room/working-room.ts";
import type { Pdu } from "../../protocol/events.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { isJsonObject } from "../../protocol/json.ts";
import { readPowerLevels } from "../../protocol/power-levels.ts";
import { defaultRules, impersonalRules } from "../../protocol/push/default-rules.ts";
import { PushEvaluator, type Recipient } from "../../protocol/push/evaluate.ts";
import { MAIN_TIMELINE } from "../../protocol/receipts.ts";
import { relationOf, threadRootOf } from "../../protocol/relations.ts";
import {
  insertNotifications,
  type Notification,
  withdrawNotifications,
} from "../../store/push/notifications.ts";
import { listPushSettings } from "../../store/push/push-settings.ts";
import { advanceReadPositions } from "../../store/push/read-positions.ts";
import type { StoredEvent } from "../../store/room/events.ts";
import { type Audience, audienceOf, isLocal, recipientIn } from "./audience.ts";
import { Outcomes } from "./outcomes.ts";

const withDefaults = (userId: UserId): Recipient => ({
  userId,
  ruleset: defaultRules(userId),
  ignored: new Set(),
  displayName: undefined,
});

/**
 * Stands for every member who has the default push rules, is not named by the event, and has
 * neither subscribed to its thread nor unsubscribed.
 */
const ANYONE: Recipient = { ...withDefaults("" as UserId), ruleset: impersonalRules() };

export const pushRulesHook: CommitHook = { beforeCommit: recordNotifications };

/**
 * Evaluates push rules for a commit's events. It also withdraws the notifications of redacted
 * events, and marks the room as read for the senders.
 */
async function recordNotifications(room: WorkingRoom): Promise<void> {
  const { id, pending } = room;
  if (pending.events.length > 0 || pending.stateChanges.length > 0) {
    const audience = await audienceOf(room);
    await room.load([
      { type: "m.room.create", stateKey: "" },
      { type: "m.room.power_levels", stateKey: "" },
    ]);
    const notifications = pending.events.flatMap((event) => evaluate(room, audience, event) ?? []);
    pending.statements.push(insertNotifications(id, notifications));
  }
  await recordOutOfBandInvites(room);
  const redacted = pending.redactions.map(({ key }) => key);
  const read = pending.events
    .filter(({ pdu }) => marksAsRead(pdu) && isLocal(room, pdu.sender))
    .map(({ key, pdu }) => ({ userId: pdu.sender, position: key, threadId: evidentThread(pdu) }));
  pending.statements.push(
    withdrawNotifications(id, { keys: redacted, at: -pending.slots }),
    advanceReadPositions(id, read),
  );
}

/**
 * Evaluates push rules for invites to a room that this server is not in. We cannot trust its state,
 * so the rules see an empty room and an inviter with no power.
 */
async function recordOutOfBandInvites({ id, pending, server }: WorkingRoom): Promise<void> {
  const invites = pending.rows.filter(
    ({ outcome, pdu }) => outcome === "out-of-band" && pdu.content.membership === "invite",
  );
  for (const event of invites) {
    const invitee = event.pdu.state_key as UserId;
    const [settings] = await server.db.run(listPushSettings([invitee]));
    const power = { user: () => 0, notification: () => Infinity };
    const evaluator = new PushEvaluator(event, { memberCount: 0, power });
    const outcomes = new Outcomes();
    const own = outcomes.of(
      evaluator.notificationFor(settings ? recipientIn(id, settings) : withDefaults(invitee)),
    );
    if (own === 0) continue;
    const notification = {
      key: event.key,
      threadId: MAIN_TIMELINE,
      actions: outcomes.actions,
      outcome: 0,
      exceptions: { [invitee]: own },
    };
    pending.statements.push(insertNotifications(id, [notification]));
  }
}

function evaluate(
  room: WorkingRoom,
  { customised, subscriptions: byThread }: Audience,
  event: StoredEvent,
): Notification | undefined {
  const { key, pdu } = event;
  const power = readPowerLevels(room.state, room.rules);
  const threadId = threadRootOf(pdu);
  const subscriptions = threadId && byThread.get(threadId);
  const memberCount = room.partialSince === null ? room.joinedCount : undefined;
  const evaluator = new PushEvaluator(event, { memberCount, power, subscriptions });
  const named = [...new Set([...namedBy(pdu), ...(subscriptions?.keys() ?? [])])]
    .filter((userId) => isLocal(room, userId))
    .filter((userId) => !customised.has(userId));

  const outcomes = new Outcomes();
  const outcome = outcomes.of(evaluator.notificationFor(ANYONE));
  const exceptions: Notification["exceptions"] = {};
  for (const recipient of [...customised.values(), ...named.map(withDefaults)]) {
    // The row names its sender, who therefore needs no exception.
    if (recipient.userId === pdu.sender) continue;
    const own = outcomes.of(evaluator.notificationFor(recipient));
    if (own !== outcome) exceptions[recipient.userId] = own;
  }
  const { actions } = outcomes;
  if (outcome === 0 && Object.keys(exceptions).length === 0) return undefined;
  const notification = { key, threadId: evidentThread(pdu), actions, outcome, exceptions };
  // After a rollback, our own events come back from other servers, and may lie on an old branch.
  const isBuiltHere = room.pending.rows.some((row) => row.key === key && row.relay);
  if (isBuiltHere) return { ...notification, sender: pdu.sender };
  if (isLocal(room, pdu.sender)) exceptions[pdu.sender] = 0;
  return notification;
}

/** The users whom an event names. */
function namedBy({ state_key, content }: Pdu): unknown[] {
  const mentions = content["m.mentions"];
  const mentioned = isJsonObject(mentions) ? mentions.user_ids : undefined;
  return [state_key, ...(Array.isArray(mentioned) ? mentioned : [])];
}

const evidentThread = (pdu: Pdu): string | undefined =>
  relationOf(pdu) ? undefined : MAIN_TIMELINE;

/**
 * A new display name or a moderator's redaction is no sign of having read the room.
 * https://spec.matrix.org/v1.19/client-server-api/#marking-notifications-as-read
 */
const marksAsRead = ({ type, state_key }: Pdu): boolean =>
  state_key === undefined && type !== "m.room.redaction";
