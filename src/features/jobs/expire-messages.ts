import { DAY_MS } from "../../platform/limits/upkeep.ts";
import { exactJson } from "../../protocol/canonical-json.ts";
import { redact } from "../../protocol/redaction.ts";
import { findRoomRules } from "../../protocol/room-versions.ts";
import { parsePdu } from "../../store/events.ts";
import {
  eraseMessages,
  hasOldEvents,
  listOldEvents,
  markExpiredTo,
} from "../../store/retention.ts";
import type { Server } from "../server.ts";
import type { Progress } from "./job.ts";
import { startJob } from "./start.ts";

/** Messages that had arrived by this time have expired. Undefined if they never do. */
function cutOff({ settings: { MESSAGE_RETENTION_DAYS: days } }: Server): number | undefined {
  return days > 0 ? Date.now() - days * DAY_MS : undefined;
}

export async function startExpiryIfDue(server: Server): Promise<void> {
  const time = cutOff(server);
  if (time !== undefined && (await server.db.run(hasOldEvents(time))))
    await startJob(server, { kind: "expire-messages" });
}

/** Erases old messages as a redaction would, so their hashes and signatures still hold. */
export async function expireMessages(
  server: Server,
): Promise<Progress<"expire-messages"> | undefined> {
  const time = cutOff(server);
  const events = time === undefined ? [] : await server.db.run(listOldEvents(time));
  const last = events.at(-1);
  if (!last) return undefined;
  const erased = events.flatMap(({ key, roomId, version, json }) => {
    const rules = findRoomRules(version);
    return json && rules ? { key, roomId, json: exactJson(redact(parsePdu(json), rules)) } : [];
  });
  await server.db.batch([eraseMessages(erased), markExpiredTo(last.key)]);
  return { after: last.key };
}
