// Rows that mean nothing once their time has passed. Deleting them changes no reply that matters.
import { DAY_MS } from "../../platform/durations.ts";
import { OAUTH_LIMITS } from "../../platform/limits/accounts.ts";
import { FEDERATION_LIMITS } from "../../platform/limits/federation.ts";
import { UPKEEP_LIMITS } from "../../platform/limits/operations.ts";
import { type Query, type Sql, sql } from "./sql.ts";
import { positionAt } from "./stream-marks.ts";

/** How long a delayed event is kept after it was sent or cancelled. */
const FINALISED_MS = 7 * DAY_MS;
/** A remote server's storage allowance is deleted once it has been full for this long. */
const IDLE_SERVER_MS = 30 * DAY_MS;
/** How long a transaction ID is remembered, so that a retried send is not sent twice. */
const TRANSACTION_MS = 7 * DAY_MS;

const { expiredTokenMs, keptForAbsentClientsMs, rowsPerPass } = UPKEEP_LIMITS;

/** By name, a table and the condition for its rows that have expired by `now`. */
export const EXPIRED_ROWS: Record<string, (now: number) => Sql> = {
  "allowances of idle servers": (now) =>
    sql`allowances WHERE kind = 'server' AND full_at <= ${now - IDLE_SERVER_MS}`,
  "auth sessions": (now) => sql`auth_sessions WHERE expires_at <= ${now}`,
  "browser sessions": (now) =>
    sql`browser_sessions WHERE signed_in_at <= ${now - OAUTH_LIMITS.browserSessionMs}`,
  "delayed events": (now) => sql`delayed_events WHERE finalised_at <= ${now - FINALISED_MS}`,
  "email links": (now) => sql`email_links WHERE expires_at <= ${now}`,
  "form records": (now) => sql`form_records WHERE expires_at <= ${now}`,
  "login tokens": (now) => sql`login_tokens WHERE expires_at <= ${now}`,
  guesses: (now) => sql`guesses WHERE full_at <= ${now}`,
  "space walks": (now) => sql`space_walks WHERE expires_at <= ${now}`,
  "sticky events": (now) => sql`sticky_events WHERE expires_at <= ${now}`,
  "OAuth consents": (now) => sql`oauth_consents WHERE expires_at <= ${now}`,
  "OAuth device codes": (now) =>
    sql`oauth_device_codes WHERE expires_at <= ${now - expiredTokenMs}`,
  "OpenID tokens": (now) => sql`openid_tokens WHERE expires_at <= ${now}`,
  "reset approvals": (now) => sql`reset_approvals WHERE expires_at <= ${now}`,
  transactions: (now) => sql`transactions WHERE event_key <= ${positionAt(now - TRANSACTION_MS)}`,
  "history purges": (now) =>
    sql`history_purges WHERE finished_at < ${now - keptForAbsentClientsMs}`,
  "key failures": (now) =>
    sql`key_failures WHERE failed_at < ${now - FEDERATION_LIMITS.bulkKeyRetryMs}`,
  "lapsed servers": (now) => sql`lapsed_servers WHERE expires_at <= ${now}`,
};

/** Deletes some of the rows, and says whether there may be more. */
export const deleteSome = (rows: Sql): Query<boolean> =>
  sql`DELETE FROM ${rows} LIMIT ${rowsPerPass}`.changes().map((count) => count >= rowsPerPass);

/**
 * Deletes up to 100 expired rows, for a request that adds one. Scheduled upkeep clears any backlog.
 */
export const deleteAFew = (rows: Sql): Query<unknown> =>
  sql`DELETE FROM ${rows} LIMIT 100`.changes();
