// Synapse keeps the content of redacted events for a while or for ever, and hides it at
// each read. Myelin keeps only the redacted form.
import { exactJson } from "../../../src/protocol/canonical-json.ts";
import { serverNameOf, type UserId } from "../../../src/protocol/identifiers.ts";
import { redact } from "../../../src/protocol/redaction.ts";
import type { Converter, Import } from "../frame/converter.ts";
import type { Draft } from "../frame/draft.ts";
import { findNode, IS_NODE, type Node } from "./nodes.ts";
import { findRoom, readPdu, type Room } from "./rooms.ts";

const serverOf = ({ sender }: Node): string => serverNameOf(sender as UserId);

export function erase(draft: Draft, room: Room, key: number, by?: Node): void {
  const json = exactJson(redact(readPdu(draft, key), room.rules));
  draft.run("UPDATE event_json SET json = ? WHERE event_key = ?", json, key);
  draft.run("DELETE FROM children WHERE event_key = ?", key);
  draft.run(
    `UPDATE nodes SET contains_url = 0, redacted_by = coalesce(redacted_by, ?) WHERE ${IS_NODE}`,
    by?.event_key,
    room.key,
    key,
  );
}

interface RedactionRow {
  room_id: string;
  event_id: string;
  redacts: string;
  internal_metadata: string;
}

const REDACTIONS = `
  SELECT e.room_id, r.event_id, r.redacts, j.internal_metadata FROM redactions AS r
  JOIN events AS e ON e.event_id = r.event_id JOIN event_json AS j ON j.event_id = r.event_id
  ORDER BY e.stream_ordering`;

function applyRedaction(draft: Draft, row: RedactionRow): void {
  const room = findRoom(draft, row.room_id);
  const redaction = room && findNode(draft, room.key, row.event_id);
  if (!redaction || redaction.outcome === "rejected") return;
  // Synapse sets this if the sender lacked the power to redact other servers' events.
  const metadata = JSON.parse(row.internal_metadata) as { recheck_redaction?: boolean };
  const onlyFrom = metadata.recheck_redaction ? serverOf(redaction) : undefined;
  const target = findNode(draft, room.key, row.redacts);
  if (target) {
    if (target.type === "m.room.create" || (onlyFrom && onlyFrom !== serverOf(target))) return;
    erase(draft, room, target.event_key, redaction);
  } else {
    draft.insert("waiting_redactions", {
      room_key: room.key,
      target_id: row.redacts,
      event_key: redaction.event_key,
      only_from: onlyFrom,
    });
    if (onlyFrom) return;
  }
  const show = `UPDATE nodes SET is_shown = outcome = 'accepted' WHERE ${IS_NODE}`;
  draft.run(show, room.key, redaction.event_key);
}

interface BanRow {
  room_id: string;
  user_id: string;
  redacting_event_id: string;
  redact_end_ordering: number | null;
}

/** A kick or a ban may redact all of its target's events (MSC4293). */
async function applyBans({ source, draft }: Import): Promise<void> {
  if (!(await source.has("room_ban_redactions"))) return;
  for await (const row of source.rows<BanRow>("SELECT * FROM room_ban_redactions")) {
    const room = findRoom(draft, row.room_id);
    const ban = room && findNode(draft, room.key, row.redacting_event_id);
    if (!ban || ban.outcome === "rejected") continue;
    draft.run(
      "CREATE INDEX IF NOT EXISTS work.nodes_by_sender ON nodes (room_key, sender, ordering)",
    );
    const targets = draft.iterate<Node>(
      `SELECT event_key FROM nodes INDEXED BY nodes_by_sender WHERE room_key = ? AND sender = ? AND type != 'm.room.create'
         AND ordering < ?`,
      room.key,
      row.user_id,
      row.redact_end_ordering ?? Number.MAX_SAFE_INTEGER,
    );
    for (const { event_key } of targets) erase(draft, room, event_key, ban);
  }
}

export const redactions: Converter = {
  name: "Redactions",
  async convert(run) {
    for await (const row of run.source.rows<RedactionRow>(REDACTIONS))
      applyRedaction(run.draft, row);
    await applyBans(run);
  },
};
