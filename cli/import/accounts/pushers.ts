import { PUSHER_LIMITS } from "../../../src/platform/limits/delivery.ts";
import { randomToken } from "../../../src/platform/random.ts";
import { canonicalEmail } from "../../../src/protocol/third-party.ts";
import { isPrivateHost } from "../../../src/remote/addresses.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { readObject, readOrLeaveOut, rowCount } from "./counting.ts";
import { findActiveOwner, findDevice } from "./owners.ts";

const SUBJECT = "pushers";

interface PusherRow {
  user_id: string;
  device_id: string | null;
  kind: string;
  enabled: number | null;
  app_id: string;
  pushkey: string;
  app_display_name: string;
  device_display_name: string;
  profile_tag: string | null;
  lang: string | null;
  data: string;
  ts: number;
}

/** An old pusher names the access token that set it, and not the device. */
const PUSHERS = `SELECT user_name AS user_id, coalesce(p.device_id, a.device_id) AS device_id, kind,
    enabled, app_id, pushkey, app_display_name, device_display_name, profile_tag, lang, data, ts
  FROM pushers p LEFT JOIN access_tokens a ON a.id = p.access_token ORDER BY ts DESC`;

/** The columns that both kinds of pusher have. */
const settingsOf = (row: PusherRow): Record<string, string | number | null> => ({
  app_display_name: row.app_display_name,
  device_display_name: row.device_display_name,
  profile_tag: row.profile_tag || null,
  lang: row.lang ?? "en",
  data: row.data,
  enabled: row.enabled ?? 1,
});

function addEmailPusher(run: Import, row: PusherRow): void {
  const { draft, report } = run;
  const [example, address] = [row.user_id, canonicalEmail(row.pushkey)];
  const userKey = findActiveOwner(run, SUBJECT, example);
  if (!userKey) return;
  if (
    !draft.get("SELECT 1 FROM email_addresses WHERE address = ? AND user_key = ?", address, userKey)
  )
    return report.leaveOut(SUBJECT, "their email addresses are not their owners'", example);
  if (draft.get("SELECT 1 FROM email_pushers WHERE address = ?", address))
    return report.leaveOut(SUBJECT, "each email address keeps its latest", example);
  if (!readOrLeaveOut(run, { subject: SUBJECT, example }, () => readObject(row.data))) return;
  report.note("Some users get notifications by email. Myelin sends none until email is set up.");
  draft.insert("email_pushers", {
    ...settingsOf(row),
    address,
    unsubscribe_token: randomToken(24),
    position: draft.nextPosition(),
  });
}

function addPusher(run: Import, row: PusherRow): void {
  const { draft, report } = run;
  const example = row.user_id;
  if (row.kind === "email") return addEmailPusher(run, row);
  if (row.kind !== "http") return report.leaveOut(SUBJECT, "they are of an unknown kind", example);
  const deviceKey = findDevice(run, SUBJECT, row);
  if (!deviceKey) return;
  const url = readOrLeaveOut(
    run,
    { subject: SUBJECT, example },
    () => new URL(readObject(row.data).url as string),
  );
  if (!url) return;
  const [userKey, most] = [draft.userKey(row.user_id), PUSHER_LIMITS.pushersPerUser];
  if (draft.count("SELECT count(*) FROM pushers WHERE user_key = ?", userKey) >= most)
    return report.leaveOut(SUBJECT, `each user keeps their latest ${most}`, example);
  if (isPrivateHost(url))
    report.note(
      "Some push gateways have private addresses. Only a local server with ALLOW_PRIVATE_ADDRESSES can reach them.",
    );
  draft.insert("pushers", {
    ...settingsOf(row),
    pusher_id: randomToken(12),
    user_key: userKey,
    device_key: deviceKey,
    app_id: row.app_id,
    pushkey: row.pushkey,
    updated_at: row.ts,
    since: draft.nextPosition(),
  });
}

export const pushers: Converter = {
  name: "Pushers",
  async convert(run) {
    for await (const row of run.source.rows<PusherRow>(PUSHERS)) addPusher(run, row);
  },
  counts: [
    rowCount(SUBJECT, "pushers", "(SELECT 1 FROM pushers UNION ALL SELECT 1 FROM email_pushers)"),
  ],
};
