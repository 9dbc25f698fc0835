// The receipts extension (MSC3960).
import { type Receipt, receiptEvent } from "../../protocol/receipts.ts";
import { joinedRoomsAmong } from "../../store/joined-rooms.ts";
import { listLatestReceipts, listReceiptsSince } from "../../store/receipts.ts";
import { known, type Query, type Sql, together } from "../../store/sql.ts";
import { withoutIgnored } from "../sync/receipts.ts";
import { eventPerRoom, type Extension } from "./extension.ts";
import { inScope, type SlidingPlan } from "./plan.ts";
import type { SlidingRequest } from "./request.ts";
import type { RoomReading } from "./rooms.ts";
import type { Survey } from "./survey.ts";

/** New receipts and, for a timeline that reaches back, the standing ones on its events. */
export function readReceipts(
  { viewer: { userId, userKey }, wishes }: SlidingRequest,
  { head, changes, ignored }: Survey,
  plans: readonly SlidingPlan[],
): Query<(readings: readonly RoomReading[]) => Extension | undefined> {
  if (!wishes.receipts) return known(() => undefined);
  const covered = plans.filter((plan) => plan.section === "join" && inScope(wishes.receipts, plan));
  const tableOf = (some: readonly SlidingPlan[]): Sql =>
    joinedRoomsAmong(
      userKey,
      some.map(({ room }) => room.roomKey),
    );
  const fresh = covered.filter(({ sent, expands }) => expands || sent?.receipts === undefined);
  const pausedAt = ({ sent }: SlidingPlan): number =>
    typeof sent?.receipts === "number" ? sent.receipts : Infinity;
  const behind = covered.filter((plan) => plan.room.position > pausedAt(plan));

  return together({
    standing:
      fresh.length > 0 ? listLatestReceipts(userId, tableOf(fresh), head) : known(undefined),
    // One position for all may repeat a few receipts, which does no harm.
    missed:
      behind.length > 0
        ? listReceiptsSince(userId, tableOf(behind), Math.min(...behind.map(pausedAt)))
        : known(undefined),
  }).map(({ standing, missed }) => (readings) => {
    const timelines = new Map(readings.map(({ plan, timeline }) => [plan, timeline.events]));
    return eventPerRoom(
      covered.flatMap((plan) => {
        const { roomId } = plan.room;
        const reachesBack = plan.fullState || plan.expands;
        const eventIds = new Set(timelines.get(plan)?.map(({ view }) => view.id));
        const isOfUse = (receipt: Receipt): boolean =>
          !reachesBack || receipt.userId === userId || eventIds.has(receipt.eventId);
        const receipts = [
          ...(standing?.get(roomId) ?? []).filter(isOfUse),
          ...(missed?.get(roomId) ?? changes.receipts.get(roomId) ?? []),
        ];
        const wanted = withoutIgnored(receipts, userId, ignored);
        return wanted.length > 0 ? [[roomId, receiptEvent(wanted)] as const] : [];
      }),
    );
  });
}
