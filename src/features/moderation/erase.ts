import { exactJson } from "../../protocol/canonical-json.ts";
import { redact } from "../../protocol/redaction.ts";
import { findRoomRules } from "../../protocol/room-versions.ts";
import { parsePdu } from "../../store/events.ts";
import { eraseMessages, type OldEvent } from "../../store/retention.ts";
import type { Query } from "../../store/sql.ts";

/** Erases messages as a redaction would, so their hashes and signatures still hold. */
export const erase = (events: readonly OldEvent[]): Query<unknown> =>
  eraseMessages(
    events.flatMap(({ key, roomId, version, json }) => {
      const rules = findRoomRules(version);
      return json && rules ? { key, roomId, json: exactJson(redact(parsePdu(json), rules)) } : [];
    }),
  );
