// Compares what an import has built with its source. The restore then compares the server with that.
import { FOREVER } from "../../src/store/database/stream.ts";
import type { Count, Import } from "./frame/converter.ts";

const FAULT = "Nothing was loaded. This is a fault in Myelin: please report it";

/** How many of a subject have moved. */
export interface Moved {
  subject: string;
  count: number;
}

export async function compareCounts(run: Import, counts: Count[]): Promise<Moved[]> {
  const totals: Moved[] = [];
  for (const { subject, source, draft } of counts) {
    const expected = await (typeof source === "string" ? run.source.count(source) : source(run));
    const moved = typeof draft === "string" ? run.draft.count(draft) : await draft(run);
    const leftOut = run.report.countLeftOut(subject);
    if (moved + leftOut !== expected) {
      throw new Error(
        `Synapse has ${expected} ${subject}, but ${moved} were converted and ${leftOut} left out. ${FAULT}`,
      );
    }
    totals.push({ subject, count: moved });
  }
  return totals;
}

interface StateRow {
  room_id: string;
  type: string;
  state_key: string;
  event_id: string;
}

/**
 * Synapse forgets the current state of a room that all its users have left, so such a room has
 * nothing to compare. A room that stayed behind is in the counts.
 */
export async function compareState({ source, draft, progress }: Import): Promise<void> {
  const findRoom = (roomId: string): number =>
    draft.count("SELECT room_key FROM rooms WHERE room_id = ?", roomId);
  const differs = (roomId: string, how: string): Error =>
    new Error(`The state of ${roomId} is not Synapse's: ${how}. ${FAULT}`);

  const total = await source.count("SELECT count(*) FROM current_state_events");
  let done = 0;
  const state = "SELECT room_id, type, state_key, event_id FROM current_state_events";
  for await (const { room_id, type, state_key, event_id } of source.rows<StateRow>(state)) {
    const roomKey = findRoom(room_id);
    const ours = draft.get<Pick<StateRow, "event_id">>(
      `SELECT event_id FROM room_state AS s JOIN events USING (event_key)
       WHERE s.room_key = ? AND s.type = ? AND s.state_key = ? AND until = ?`,
      roomKey,
      type,
      state_key,
      FOREVER,
    );
    if (roomKey && ours?.event_id !== event_id) throw differs(room_id, `it lacks ${event_id}`);
    progress(++done, total);
  }

  const sizes = "SELECT room_id, count(*) AS size FROM current_state_events GROUP BY room_id";
  for await (const { room_id, size } of source.rows<{ room_id: string; size: number }>(sizes)) {
    const sql = "SELECT count(*) FROM room_state WHERE room_key = ? AND until = ?";
    const ours = draft.count(sql, findRoom(room_id), FOREVER);
    if (ours > size) throw differs(room_id, `it has ${ours} events in place of ${size}`);
  }
}
