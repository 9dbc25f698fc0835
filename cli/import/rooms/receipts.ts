import type { Converter } from "../frame/converter.ts";
import { findNode } from "./nodes.ts";
import { findRoom, touchRoom } from "./rooms.ts";

interface Row {
  room_id: string;
  receipt_type: string;
  user_id: string;
  event_id: string;
  thread_id: string | null;
  data: string;
}

const RECEIPTS = `SELECT room_id, receipt_type, user_id, event_id, thread_id, data
  FROM receipts_linearized ORDER BY stream_id`;

function timeOf({ data }: Row): number {
  const ts = (JSON.parse(data) as { ts?: number } | null)?.ts;
  return Number.isSafeInteger(ts) ? Number(ts) : 0;
}

export const receipts: Converter = {
  name: "Receipts",
  async convert({ source, draft, report }) {
    for await (const row of source.rows<Row>(RECEIPTS)) {
      const { room_id, receipt_type: type, user_id, event_id } = row;
      const leaveOut = (reason: string): void =>
        report.leaveOut("receipts", reason, `${user_id} in ${room_id}`);
      const room = findRoom(draft, room_id);
      const event = room && findNode(draft, room.key, event_id);
      if (!event?.position) {
        leaveOut("their event is not in the history that Synapse holds");
      } else if (type === "m.read" || type === "m.read.private") {
        const key = { room_key: event.room_key, user_id, thread_id: row.thread_id ?? "", type };
        const isSame = "(room_key, user_id, thread_id, type) = (?, ?, ?, ?)";
        if (draft.run(`DELETE FROM receipts WHERE ${isSame}`, ...Object.values(key)))
          leaveOut("later ones replace them");
        const position = draft.nextPosition();
        const place = { event_position: event.position, event_offset: event.backfill_offset };
        draft.insert("receipts", { ...key, ...place, event_id, ts: timeOf(row), position });
        touchRoom(draft, event.room_key, position);
      } else {
        leaveOut("their type is not one of the specification's");
      }
    }
  },
  counts: [
    {
      subject: "receipts",
      source: "SELECT count(*) FROM receipts_linearized",
      draft: "SELECT count(*) FROM receipts",
    },
  ],
};
