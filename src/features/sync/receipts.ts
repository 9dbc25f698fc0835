import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { type Receipt, receiptEvent } from "../../protocol/receipts.ts";
import { joinedRoomsAmong, joinedRoomsChangedSince } from "../../store/joined-rooms.ts";
import { listLatestReceipts, listReceiptsSince, type RoomReceipts } from "../../store/receipts.ts";
import { known, type Query } from "../../store/sql.ts";
import type { RoomPart, Section } from "./section.ts";

const NONE: Query<RoomReceipts> = known(new Map());

export const withoutIgnored = (
  receipts: readonly Receipt[],
  viewer: UserId,
  ignored: ReadonlySet<string>,
): Receipt[] => receipts.filter(({ userId }) => userId === viewer || !ignored.has(userId));

/** New receipts, and the standing ones of rooms that are new to the client. */
export const receiptsSection: Section = ({ viewer: { userId, userKey }, since }) => {
  const changes =
    since === undefined
      ? NONE
      : listReceiptsSince(userId, joinedRoomsChangedSince(userKey, since), since);

  return changes.map((changed) => ({ head, plans, ignored }) => {
    const whole = plans
      .filter(({ section, fullState }) => section === "join" && fullState)
      .map(({ room }) => room.roomKey);
    const standing =
      whole.length === 0
        ? NONE
        : listLatestReceipts(userId, joinedRoomsAmong(userKey, whole), head);

    const partFor = (receipts: readonly Receipt[]): RoomPart => {
      const wanted = withoutIgnored(receipts, userId, ignored);
      return {
        ephemeral: wanted.length > 0 ? [receiptEvent(wanted)] : [],
        // The user's own receipt changes their unread counts, even if their filter hides receipts.
        hasNews: wanted.some((one) => one.userId === userId),
      };
    };
    return standing.map((latest) => {
      const rooms = new Map<RoomId, RoomPart>();
      for (const [roomId, receipts] of [...changed, ...latest])
        rooms.set(roomId, partFor(receipts));
      return { rooms };
    });
  });
};
