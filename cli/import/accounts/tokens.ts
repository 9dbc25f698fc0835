// Synapse keeps its tokens in the clear, so the draft can hold the hashes that Myelin looks them up by.
import { randomLetters } from "../../../src/platform/random.ts";
import { digest } from "../../../src/platform/secrets.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { tally, tallyCount } from "./counting.ts";
import { delegatesSignIn, REPLACED_BY_MAS } from "./mas-config.ts";
import { findActiveOwner, findActiveUser } from "./owners.ts";

/** An access token, with the refresh token that was issued beside it. */
export interface Session {
  deviceKey: number;
  tokenHash: string;
  expiresAt: number | null;
  refreshToken: string | null;
  /** The access token that came with the refresh token which was exchanged for these. */
  replaces: string | null;
}

export function addSession({ draft }: Import, session: Session): void {
  draft.insert("access_tokens", {
    token_hash: session.tokenHash,
    device_key: session.deviceKey,
    expires_at: session.expiresAt,
    refresh_hash: session.refreshToken && digest(session.refreshToken),
    replaces: session.replaces && digest(session.replaces),
  });
}

/** Every token of Myelin's has a device, so a session that had none is given one. */
export function ensureDevice({ draft }: Import, userKey: number, deviceId: string | null): number {
  const device = { user_key: userKey, device_id: deviceId ?? randomLetters(10).toUpperCase() };
  draft.insert("devices", device, "IGNORE");
  const sql = "SELECT device_key FROM devices WHERE user_key = ? AND device_id = ?";
  return draft.count(sql, userKey, device.device_id);
}

interface TokenRow {
  user_id: string;
  device_id: string | null;
  token: string;
  valid_until_ms: number | null;
  /** The user that an admin, who is `user_id`, has signed in as. */
  puppets_user_id: string | null;
  refresh_token: string | null;
  refresh_until: number | null;
  session_until: number | null;
  is_refresh_spent: number | null;
  replaces: string | null;
}

/** A refresh token is spent once either of the tokens that it was exchanged for has been used. */
const TOKENS = `SELECT a.user_id, a.device_id, a.token, a.valid_until_ms, a.puppets_user_id,
    r.token AS refresh_token, r.expiry_ts AS refresh_until,
    r.ultimate_session_expiry_ts AS session_until,
    (next_a.used OR next_r.next_token_id IS NOT NULL) AS is_refresh_spent,
    last_a.token AS replaces
  FROM access_tokens a
  LEFT JOIN refresh_tokens r ON r.id = a.refresh_token_id
  LEFT JOIN refresh_tokens next_r ON next_r.id = r.next_token_id
  LEFT JOIN access_tokens next_a ON next_a.refresh_token_id = r.next_token_id
  LEFT JOIN refresh_tokens last_r ON last_r.next_token_id = r.id
  LEFT JOIN access_tokens last_a ON last_a.refresh_token_id = last_r.id`;

const SUBJECT = "access tokens";

function findRefreshToken({ report }: Import, row: TokenRow): string | null {
  const until = Math.min(row.refresh_until ?? Infinity, row.session_until ?? Infinity);
  if (row.is_refresh_spent || until < Date.now()) return null;
  // A token keeps the end that it was given, even if the option has been taken out since.
  if (row.refresh_until !== null) report.cannotEnforce("refresh_token_lifetime");
  if (row.session_until !== null) report.cannotEnforce("session_lifetime");
  return row.refresh_token;
}

function addToken(run: Import, row: TokenRow): void {
  const { draft, report } = run;
  const userKey = findActiveOwner(run, SUBJECT, row.puppets_user_id ?? row.user_id);
  if (!userKey) return;
  const adminKey = draft.count(
    "SELECT user_key FROM users WHERE user_id = ? AND admin",
    row.user_id,
  );
  if (row.puppets_user_id && !adminKey)
    return report.leaveOut(SUBJECT, "they were made by users who are admins no more", row.user_id);
  const deviceKey = ensureDevice(run, userKey, row.device_id);
  if (row.puppets_user_id)
    draft.insert("admin_logins", { device_key: deviceKey, admin_key: adminKey });
  addSession(run, {
    deviceKey,
    tokenHash: digest(row.token),
    expiresAt: row.valid_until_ms,
    refreshToken: findRefreshToken(run, row),
    replaces: row.replaces,
  });
  tally(run, SUBJECT);
}

/**
 * A guest's token is a macaroon, whose text starts with `MDA`. Synapse stores it only in its record of
 * recent requests, which goes back 28 days by default.
 */
const GUEST_TOKENS = `SELECT DISTINCT name, access_token FROM users
  LEFT JOIN user_ips ON user_id = name AND access_token LIKE 'MDA%' WHERE is_guest = 1`;

async function addGuestTokens(run: Import): Promise<void> {
  const rows = run.source.rows<{ name: string; access_token: string | null }>(GUEST_TOKENS);
  for await (const { name, access_token } of rows) {
    const userKey = findActiveUser(run, name);
    if (!userKey) continue;
    if (access_token === null) {
      run.report.leaveOut("guests' sessions", "Synapse has no recent record of their tokens", name);
      continue;
    }
    const device_key = ensureDevice(run, userKey, "guest_device");
    run.draft.insert("access_tokens", { token_hash: digest(access_token), device_key }, "IGNORE");
  }
}

export const tokens: Converter = {
  name: "Sessions",
  async convert(run) {
    const { config, source, report } = run;
    if (delegatesSignIn(config)) {
      const total = await source.count("SELECT count(*) FROM access_tokens");
      return report.leaveOut(SUBJECT, REPLACED_BY_MAS, undefined, total);
    }
    for await (const row of source.rows<TokenRow>(TOKENS)) addToken(run, row);
    await addGuestTokens(run);
  },
  counts: [tallyCount(SUBJECT, "access_tokens")],
};
