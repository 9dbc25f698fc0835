// A server that may not see a message holds it redacted, and passes it on so to those that ask for
// what they have missed. The sender's own copy may reach them only afterwards.
import { exactJson } from "../../../../protocol/canonical-json.ts";
import type { RoomEvent } from "../../../../protocol/events.ts";
import { matchesContentHash } from "../../../../protocol/pdu-checks.ts";
import { fillInContent, isUnerased } from "../../../../store/withheld-content.ts";
import { indexRelations } from "../../../relations/record.ts";
import type { WorkingRoom } from "../working-room.ts";

/**
 * Replaces a redacted copy of a message with one that matches its hash. Returns whether a commit
 * must come before the event is looked at again. State and redactions are left as they were judged.
 */
export async function fillInIfWithheld(room: WorkingRoom, sent: RoomEvent): Promise<boolean> {
  const held = room.graph.find(sent.id);
  if (!held || held.pdu.state_key !== undefined || held.pdu.type === "m.room.redaction")
    return false;
  const { hashes, signatures } = held.pdu;
  const pdu = { ...sent.pdu, hashes, signatures };
  if (matchesContentHash(held.pdu) || !matchesContentHash(pdu)) return false;
  // The copy, or its redaction, may be among what is yet to be committed.
  if (room.pending.slots > 0) return true;
  if (!(await room.server.db.run(isUnerased(held.key)))) return false;

  room.takeSlot();
  room.pending.statements.push(
    fillInContent(held.key, { json: exactJson(pdu), containsUrl: pdu.content.url !== undefined }),
    indexRelations([{ key: held.key, pdu }]),
  );
  return true;
}
