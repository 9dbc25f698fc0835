import { canonicalJson } from "../../../src/protocol/canonical-json.ts";
import { isUserId, serverNameOf } from "../../../src/protocol/identifiers.ts";
import { parseJsonObject } from "../../../src/protocol/json.ts";
import { sectionOf } from "../frame/config.ts";
import type { Converter, Import } from "../frame/converter.ts";
import type { Draft } from "../frame/draft.ts";
import { tally, tallyCount } from "./counting.ts";
import { findOwner } from "./owners.ts";

interface UserRow {
  name: string;
  /** In seconds. */
  creation_ts: number | null;
  admin: number;
  is_guest: number;
  deactivated: number;
  locked: number;
  suspended?: number;
  shadow_banned: number | null;
  user_type: string | null;
  approved: number | null;
  erased: number;
  expires_at: number | null;
}

/** Why Synapse keeps out a user who is not locked. Myelin has only the lock for that. */
function findBar({ config: { options } }: Import, user: UserRow): string | undefined {
  const approval = sectionOf(sectionOf(options.experimental_features).msc3866);
  if (approval.enabled && approval.require_approval_for_new_accounts && user.approved === 0)
    return "Accounts that were waiting for approval";
  if (sectionOf(options.account_validity).enabled && (user.expires_at ?? Infinity) <= Date.now())
    return "Accounts that had expired";
  return undefined;
}

function addUser(run: Import, user: UserRow): void {
  const { draft, report } = run;
  const isClosed = Boolean(user.deactivated);
  const bar = isClosed ? undefined : findBar(run, user);
  if (bar) report.note(`${bar} are locked. An admin can unlock them.`);
  if (user.admin && user.shadow_banned && !isClosed)
    report.note(`${user.name} is under a shadow ban, and so is not an admin.`);
  draft.insert("users", {
    user_id: user.name,
    admin: Boolean(user.admin) && !isClosed && !user.shadow_banned,
    guest: Boolean(user.is_guest),
    locked: Boolean(user.locked) || bar !== undefined,
    suspended: Boolean(user.suspended),
    shadow_banned: Boolean(user.shadow_banned),
    user_type: user.user_type,
    created_at: (user.creation_ts ?? 0) * 1000,
    // Synapse does not record when.
    deactivated_at: isClosed ? Date.now() : null,
    erased_position: user.erased ? draft.nextPosition() : null,
  });
  tally(run, "accounts");
}

/** Synapse lets a bridge's own user and the sender of server notices act without an account. */
const UNREGISTERED = `SELECT user_id FROM (
    SELECT user_id FROM local_current_membership WHERE membership = 'join'
    UNION SELECT user_id FROM local_media_repository
    UNION SELECT user_id FROM devices
  ) AS actors WHERE NOT EXISTS (SELECT 1 FROM users WHERE name = user_id)`;

/** Synapse may have stopped before it took these users out of their rooms. */
async function resumeDeactivations({ source, draft }: Import): Promise<void> {
  const pending = "SELECT user_id FROM users_pending_deactivation";
  for await (const { user_id: userId } of source.rows<{ user_id: string }>(pending)) {
    const userKey = draft.userKey(userId);
    if (userKey) leaveAllRooms(draft, { userId, userKey });
  }
}

/** Lists the job that ends a deactivation. The recovery after the restore starts it. */
export function leaveAllRooms(draft: Draft, user: { userId: string; userKey: number }): void {
  draft.insert("jobs", { name: canonicalJson({ kind: "leave-all-rooms", ...user }) }, "IGNORE");
}

export const users: Converter = {
  name: "Accounts",
  async convert(run) {
    const { config, source, draft, report } = run;
    const isLocal = (id: string): boolean => isUserId(id) && serverNameOf(id) === config.serverName;
    const rows = source.rows<UserRow>(`SELECT users.*, expiration_ts_ms AS expires_at,
        EXISTS (SELECT 1 FROM erased_users WHERE user_id = name) AS erased
      FROM users LEFT JOIN account_validity ON user_id = name ORDER BY creation_ts, name`);
    for await (const user of rows) {
      if (isLocal(user.name)) addUser(run, user);
      else report.leaveOut("accounts", "their IDs are not user IDs of this server", user.name);
    }
    for await (const { user_id } of source.rows<{ user_id: string }>(UNREGISTERED))
      if (isLocal(user_id)) draft.insert("users", { user_id, created_at: Date.now() });
    await resumeDeactivations(run);
  },
  counts: [tallyCount("accounts", "users")],
};

interface ProfileRow {
  /** The localpart. */
  user_id: string;
  displayname: string | null;
  avatar_url: string | null;
  fields?: string | null;
}

export const profiles: Converter = {
  name: "Profiles",
  async convert(run) {
    const { config, source, draft } = run;
    for await (const row of source.rows<ProfileRow>("SELECT * FROM profiles")) {
      const userKey = findOwner(run, "profiles", `@${row.user_id}:${config.serverName}`);
      if (!userKey) continue;
      const fields = JSON.stringify({
        ...parseJsonObject(row.fields ?? "{}"),
        displayname: row.displayname || undefined,
        avatar_url: row.avatar_url || undefined,
      });
      draft.insert("profiles", { user_key: userKey, fields }, "REPLACE");
      tally(run, "profiles");
    }
    // Synapse makes some profiles only when they are first written to.
    draft.run(`INSERT OR IGNORE INTO profiles (user_key, fields)
      SELECT user_key, '{}' FROM users WHERE erased_position IS NULL`);
  },
  counts: [tallyCount("profiles", "profiles")],
};
