import server from "../../../migrations/0001_server.sql";
import accounts from "../../../migrations/0002_accounts.sql";
import userData from "../../../migrations/0003_user_data.sql";
import rooms from "../../../migrations/0004_rooms.sql";
import deviceKeys from "../../../migrations/0005_device_keys.sql";
import keyBackups from "../../../migrations/0006_key_backups.sql";
import presence from "../../../migrations/0007_presence.sql";
import receipts from "../../../migrations/0008_receipts.sql";
import relations from "../../../migrations/0009_relations.sql";
import media from "../../../migrations/0010_media.sql";
import serverKeys from "../../../migrations/0011_server_keys.sql";
import lapsedServers from "../../../migrations/0012_lapsed_servers.sql";
import oauth from "../../../migrations/0013_oauth.sql";
import pushers from "../../../migrations/0014_pushers.sql";
import admin from "../../../migrations/0015_admin.sql";
import reports from "../../../migrations/0016_reports.sql";
import moderation from "../../../migrations/0017_moderation.sql";
import appservices from "../../../migrations/0018_bridges.sql";
import delayedEvents from "../../../migrations/0019_delayed_events.sql";
import sso from "../../../migrations/0020_sign_on.sql";
import directories from "../../../migrations/0021_directories.sql";
import addresses from "../../../migrations/0022_addresses.sql";
import previews from "../../../migrations/0023_previews.sql";
import adminLogins from "../../../migrations/0024_admin_logins.sql";
import deletion from "../../../migrations/0025_deletion.sql";
import unverifiedEvents from "../../../migrations/0026_unverified_events.sql";
import unconfirmedMemberships from "../../../migrations/0027_unconfirmed_memberships.sql";
import forms from "../../../migrations/0028_forms.sql";
import reportedText from "../../../migrations/0029_reported_text.sql";
import forks from "../../../migrations/0030_forks.sql";
import fileEvents from "../../../migrations/0031_file_events.sql";
import keyCache from "../../../migrations/0032_key_cache.sql";
import allowances from "../../../migrations/0033_allowances.sql";
import mediaCache from "../../../migrations/0034_media_cache.sql";
import oauthRequests from "../../../migrations/0035_oauth_requests.sql";
import adminDelays from "../../../migrations/0036_admin_delays.sql";
import pagingIndexes from "../../../migrations/0037_paging_indexes.sql";
import dueWakes from "../../../migrations/0038_due_wakes.sql";
import segments from "../../../migrations/0039_segments.sql";
import headroom from "../../../migrations/0040_headroom.sql";
import oldVerifyKeys from "../../../migrations/0041_old_verify_keys.sql";
import capitals from "../../../migrations/0042_capitals.sql";
import scopedTokens from "../../../migrations/0043_scoped_tokens.sql";
import autoJoins from "../../../migrations/0044_auto_joins.sql";
import adminTools from "../../../migrations/0045_admin_tools.sql";
import keySegments from "../../../migrations/0046_key_segments.sql";
import snapshots from "../../../migrations/0047_snapshots.sql";
import ssoSessions from "../../../migrations/0048_sso_sessions.sql";
import health from "../../../migrations/0049_health.sql";
import partialState from "../../../migrations/0050_partial_state.sql";
import pusherSwitch from "../../../migrations/0051_pusher_switch.sql";
import stickyEvents from "../../../migrations/0052_sticky_events.sql";
import threadSubscriptions from "../../../migrations/0053_thread_subscriptions.sql";
import delegatedLeaves from "../../../migrations/0054_delegated_leaves.sql";
import profileChanges from "../../../migrations/0055_profile_changes.sql";
import emailPushers from "../../../migrations/0056_email_pushers.sql";
import banRedactions from "../../../migrations/0057_ban_redactions.sql";
import roomRetention from "../../../migrations/0058_room_retention.sql";
import { type Database, DatabaseError, violates } from "./database.ts";
import { type Query, Sql, sql, together } from "./sql.ts";

export const MIGRATIONS: Record<string, string> = {
  "0001_server.sql": server,
  "0002_accounts.sql": accounts,
  "0003_user_data.sql": userData,
  "0004_rooms.sql": rooms,
  "0005_device_keys.sql": deviceKeys,
  "0006_key_backups.sql": keyBackups,
  "0007_presence.sql": presence,
  "0008_receipts.sql": receipts,
  "0009_relations.sql": relations,
  "0010_media.sql": media,
  "0011_server_keys.sql": serverKeys,
  "0012_lapsed_servers.sql": lapsedServers,
  "0013_oauth.sql": oauth,
  "0014_pushers.sql": pushers,
  "0015_admin.sql": admin,
  "0016_reports.sql": reports,
  "0017_moderation.sql": moderation,
  "0018_bridges.sql": appservices,
  "0019_delayed_events.sql": delayedEvents,
  "0020_sign_on.sql": sso,
  "0021_directories.sql": directories,
  "0022_addresses.sql": addresses,
  "0023_previews.sql": previews,
  "0024_admin_logins.sql": adminLogins,
  "0025_deletion.sql": deletion,
  "0026_unverified_events.sql": unverifiedEvents,
  "0027_unconfirmed_memberships.sql": unconfirmedMemberships,
  "0028_forms.sql": forms,
  "0029_reported_text.sql": reportedText,
  "0030_forks.sql": forks,
  "0031_file_events.sql": fileEvents,
  "0032_key_cache.sql": keyCache,
  "0033_allowances.sql": allowances,
  "0034_media_cache.sql": mediaCache,
  "0035_oauth_requests.sql": oauthRequests,
  "0036_admin_delays.sql": adminDelays,
  "0037_paging_indexes.sql": pagingIndexes,
  "0038_due_wakes.sql": dueWakes,
  "0039_segments.sql": segments,
  "0040_headroom.sql": headroom,
  "0041_old_verify_keys.sql": oldVerifyKeys,
  "0042_capitals.sql": capitals,
  "0043_scoped_tokens.sql": scopedTokens,
  "0044_auto_joins.sql": autoJoins,
  "0045_admin_tools.sql": adminTools,
  "0046_key_segments.sql": keySegments,
  "0047_snapshots.sql": snapshots,
  "0048_sso_sessions.sql": ssoSessions,
  "0049_health.sql": health,
  "0050_partial_state.sql": partialState,
  "0051_pusher_switch.sql": pusherSwitch,
  "0052_sticky_events.sql": stickyEvents,
  "0053_thread_subscriptions.sql": threadSubscriptions,
  "0054_delegated_leaves.sql": delegatedLeaves,
  "0055_profile_changes.sql": profileChanges,
  "0056_email_pushers.sql": emailPushers,
  "0057_ban_redactions.sql": banRedactions,
  "0058_room_retention.sql": roomRetention,
};

/** A migration keeps its comments on lines of their own and ends each statement with a line. */
const statementsOf = (file: string): Sql[] =>
  file
    .replaceAll(/^\s*--.*$/gm, "")
    .split(/;\s*$/m)
    .filter((text) => text.trim() !== "")
    .map((text) => new Sql(text.trim(), []));

export const MIGRATION_NAMES = Object.keys(MIGRATIONS);

/**
 * Applies one migration. Its name is recorded first, which fails the batch if it has already been
 * applied.
 */
export const applyMigration = (name: string): Query<unknown> =>
  together(
    [
      sql`INSERT INTO d1_migrations (name) VALUES (${name})`,
      ...statementsOf(MIGRATIONS[name] ?? ""),
    ].map((statement) => statement.changes()),
  );

/**
 * Lists the applied migrations. Every new isolate does this, so it reads before it tries to create
 * the table: D1 retries a read that fails in transit, but never a write.
 */
async function listApplied(db: Database): Promise<{ name: string }[]> {
  try {
    return await db.run(sql`SELECT name FROM d1_migrations`.all<{ name: string }>());
  } catch (error) {
    if (!(error instanceof DatabaseError && error.isMissingSchema)) throw error;
  }
  await db.run(
    sql`CREATE TABLE IF NOT EXISTS d1_migrations (
      id INTEGER PRIMARY KEY AUTOINCREMENT,
      name TEXT UNIQUE,
      applied_at TIMESTAMP DEFAULT CURRENT_TIMESTAMP NOT NULL
    )`.changes(),
  );
  return [];
}

/** What a migration may delete for space: this many rows, up to so many times. */
const SPACE = { rows: 2000, attempts: 10 };

/**
 * Frees some pages, and says whether it could. A full database must be migrated before its history
 * can move, so it gives up what is missed least: old transaction IDs, and then unread counts.
 */
async function makeSpace(db: Database): Promise<boolean> {
  for (const table of [sql`transactions`, sql`notifications`]) {
    const deletion = sql`DELETE FROM ${table} LIMIT ${SPACE.rows}`;
    if ((await db.run(deletion.changes())) > 0) return true;
  }
  return false;
}

async function applyOnce(db: Database, name: string, attempt = 1): Promise<void> {
  try {
    await db.run(applyMigration(name));
  } catch (error) {
    // Another isolate recorded the migration first, and its batch applied the whole file.
    if (violates(error, "d1_migrations.name")) return;
    const mayRetry = error instanceof DatabaseError && error.isFull && attempt <= SPACE.attempts;
    if (!mayRetry || !(await makeSpace(db))) throw error;
    await applyOnce(db, name, attempt + 1);
  }
}

/** Applies what is pending, and records it where `wrangler d1 migrations` would. */
export async function migrate(db: Database): Promise<void> {
  const applied = await listApplied(db);
  for (const name of MIGRATION_NAMES) {
    if (!applied.some((row) => row.name === name)) await applyOnce(db, name);
  }
}
