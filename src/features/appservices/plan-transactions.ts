// https://spec.matrix.org/v1.19/application-service-api/#pushing-events
import type { CommitListener } from "../../core/listeners/commit-listener.ts";
import { type OutboxItem, type Slice, sliceEnd, toSlice } from "../../core/outbox/hand-over.ts";
import type { Server } from "../../core/server/server.ts";
import { DAY_MS } from "../../platform/durations.ts";
import type { Appservice } from "../../protocol/appservices/appservice.ts";
import type { RoomAlias, RoomId, UserId } from "../../protocol/identifiers.ts";
import { receiptEvent } from "../../protocol/receipts.ts";
import { outboxNameOf } from "../../store/appservices/queue.ts";
import {
  listMembersSince,
  listMemberJoinedRanges,
  type MemberJoinedRange,
  type NewReceipt,
  readNewEventsAndReceipts,
} from "../../store/appservices/rooms.ts";
import { known, type Query } from "../../store/database/sql.ts";
import type { RoomRange } from "../../store/federation/outgoing.ts";
import type { Remainder } from "../../store/database/table-scans.ts";
import { findWholeAt } from "../../store/room/partial-state.ts";
import { findCurrentState } from "../../store/room/room-state.ts";
import { listAliases } from "../../store/rooms/aliases.ts";
import { whoseSharingChanges } from "./device-lists.ts";

const RECEIPT_LIFETIME_MS = DAY_MS;

/** Sends a room's events and receipts to the application services that are interested in them. */
export const appServicesListener: CommitListener = {
  name: "bridge",
  gathersReceipts: true,
  // An appservice would pass old events on to its network as if they were new.
  needsExactStart: ({ appservices }) => appservices.length > 0,
  readAudience: (server, roomId, cursor) =>
    readRoomAppservices(server, roomId, cursor).map((remainder) => async (db) => {
      const appservices = await remainder(db);
      return {
        isEmpty: () => appservices.length === 0,
        plan: (current, range) => planAppserviceTransactions(current, range, appservices),
      };
    }),
};

/** An application service, and the ranges in which its users were joined to a room. */
interface RoomAppservice {
  appservice: Appservice;
  joinedRanges: MemberJoinedRange[];
}

/**
 * Every application service that has a URL, with its users' joined ranges. A room caches this until
 * its members change.
 */
function readRoomAppservices(
  server: Server,
  roomId: RoomId,
  after: number,
): Query<Remainder<RoomAppservice[]>> {
  const appservices = server.appservices.filter(({ isReachable }) => isReachable);
  if (appservices.length === 0) return known(() => Promise.resolve([]));
  return listMemberJoinedRanges(roomId, after).map((remainder) => async (db) => {
    const all = await remainder(db);
    return appservices.map((appservice) => ({
      appservice,
      joinedRanges: all.filter(({ userId }) => appservice.covers(userId)),
    }));
  });
}

/** A room's aliases, unless they could make no difference to these appservices. */
export const listAliasesFor = (
  appservices: readonly Appservice[],
  roomId: RoomId,
): Query<Remainder<RoomAlias[]>> =>
  appservices.some(({ registration }) => registration.namespaces.aliases.length > 0)
    ? listAliases(roomId)
    : known(() => Promise.resolve([]));

/** Decides which application services get which of a room's next events and receipts. */
async function planAppserviceTransactions(
  server: Server,
  range: RoomRange,
  candidates: readonly RoomAppservice[],
): Promise<Slice> {
  const { roomId } = range;
  const appservices = candidates.map(({ appservice }) => appservice);
  const [readAliases, { events, outOfBand, receipts }, wholeAt] = await server.db.batch([
    listAliasesFor(appservices, roomId),
    readNewEventsAndReceipts(range, {
      receipts: appservices.some(({ wantsEphemeral }) => wantsEphemeral),
    }),
    appservices.some(({ wantsKeys }) => wantsKeys) ? findWholeAt(roomId) : known(0),
  ]);
  const aliases = await readAliases(server.db);

  const plans = candidates.map(({ appservice, joinedRanges }) => {
    const followsRoom = appservice.follows({ roomId, aliases, members: [] });
    const followsAt = (position: number): boolean =>
      followsRoom ||
      joinedRanges.some(({ since, until }) => since <= position && position <= until);
    const relevant = [...events, ...outOfBand]
      .filter(
        ({ position, sender, target }) =>
          followsAt(position) || appservice.covers(sender) || (target && appservice.covers(target)),
      )
      .map((event) => ({
        ...event,
        affected: whoseSharingChanges(appservice, joinedRanges, event),
      }));
    return { appservice, followsAt, relevant };
  });
  const affected = plans.flatMap(({ relevant }) =>
    relevant.flatMap((event) => event.affected ?? []),
  );
  // The members whom a partial state omitted arrive with no event.
  const becameWhole = range.after < wholeAt && wholeAt <= range.upTo;
  if (becameWhole) affected.push("everybody");
  const members = await readEncryptedMembers(server, range, affected);

  const addressed = plans.flatMap(({ appservice, followsAt, relevant }) => {
    const everybody = members?.filter((userId) => !appservice.covers(userId));
    const items = relevant.map(({ position, eventId, affected }): OutboxItem => {
      if (!everybody || !affected) return { position, eventId };
      return { position, eventId, movers: affected === "everybody" ? everybody : [affected] };
    });
    if (becameWhole && everybody && appservice.wantsKeys && followsAt(wholeAt))
      items.push({ position: wholeAt, movers: everybody });
    for (const receipt of appservice.wantsEphemeral ? receipts : []) {
      const mayKnow = receipt.type === "m.read" || appservice.covers(receipt.userId);
      if (mayKnow && followsAt(receipt.position)) items.push(receiptItem(roomId, receipt));
    }
    return items.map((item): [string, OutboxItem] => [outboxNameOf(appservice.id), item]);
  });
  return toSlice(sliceEnd(range, [events, outOfBand, receipts]), addressed);
}

const ENCRYPTION = { type: "m.room.encryption", stateKey: "" };

/**
 * Returns undefined unless the room is encrypted and some device list is affected. The members are
 * listed only if an event affects everybody.
 */
async function readEncryptedMembers(
  { db }: Server,
  { roomId, after }: RoomRange,
  affected: readonly string[],
): Promise<UserId[] | undefined> {
  if (affected.length === 0) return undefined;
  const [[encryption], members] = await db.batch([
    findCurrentState(roomId, [ENCRYPTION]),
    affected.includes("everybody") ? listMembersSince(roomId, after) : known([]),
  ]);
  return encryption && members;
}

function receiptItem(roomId: RoomId, { position, threadId, ...receipt }: NewReceipt): OutboxItem {
  const event = receiptEvent([{ ...receipt, threadId: threadId || undefined }]);
  const edu = {
    json: JSON.stringify({ ...event, room_id: roomId }),
    key: JSON.stringify([receipt.type, roomId, receipt.userId, threadId]),
    expiresInMs: RECEIPT_LIFETIME_MS,
  };
  return { position, edu };
}
