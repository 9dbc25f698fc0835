// Synapse's retention settings. Each room's own policy comes with its state.
import { lifetimeUnder } from "../../../src/features/moderation/lifetimes.ts";
import { DAY_MS } from "../../../src/platform/durations.ts";
import { checkSetting, type SettingName } from "../../../src/platform/settings.ts";
import { amountOf, MILLISECONDS, sectionOf } from "../frame/config.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { IS_NODE, type Node } from "./nodes.ts";
import { erase } from "./redactions.ts";
import { listRooms, type Room } from "./rooms.ts";

const OWN_LIFETIMES = `SELECT room_id, max_lifetime
  FROM room_retention JOIN current_state_events USING (event_id, room_id)
  WHERE max_lifetime > 0`;

/** Synapse's settings, in milliseconds. Infinity stands for no lifetime, and for no bound on it. */
interface Policy {
  byDefault: number;
  least: number;
  most: number;
}

/**
 * Lifetimes are rounded up to whole days, and a room's own to at least one, so that no message is
 * erased which Synapse would have kept. One that grows by that is reported.
 */
function setLifetimes(run: Import, { byDefault, least, most }: Policy, own: number[]): void {
  const set = (name: SettingName, ms: number): number => {
    const days = Math.ceil(ms / DAY_MS);
    if (days === 0 || checkSetting(name, String(days))) return Infinity;
    run.draft.insert("settings", { name, value: String(days) });
    run.report.note(`${name}=${days} follows from retention.`);
    return days * DAY_MS;
  };
  const inSynapse = (lifetime: number): number => Math.min(Math.max(lifetime, least), most);
  // Synapse's upper bound spares a room with no lifetime at all, and Myelin's does not.
  const hasDefault = byDefault < Infinity;
  const lifetimes = {
    longest: set("MESSAGE_RETENTION_DAYS", hasDefault ? most : 0),
    usual: set("ROOM_RETENTION_DEFAULT_DAYS", hasDefault ? inSynapse(byDefault) : 0),
    shortest: set("ROOM_RETENTION_MIN_DAYS", Math.max(least, DAY_MS)),
  };
  const isKeptLonger =
    (hasDefault && lifetimes.usual > inSynapse(byDefault)) ||
    own.some((ms) => lifetimeUnder(lifetimes, { max_lifetime: ms }) > inSynapse(ms));
  if (isKeptLonger) run.report.cannotEnforce("retention");
}

/** Expired messages lose their content and leave the timeline, as Myelin's own retention has it. */
function eraseExpired({ draft, report }: Import, room: Room, lifetime: number): void {
  const expired = draft.iterate<Node>(
    "SELECT event_key FROM nodes WHERE room_key = ? AND state_key IS NULL AND sent_at < ? ORDER BY sent_at",
    room.key,
    Date.now() - lifetime,
  );
  for (const { event_key } of expired) {
    erase(draft, room, event_key);
    draft.run(`UPDATE nodes SET is_shown = 0 WHERE ${IS_NODE}`, room.key, event_key);
    report.note("Messages that are past Synapse's retention are erased.");
  }
}

export const retention: Converter = {
  name: "Retention",
  options: ["retention"],
  async convert(run) {
    const options = sectionOf(run.config.options.retention);
    if (!options.enabled) return;
    const msIn = (value: unknown): number | undefined => amountOf(value, MILLISECONDS, 1);
    const policy = {
      byDefault: msIn(sectionOf(options.default_policy).max_lifetime) ?? Infinity,
      least: msIn(options.allowed_lifetime_min) ?? 0,
      most: msIn(options.allowed_lifetime_max) ?? Infinity,
    };
    const rows = await run.source.all<{ room_id: string; max_lifetime: number }>(OWN_LIFETIMES);
    const own = new Map(rows.map((row) => [row.room_id, row.max_lifetime]));
    setLifetimes(run, policy, [...own.values()]);
    for (const room of listRooms(run.draft)) {
      const lifetime = own.get(room.id) ?? policy.byDefault;
      if (lifetime < Infinity) eraseExpired(run, room, Math.max(lifetime, policy.least));
    }
  },
};
