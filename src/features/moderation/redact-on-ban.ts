// A kick or a ban that redacts its target's messages, with no redaction events.
// https://github.com/matrix-org/matrix-spec-proposals/pull/4293
import { defineJob } from "../../core/jobs/job.ts";
import type { CommitHook } from "../../core/room/commit-hook.ts";
import { submitWrite } from "../../core/room/submit.ts";
import type { WorkingRoom } from "../../core/room/working-room.ts";
import type { Server } from "../../core/server/server.ts";
import type { Pdu } from "../../protocol/events.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { readPowerLevels } from "../../protocol/power-levels.ts";
import { asksToRedactEvents, isRedactedByBan } from "../../protocol/redaction.ts";
import {
  deleteBanRedaction,
  findBanRedaction,
  hasBanRedactions,
  insertBanRedaction,
} from "../../store/moderation/ban-redactions.ts";
import type { HistoryPoint } from "../../store/timeline/timelines.ts";
import { readHistoryOf } from "./user-history.ts";

const REDACTED_PER_STEP = 50;

export const redactOnBanJob = defineJob<{ roomId: RoomId }>("redact-on-ban");

export const redactOnBanHook: CommitHook = {
  async beforeCommit(room) {
    await recordBans(room);
    await redactLateEvents(room);
  },
};

/** Whether a member event asks for redactions, and its sender has the power to make them. */
async function redactsEvents(room: WorkingRoom, member: Pdu): Promise<boolean> {
  if (!asksToRedactEvents(member)) return false;
  await room.load(["m.room.create", "m.room.power_levels"].map((type) => ({ type, stateKey: "" })));
  const power = readPowerLevels(room.state, room.rules);
  const needed = Math.max(power.needed("redact"), power.toSend("m.room.redaction", false));
  return power.user(member.sender) >= needed;
}

async function recordBans(room: WorkingRoom): Promise<void> {
  let isDue = room.pending.becameWhole && (await room.server.db.run(hasBanRedactions(room.id)));
  for (const { id: eventId, pdu, history } of room.pending.rows) {
    if (history?.offset !== 0 || !(await redactsEvents(room, pdu))) continue;
    const ban = { userId: pdu.state_key as UserId, eventId, position: history.position };
    room.pending.statements.push(insertBanRedaction(room.id, ban));
    isDue = true;
  }
  if (isDue) await redactOnBanJob.start(room.server, { roomId: room.id });
}

/** Redacts the backfilled and soft-failed events of those whose current membership asks for it. */
async function redactLateEvents(room: WorkingRoom): Promise<void> {
  const { rows, lateEvents } = room.pending;
  const late = [...lateEvents, ...rows.filter(({ outcome }) => outcome === "soft-failed")].filter(
    ({ pdu }) => isRedactedByBan(pdu),
  );
  await room.load(late.map(({ pdu }) => ({ type: "m.room.member", stateKey: pdu.sender })));
  for (const event of late) {
    const member = room.state("m.room.member", event.pdu.sender);
    if (!member || !(await redactsEvents(room, member.pdu))) continue;
    // A redaction cannot be undone, and a partial state may hide that the moderator is not in the room.
    if (room.partialSince !== null) {
      await room.load([{ type: "m.room.member", stateKey: member.pdu.sender }]);
      if (room.membershipOf(member.pdu.sender) !== "join") continue;
    }
    await room.redact(event, member.key);
  }
}

/** The position of the kick or ban in hand, and the point in history to continue back from. */
type Progress = { ban: number; before: HistoryPoint };

/** One step of the job, which goes back through a room's history for one kick or ban at a time. */
export async function redactOnBan(
  server: Server,
  { roomId }: { roomId: RoomId },
  progress?: Progress,
): Promise<Progress | undefined> {
  const ban = await server.db.run(findBanRedaction(roomId));
  if (!ban) return undefined;
  const { roomKey, userId, eventId, after, position } = ban;
  const before = progress?.ban === position ? progress.before : { position, offset: 0 };
  const { scanned, horizon } = await readHistoryOf(server, userId, { roomKey, ...before });
  const found = scanned
    .filter((row) => row.eventId && row.position > after)
    .slice(0, REDACTED_PER_STEP);
  const targets = found.flatMap((row) => row.eventId ?? []);
  if (targets.length > 0)
    await submitWrite(server, roomId, {
      kind: "ban-redaction",
      by: eventId,
      targets,
      rateLimited: false,
    });

  const last = found[REDACTED_PER_STEP - 1] ?? horizon;
  if (last && last.position > after)
    return { ban: position, before: { position: last.position, offset: last.offset } };
  await server.db.run(deleteBanRedaction(ban));
  return { ban: position, before };
}
