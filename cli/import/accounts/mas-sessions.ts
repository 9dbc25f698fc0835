// The sessions that are open in matrix-authentication-service, each with its latest tokens.
import { parseScope, SUPPORTED_SCOPES } from "../../../src/features/oauth/scope.ts";
import { randomToken } from "../../../src/platform/random.ts";
import { digest } from "../../../src/platform/secrets.ts";
import type { Import } from "../frame/converter.ts";
import type { Source } from "../frame/source.ts";
import { readOrLeaveOut, tally } from "./counting.ts";
import { type MasRows, presentIn, readMas, ulidOf } from "./mas-source.ts";
import { findActiveOwner } from "./owners.ts";
import { addSession, ensureDevice } from "./tokens.ts";

interface TokenRow {
  /** Null once MAS has cleared it away, some time after it expired. */
  access_token: string | null;
  expires_at: number | null;
  refresh_token: string | null;
}

function addTokens(run: Import, deviceKey: number, row: TokenRow): void {
  addSession(run, {
    deviceKey,
    tokenHash: digest(row.access_token ?? randomToken(32)),
    expiresAt: row.access_token === null ? 0 : row.expires_at,
    refreshToken: row.refresh_token,
    replaces: null,
  });
}

/** Those that began at `/login`. */
export const LEGACY_SESSIONS: MasRows = {
  subject: "legacy sessions in MAS",
  sql: `SELECT username, device_id, is_synapse_admin, access_token, expires_at, refresh_token
    FROM compat_sessions s JOIN users USING (user_id)
    LEFT JOIN LATERAL (SELECT access_token, expires_at FROM compat_access_tokens
      WHERE compat_session_id = s.compat_session_id ORDER BY created_at DESC LIMIT 1) a ON TRUE
    LEFT JOIN LATERAL (SELECT refresh_token FROM compat_refresh_tokens
      WHERE compat_session_id = s.compat_session_id AND consumed_at IS NULL
      ORDER BY created_at DESC LIMIT 1) r ON TRUE
    WHERE finished_at IS NULL`,
};

async function addLegacySessions(run: Import, source: Source): Promise<void> {
  const { subject } = LEGACY_SESSIONS;
  type Row = TokenRow & { device_id: string | null };
  for await (const row of readMas<Row>(run, source, LEGACY_SESSIONS)) {
    const userKey = findActiveOwner(run, subject, row.userId);
    if (!userKey) continue;
    addTokens(run, ensureDevice(run, userKey, row.device_id), row);
    tally(run, subject);
  }
}

export const OAUTH_SESSIONS: MasRows = {
  subject: "OAuth sessions in MAS",
  sql: `SELECT username, oauth2_client_id AS client, token_endpoint_auth_method AS client_auth,
      array_to_string(scope_list, ' ') AS scope, access_token, expires_at, refresh_token
    FROM oauth2_sessions s JOIN users USING (user_id) JOIN oauth2_clients USING (oauth2_client_id)
    LEFT JOIN LATERAL (SELECT access_token, expires_at FROM oauth2_access_tokens
      WHERE oauth2_session_id = s.oauth2_session_id AND revoked_at IS NULL
      ORDER BY created_at DESC LIMIT 1) a ON TRUE
    LEFT JOIN LATERAL (SELECT refresh_token FROM oauth2_refresh_tokens
      WHERE oauth2_session_id = s.oauth2_session_id AND consumed_at IS NULL AND revoked_at IS NULL
      ORDER BY created_at DESC LIMIT 1) r ON TRUE
    WHERE finished_at IS NULL ORDER BY s.created_at DESC`,
};

type OAuthRow = TokenRow & Record<"userId" | "client" | "client_auth" | "scope", string>;

const NOT_MATRIX = "their scopes do not give the use of a Matrix account";

const hasApiScope = (scope: string): boolean =>
  scope.split(" ").some((token) => token !== "openid" && SUPPORTED_SCOPES.includes(token));

function addOAuthSession(run: Import, row: OAuthRow): void {
  const [{ draft, report }, { subject }, example] = [run, OAUTH_SESSIONS, row.userId];
  if (!hasApiScope(row.scope)) return report.leaveOut(subject, NOT_MATRIX, example);
  if (row.client_auth !== "none")
    return report.leaveOut(subject, "Myelin cannot check their clients' secrets", example);
  const scope = readOrLeaveOut(run, { subject, example }, () => parseScope(row.scope));
  const userKey = scope && findActiveOwner(run, subject, row.userId);
  if (!userKey) return;
  const deviceKey = ensureDevice(run, userKey, scope.deviceId);
  if (draft.get("SELECT 1 FROM oauth_logins WHERE device_key = ?", deviceKey))
    return report.leaveOut(subject, "their devices have newer ones", example);
  draft.insert("oauth_logins", {
    device_key: deviceKey,
    // The refresh token has no dot, so the whole of it is the part that its successors share.
    login_hash: digest(row.refresh_token ?? randomToken(32)),
    client_id: ulidOf(row.client),
    scope: scope.text,
  });
  addTokens(run, deviceKey, row);
  tally(run, subject);
  report.note(
    "Apps that signed in through OAuth renew their tokens at the host name of matrix-authentication-service. Point that name at Myelin too, or they must sign in again.",
  );
}

export const PERSONAL_TOKENS: MasRows = {
  subject: "personal access tokens in MAS",
  newTable: "personal_sessions",
  sql: `SELECT actor.username, owner.username AS owner, array_to_string(scope_list, ' ') AS scope,
      access_token_sha256 AS sha256, expires_at
    FROM personal_access_tokens t JOIN personal_sessions s USING (personal_session_id)
    JOIN users actor ON actor.user_id = actor_user_id
    LEFT JOIN users owner ON owner.user_id = owner_user_id
    WHERE t.revoked_at IS NULL AND s.revoked_at IS NULL`,
};

interface PersonalRow {
  userId: string;
  username: string;
  /** The user who made it, unless an OAuth client did. */
  owner: string | null;
  scope: string;
  sha256: Uint8Array;
  expires_at: number | null;
}

function addPersonalToken(run: Import, row: PersonalRow): void {
  const [{ config, draft, report }, { subject }] = [run, PERSONAL_TOKENS];
  if (!hasApiScope(row.scope)) return report.leaveOut(subject, NOT_MATRIX, row.userId);
  if ((row.expires_at ?? Infinity) <= Date.now())
    return report.leaveOut(subject, "they have expired", row.userId);
  const userKey = findActiveOwner(run, subject, row.userId);
  if (!userKey) return;
  const isForAnother = row.owner !== null && row.owner !== row.username;
  const adminKey = draft.count(
    "SELECT user_key FROM users WHERE user_id = ? AND admin AND NOT locked",
    `@${row.owner}:${config.serverName}`,
  );
  if (isForAnother && !adminKey)
    return report.leaveOut(subject, "they were made by users who are admins no more", row.userId);
  const deviceKey = ensureDevice(run, userKey, /client:device:(\S+)/.exec(row.scope)?.[1] ?? null);
  if (isForAnother)
    draft.insert("admin_logins", { device_key: deviceKey, admin_key: adminKey }, "IGNORE");
  const tokenHash = Buffer.from(row.sha256).toString("base64url");
  addSession(run, {
    deviceKey,
    tokenHash,
    expiresAt: row.expires_at,
    refreshToken: null,
    replaces: null,
  });
  tally(run, subject);
}

/** A user with a session that may use their account, but not an admin's rights. */
const lackingAdminScope = ({ sql }: MasRows): string => `SELECT username FROM (${sql}) AS sessions
  WHERE scope LIKE '%client:api:*%' AND ' ' || scope || ' ' NOT LIKE '% urn:synapse:admin:* %'`;

/**
 * MAS gives an admin's rights to single sessions, and Myelin to all of an account's. To end the
 * other sessions would cost their devices' keys, so it is the account that goes without the rights.
 */
async function withholdAdmin(run: Import, source: Source): Promise<void> {
  const scoped = await presentIn(source, [OAUTH_SESSIONS, PERSONAL_TOKENS]);
  const legacy = `SELECT DISTINCT username FROM (${LEGACY_SESSIONS.sql}) AS sessions WHERE NOT is_synapse_admin`;
  const sql = [legacy, ...scoped.map(lackingAdminScope)].join(" UNION ");
  for await (const { username } of source.rows<{ username: string }>(sql)) {
    const userId = `@${username}:${run.config.serverName}`;
    if (run.draft.run("UPDATE users SET admin = 0 WHERE user_id = ? AND admin", userId)) {
      run.report.note(
        `${userId} is not an admin, since apps that had none of an admin's rights would have gained them. If you trust every app that is signed in there, run myelin user make-admin.`,
      );
    }
  }
}

export async function addMasSessions(run: Import, source: Source): Promise<void> {
  await addLegacySessions(run, source);
  for await (const row of readMas<OAuthRow>(run, source, OAUTH_SESSIONS)) addOAuthSession(run, row);
  for await (const row of readMas<PersonalRow>(run, source, PERSONAL_TOKENS))
    addPersonalToken(run, row);
  await withholdAdmin(run, source);
}
