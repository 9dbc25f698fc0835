import { isUserId, serverNameOf } from "../../../src/protocol/identifiers.ts";
import { parseJsonObject } from "../../../src/protocol/json.ts";
import { sectionOf } from "../frame/config.ts";
import type { Converter, Import } from "../frame/converter.ts";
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
  if (user.shadow_banned && !isClosed)
    report.note("Myelin has no shadow ban, so users who were under one are suspended.");
  draft.insert("users", {
    user_id: user.name,
    admin: Boolean(user.admin) && !isClosed,
    guest: Boolean(user.is_guest),
    locked: Boolean(user.locked) || bar !== undefined,
    suspended: Boolean(user.suspended) || Boolean(user.shadow_banned),
    created_at: (user.creation_ts ?? 0) * 1000,
    // Synapse does not record when.
    deactivated_at: isClosed ? Date.now() : null,
    erased_position: user.erased ? draft.nextPosition() : null,
  });
}

export const users: Converter = {
  name: "Accounts",
  async convert(run) {
    const { config, source, report } = run;
    const rows = source.rows<UserRow>(`SELECT users.*, expiration_ts_ms AS expires_at,
        EXISTS (SELECT 1 FROM erased_users WHERE user_id = name) AS erased
      FROM users LEFT JOIN account_validity ON user_id = name ORDER BY creation_ts, name`);
    for await (const user of rows) {
      if (isUserId(user.name) && serverNameOf(user.name) === config.serverName) addUser(run, user);
      else report.leaveOut("accounts", "their IDs are not user IDs of this server", user.name);
    }
  },
  counts: [
    {
      subject: "accounts",
      source: "SELECT count(*) FROM users",
      draft: "SELECT count(*) FROM users",
    },
  ],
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
      draft.insert("profiles", { user_key: userKey, fields });
    }
    // Synapse makes some profiles only when they are first written to.
    draft.run(`INSERT OR IGNORE INTO profiles (user_key, fields)
      SELECT user_key, '{}' FROM users WHERE erased_position IS NULL`);
  },
};
