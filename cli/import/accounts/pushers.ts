import { PUSHER_LIMITS } from "../../../src/platform/limits/delivery.ts";
import { randomToken } from "../../../src/platform/random.ts";
import { isPrivateHost } from "../../../src/remote/addresses.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { readObject, readOrLeaveOut, rowCount } from "./counting.ts";
import { findDevice } from "./owners.ts";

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

function addPusher(run: Import, row: PusherRow): void {
  const { draft, report } = run;
  const { user_id: example, device_id, kind, enabled, ts, ...settings } = row;
  if (kind !== "http")
    return report.leaveOut(SUBJECT, "Myelin sends no notifications by email", example);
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
    ...settings,
    pusher_id: randomToken(12),
    user_key: userKey,
    device_key: deviceKey,
    profile_tag: row.profile_tag || null,
    lang: row.lang ?? "en",
    enabled: enabled ?? 1,
    updated_at: ts,
    since: draft.nextPosition(),
  });
}

export const pushers: Converter = {
  name: "Pushers",
  async convert(run) {
    for await (const row of run.source.rows<PusherRow>(PUSHERS)) addPusher(run, row);
  },
  counts: [rowCount(SUBJECT, "pushers", "pushers")],
};
