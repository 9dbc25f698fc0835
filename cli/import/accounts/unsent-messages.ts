// The to-device messages that Synapse had yet to deliver to other servers.
import { exactJson } from "../../../src/protocol/canonical-json.ts";
import { isServerName } from "../../../src/protocol/identifiers.ts";
import type { Converter } from "../frame/converter.ts";
import { queueInOutbox } from "../frame/outboxes.ts";
import { readObject, readOrLeaveOut, tally, tallyCount } from "./counting.ts";

const SUBJECT = "to-device messages for other servers";

export const unsentMessages: Converter = {
  name: "Unsent to-device messages",
  async convert(run) {
    const rows = run.source.rows<{ destination: string; messages_json: string }>(
      "SELECT destination, messages_json FROM device_federation_outbox ORDER BY stream_id",
    );
    for await (const { destination, messages_json } of rows) {
      // Each keeps its message_id, so a server that has had it already ignores it.
      const json = readOrLeaveOut(run, { subject: SUBJECT, example: destination }, () => {
        if (!isServerName(destination)) throw new TypeError("Not a server name");
        return exactJson({ edu_type: "m.direct_to_device", content: readObject(messages_json) });
      });
      if (!json) continue;
      queueInOutbox(run.draft, destination, "edus", {
        after_pdu: 0,
        expires_at: Number.MAX_SAFE_INTEGER,
        bytes: Buffer.byteLength(json),
        json,
      });
      tally(run, SUBJECT);
    }
  },
  counts: [tallyCount(SUBJECT, "device_federation_outbox")],
};
