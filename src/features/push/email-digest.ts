// Writes the email about missed events. It is plain text, and its headers hold nothing that a sender chose.
import type { Server } from "../../core/server/server.ts";
import { isJsonObject, type Json, type JsonObject } from "../../protocol/json.ts";
import type { EmailContent } from "../../remote/email.ts";
import type { Recipient } from "../../store/push/email-pushers.ts";
import type { PushedEvent } from "../../store/push/pushes.ts";
import { parsePdu } from "../../store/room/events.ts";
import { describeEvent } from "./payload.ts";

export const UNSUBSCRIBE_PATH = "/account/email/unsubscribe";
export const EVENTS_PER_EMAIL = 10;
const NAME_LENGTH = 80;
const BODY_LENGTH = 300;

export interface MissedEvent extends PushedEvent {
  isRoomEncrypted: boolean;
}

/** Cuts a user's text to part of one line, so that it cannot pass for the server's own words. */
function excerpt(text: Json | undefined, length: number): string {
  if (typeof text !== "string") return "";
  const line = text.replaceAll(/[\s\p{Cc}\p{Bidi_Control}]+/gu, " ").trim();
  return (line.length > length ? `${line.slice(0, length)}…` : line).toWellFormed();
}

/**
 * A reply from an older client begins by quoting the message that it answers.
 * https://spec.matrix.org/v1.19/client-server-api/#rich-replies
 */
function ownWordsOf({ body, "m.relates_to": relation }: JsonObject): Json | undefined {
  const isReply = isJsonObject(relation) && "m.in_reply_to" in relation;
  return isReply && typeof body === "string" ? body.replace(/^(?:> [^\n]*\n)+/, "") : body;
}

/** Names the sender by their user ID, since anybody can take any display name. */
function paragraphFor(event: MissedEvent): string {
  const { type, sender, content, state_key: stateKey } = parsePdu(event.json);
  const described = describeEvent(event, { idOnly: false });
  const name = excerpt(described.room_name ?? described.room_alias, NAME_LENGTH);
  const [who, room] = [excerpt(sender, Infinity), name ? JSON.stringify(name) : "a room"];
  const link = `https://matrix.to/#/${encodeURIComponent(event.roomId)}`;
  if (type === "m.room.member" && stateKey === event.userId && content.membership === "invite") {
    return `${who} invited you to ${room}.\n${link}`;
  }
  if (type === "m.room.tombstone" && stateKey === "") return `${who} upgraded ${room}.\n${link}`;
  const isPlain = type === "m.room.message" && !event.isRoomEncrypted;
  const body = isPlain ? excerpt(ownWordsOf(content), BODY_LENGTH) : "";
  const quoted = body ? `:\n> ${body}` : ".";
  return `${who} mentioned you in ${room}${quoted}\n${link}/${encodeURIComponent(event.eventId)}`;
}

export function composeDigest(
  { name, settings }: Server,
  { userId, token, origin }: Recipient,
  missed: readonly MissedEvent[],
): EmailContent {
  const stop = `${settings.PUBLIC_URL || (origin ?? `https://${name}`)}${UNSUBSCRIBE_PATH}?token=${token}`;
  // https://www.rfc-editor.org/rfc/rfc8058, which allows only HTTPS.
  const oneClick = stop.startsWith("https:") && {
    "List-Unsubscribe": `<${stop}>`,
    "List-Unsubscribe-Post": "List-Unsubscribe=One-Click",
  };
  return {
    subject: `Unread mentions and invites on ${name}`,
    text: [
      `This is what you missed as ${userId}.`,
      ...(missed.length > EVENTS_PER_EMAIL ? ["These are the latest. Your app has the rest."] : []),
      ...missed.slice(0, EVENTS_PER_EMAIL).toReversed().map(paragraphFor),
      `To stop these emails, open this link:\n${stop}\n`,
    ].join("\n\n"),
    headers: { "Auto-Submitted": "auto-generated", ...oneClick },
  };
}
