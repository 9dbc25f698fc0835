// The callbacks of synapse-http-antispam that Draupnir and Meowlnir answer.
// https://github.com/maunium/synapse-http-antispam
import type { Env } from "../platform/bindings.ts";
import type { Settings } from "../platform/settings.ts";
import type { RoomId, UserId } from "../protocol/identifiers.ts";
import { textOrNothing } from "../protocol/json.ts";
import { errorFrom, guardedFetch, readJsonReply } from "./outbound.ts";

const REQUEST_TIMEOUT_MS = 5000;
const MAX_REPLY_BYTES = 65_536;
const REASON_LENGTH = 300;

export type Callback =
  | { name: "user_may_invite"; body: { inviter: UserId; invitee: UserId; room_id: RoomId } }
  | { name: "user_may_join_room"; body: { user: UserId; room: RoomId; is_invited: boolean } };

/**
 * Returns the bot's reason if it refuses, which it does with JSON and a status in the 400s. Throws a
 * RemoteError if it gives no verdict. As with an application service, its URL is the operator's choice
 * and may be private, and no redirect is followed.
 */
export async function askAntispam(
  { env, settings }: { env: Env; settings: Settings },
  { name, body }: Callback,
): Promise<string | undefined> {
  const { ANTISPAM_URL, ANTISPAM_SECRET } = settings;
  const url = new URL(`${ANTISPAM_URL}/${name}`);
  const response = await guardedFetch({ env, settings: { ALLOW_PRIVATE_ADDRESSES: true } }, url, {
    method: "POST",
    headers: {
      "Content-Type": "application/json",
      ...(ANTISPAM_SECRET && { Authorization: `Bearer ${ANTISPAM_SECRET}` }),
    },
    body: JSON.stringify(body),
    timeoutMs: REQUEST_TIMEOUT_MS,
    maxBytes: MAX_REPLY_BYTES,
  });
  if (response.status < 400 || response.status >= 500) {
    await readJsonReply(url.host, response);
    return undefined;
  }
  const error = await errorFrom(url.host, response);
  if (!error.body) throw error;
  return (textOrNothing(error.body.error) ?? "").slice(0, REASON_LENGTH).toWellFormed();
}
