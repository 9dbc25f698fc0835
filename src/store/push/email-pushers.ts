import type { UserId } from "../../protocol/identifiers.ts";
import { type Query, type Sql, sql } from "../database/sql.ts";
import { HEAD } from "../database/stream.ts";
import type { PusherSettings } from "./pushers.ts";

/** The spec gives every email pusher this app ID. Its pushkey is the address. */
export const EMAIL_APP_ID = "m.email";

export interface EmailPusherRequest extends Omit<PusherSettings, "enabled"> {
  /** If undefined, a new pusher is on and an old one stays as it is. */
  enabled: boolean | undefined;
  /** The origin at which the user reached this server. */
  origin: string;
}

const addressesOf = (userKey: number): Sql =>
  sql`SELECT address FROM email_addresses WHERE user_key = ${userKey}`;

export const listEmailPushers = (userKey: number): Query<PusherSettings[]> =>
  sql`SELECT ${EMAIL_APP_ID} AS appId, address AS pushkey, app_display_name AS appDisplayName,
        device_display_name AS deviceDisplayName, profile_tag AS profileTag, lang, data, enabled
      FROM email_pushers WHERE address IN (${addressesOf(userKey)}) ORDER BY address`.all();

/**
 * Returns false unless the address is the user's. A pusher is told of nothing from before it was
 * made or switched on.
 */
export const putEmailPusher = (
  userKey: number,
  pusher: EmailPusherRequest,
  newToken: string,
): Query<boolean> =>
  sql`INSERT INTO email_pushers (address, app_display_name, device_display_name, profile_tag, lang,
        data, enabled, unsubscribe_token, origin, position)
      SELECT address, ${pusher.appDisplayName}, ${pusher.deviceDisplayName}, ${pusher.profileTag},
        ${pusher.lang}, ${pusher.data}, ${pusher.enabled ?? true}, ${newToken}, ${pusher.origin}, ${HEAD}
      FROM email_addresses WHERE address = ${pusher.pushkey} AND user_key = ${userKey}
      ON CONFLICT (address) DO UPDATE SET
        (app_display_name, device_display_name, profile_tag, lang, data, origin)
          = (excluded.app_display_name, excluded.device_display_name, excluded.profile_tag,
            excluded.lang, excluded.data, excluded.origin),
        enabled = coalesce(${pusher.enabled}, enabled),
        position = iif(enabled, position, excluded.position)
      RETURNING 1`.exists();

export const deleteEmailPusher = (userKey: number, address: string): Query<number> =>
  sql`DELETE FROM email_pushers
      WHERE address = ${address} AND address IN (${addressesOf(userKey)})`.changes();

export const findSubscribedAddress = (token: string): Query<string | undefined> =>
  sql`SELECT address FROM email_pushers WHERE unsubscribe_token = ${token}`
    .first<{ address: string }>()
    .map((row) => row?.address);

export const unsubscribe = (token: string): Query<number> =>
  sql`DELETE FROM email_pushers WHERE unsubscribe_token = ${token}`.changes();

export interface Recipient {
  address: string;
  userId: UserId;
  userKey: number;
  token: string;
  origin: string | null;
  /** What may be told lies after the first of these stream positions, and up to the second. */
  after: number;
  upTo: number;
}

/** The pushers that are behind a stream position and have had no email lately, the furthest first. */
export const listRecipients = (
  upTo: Sql,
  { quietSince, limit }: { quietSince: number; limit: number },
): Query<Recipient[]> =>
  sql`SELECT address, user_id AS userId, user_key AS userKey, unsubscribe_token AS token, origin,
        p.position AS after, ${upTo} AS upTo
      FROM email_pushers AS p CROSS JOIN email_addresses USING (address) CROSS JOIN users USING (user_key)
      WHERE p.position < ${upTo} AND emailed_at <= ${quietSince} AND enabled AND NOT locked
      ORDER BY p.position LIMIT ${limit}`.all();

/** Returns false if the pusher has been deleted or switched off meanwhile. */
export const markEmailed = ({ token }: Recipient): Query<boolean> =>
  sql`UPDATE email_pushers SET emailed_at = ${Date.now()}
      WHERE unsubscribe_token = ${token} AND enabled RETURNING 1`.exists();

export const advancePusher = ({ token, upTo }: Recipient): Query<number> =>
  sql`UPDATE email_pushers SET position = max(position, ${upTo})
      WHERE unsubscribe_token = ${token}`.changes();
