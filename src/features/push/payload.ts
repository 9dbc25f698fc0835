// https://spec.matrix.org/v1.19/push-gateway-api/#post_matrixpushv1notify
import {
  isJsonObject,
  type Json,
  type JsonObject,
  parseJson,
  parseJsonObject,
} from "../../protocol/json.ts";
import type { Pusher } from "../../store/push/pushers.ts";
import type { PushedEvent } from "../../store/push/pushes.ts";
import { parsePdu } from "../../store/room/events.ts";

export interface Push {
  url: URL;
  notification: JsonObject;
}

/**
 * Builds a request to a push gateway. With no event, it only sets the badge. A count of zero is
 * sent explicitly, or the badge would never clear.
 */
export function buildPush(pusher: Pusher, unread: number, event: PushedEvent | undefined): Push {
  const { url, ...data } = parseJsonObject(pusher.data);
  const { tweaks, ...fields } = event
    ? describeEvent(event, { idOnly: data.format === "event_id_only" })
    : { prio: "low", tweaks: undefined };
  const device = {
    app_id: pusher.appId,
    pushkey: pusher.pushkey,
    pushkey_ts: Math.floor(pusher.updatedAt / 1000),
    data,
    tweaks,
  };
  return {
    url: new URL(url as string),
    notification: { ...fields, counts: { unread }, devices: [device] },
  };
}

export function describeEvent(event: PushedEvent, { idOnly }: { idOnly: boolean }): JsonObject {
  const { type, sender, state_key: stateKey, content } = parsePdu(event.json);
  const tweaks = tweaksOf(parseJson(event.actions) as Json[]);
  // Only the client can tell whether an encrypted event is a mention or a call.
  const isUrgent = type === "m.room.encrypted" || tweaks.highlight === true || !!tweaks.sound;
  const ids = { event_id: event.eventId, room_id: event.roomId, prio: isUrgent ? "high" : "low" };
  if (idOnly) return ids;

  const state = (parseJson(event.state) as Json[]).filter(isJsonObject);
  const textIn = (stateType: string, key: string, field: string): string | undefined => {
    const found = state.find((each) => each.type === stateType && each.state_key === key)?.content;
    const value = isJsonObject(found) ? found[field] : undefined;
    return (typeof value === "string" && value) || undefined;
  };
  const isMember = type === "m.room.member";
  return {
    ...ids,
    type,
    sender,
    sender_display_name: textIn("m.room.member", sender, "displayname"),
    room_name: textIn("m.room.name", "", "name"),
    room_alias: textIn("m.room.canonical_alias", "", "alias"),
    user_is_target: isMember ? stateKey === event.userId : undefined,
    // The spec does not list this field, but Sygnal uses it to word an invite.
    membership: isMember ? content.membership : undefined,
    content,
    tweaks,
  };
}

/** https://spec.matrix.org/v1.19/client-server-api/#actions */
const tweaksOf = (actions: readonly Json[]): JsonObject =>
  Object.fromEntries(
    actions
      .filter(isJsonObject)
      .flatMap(({ set_tweak: name, value = true }) =>
        typeof name === "string" ? [[name, value]] : [],
      ),
  );
