// Synapse has a lifetime for each room's messages, and Myelin has one for all rooms.
import { DAY_MS } from "../../../src/platform/durations.ts";
import { checkSetting } from "../../../src/platform/settings.ts";
import { amountOf, MILLISECONDS, sectionOf } from "../frame/config.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { IS_NODE, type Node } from "./nodes.ts";
import { erase } from "./redactions.ts";
import { listRooms, type Room } from "./rooms.ts";

const OWN_LIFETIMES = `SELECT room_id, max_lifetime
  FROM room_retention JOIN current_state_events USING (event_id, room_id)
  WHERE max_lifetime IS NOT NULL`;

/** Sets the longest of the lifetimes, so that no message is erased which Synapse would have kept. */
function setLongest(run: Import, lifetimes: Set<number>): void {
  const days = Math.ceil(Math.max(...lifetimes) / DAY_MS);
  const [name, value] = ["MESSAGE_RETENTION_DAYS", String(days)];
  const isSet = days > 0 && !checkSetting(name, value);
  if (Math.min(...lifetimes) < (isSet ? days * DAY_MS : Infinity))
    run.report.cannotEnforce("retention");
  if (!isSet) return;
  run.draft.insert("settings", { name, value });
  run.report.note(`${name}=${value} follows from retention, and applies to every room.`);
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
    const { enabled, default_policy } = sectionOf(run.config.options.retention);
    if (!enabled) return;
    const byDefault = amountOf(sectionOf(default_policy).max_lifetime, MILLISECONDS, 1) ?? Infinity;
    const rows = await run.source.all<{ room_id: string; max_lifetime: number }>(OWN_LIFETIMES);
    const own = new Map(rows.map((row) => [row.room_id, row.max_lifetime]));
    setLongest(run, new Set([byDefault, ...own.values()]));
    for (const room of listRooms(run.draft)) {
      const lifetime = own.get(room.id) ?? byDefault;
      if (lifetime < Infinity) eraseExpired(run, room, lifetime);
    }
  },
};
