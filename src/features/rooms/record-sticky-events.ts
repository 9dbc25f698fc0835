// The commit hook that keeps the table of sticky events.
// https://github.com/matrix-org/matrix-spec-proposals/pull/4354
import { stateKeysOf } from "../../core/room/build.ts";
import type { CommitHook } from "../../core/room/commit-hook.ts";
import { findUnmetPolicy } from "../../core/room/policy.ts";
import type { WorkingRoom } from "../../core/room/working-room.ts";
import { stickyMsLeft } from "../../protocol/events.ts";
import { serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import { readPowerLevels } from "../../protocol/power-levels.ts";
import type { StoredEvent } from "../../store/room/events.ts";
import {
  listHeldStickyEvents,
  putStickyEvents,
  type StickyRow,
} from "../../store/room/sticky-events.ts";

export const stickyEventsHook: CommitHook = { beforeCommit: recordStickyEvents };

const OUT = new Set(["leave", "ban"]);

/** Clients apply a redaction unchecked, so it reaches them only in a timeline. */
const isSticky = ({ pdu }: StoredEvent): boolean =>
  stickyMsLeft(pdu) > 0 && pdu.type !== "m.room.redaction";

async function recordStickyEvents(room: WorkingRoom): Promise<void> {
  const { pending } = room;
  const arrived = [...pending.rows, ...pending.lateEvents].filter(isSticky);
  const events = [...arrived, ...(await findHeldToRecheck(room))];
  if (events.length === 0) return;

  const live = new Map(pending.rows.map(({ id, history }) => [id, history]));
  const rows: StickyRow[] = [];
  for (const event of new Map(events.map((each) => [each.id, each])).values()) {
    const { id, key, pdu } = event;
    const outcome = room.graph.find(id)?.outcome;
    const isAccepted = outcome === "accepted";
    const isOutside = outcome === "soft-failed" || outcome === "outlier";
    if (!isAccepted && !(isOutside && pdu.state_key === undefined)) continue;
    const history = live.get(id);
    // An event that no sync would bring takes a position of its own.
    let position = history?.offset === 0 ? history.position : undefined;
    if (isAccepted || (await isAllowedNow(room, event))) position ??= room.takeSlot();
    rows.push({ key, position, sender: pdu.sender, expiresAt: Date.now() + stickyMsLeft(pdu) });
  }
  if (rows.length > 0) pending.statements.push(putStickyEvents(room.id, rows));
}

/**
 * The held sticky events of the remote users who were out of the room and are back in it, or of
 * anybody once a partial state has become whole.
 */
async function findHeldToRecheck(room: WorkingRoom): Promise<StoredEvent[]> {
  const returners = room.pending.stateChanges
    .filter(({ from, to }) => to?.membership === "join" && OUT.has(from?.membership ?? ""))
    .map(({ stateKey }) => stateKey as UserId)
    .filter((userId) => serverNameOf(userId) !== room.server.name);
  const senders = room.pending.becameWhole ? undefined : returners;
  if (senders?.length === 0) return [];
  const ids = await room.server.db.run(listHeldStickyEvents(room.id, senders));
  await room.graph.load(ids);
  return ids.flatMap((id) => room.graph.find(id) ?? []).filter(isSticky);
}

/** Whether the room's state and its policy server now allow a message from outside the timeline. */
async function isAllowedNow(room: WorkingRoom, event: StoredEvent): Promise<boolean> {
  const { sender, type } = event.pdu;
  await room.load(stateKeysOf(room, event.pdu));
  // `room.state` does not show a membership that a state resolution changes in this commit.
  const change = room.pending.stateChanges.findLast(
    (each) => each.type === "m.room.member" && each.stateKey === sender,
  );
  const power = readPowerLevels(room.state, room.rules);
  return (
    (change ? change.to?.membership : room.membershipOf(sender)) === "join" &&
    power.user(sender) >= power.toSend(type, false) &&
    !(await findUnmetPolicy(room, event.pdu))
  );
}
