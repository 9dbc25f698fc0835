import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import { streamEntries } from "../../protocol/json-stream.ts";
import { readAccountData } from "./account-data.ts";
import { advance } from "./advance.ts";
import type { Connection } from "./connection.ts";
import {
  e2eeExtension,
  type ReceivedUpdates,
  toDeviceExtension,
  typingExtension,
} from "./ephemeral-extensions.ts";
import type { Extension } from "./extension.ts";
import type { FirstRead } from "./first-read.ts";
import { planRooms, type SlidingPlan } from "./plan.ts";
import { receiptsExtension } from "./receipts.ts";
import type { SlidingRequest } from "./request.ts";
import { resultOf } from "./result.ts";
import { readExtrasAhead } from "./room-extras.ts";
import { readRooms, type RoomData, sizeOf } from "./rooms.ts";
import { listStickyPage, stickyEventsExtension, type StickyPage } from "./sticky-events.ts";

export interface Answer {
  body: Record<string, unknown>;
  hasNews: boolean;
  connection: Connection;
}

/** All that D1 has for a response. */
export interface ResponseData {
  firstRead: FirstRead;
  plans: SlidingPlan[];
  deferred: SlidingPlan[];
  readings: RoomData[];
  accountData: Extension | undefined;
  profiles: Extension | undefined;
  sticky: StickyPage | undefined;
}

/** Takes rooms until they fill a page. */
async function readFirst(rooms: AsyncIterable<RoomData>): Promise<RoomData[]> {
  const readings: RoomData[] = [];
  let bytes = 0;
  for await (const reading of rooms) {
    readings.push(reading);
    bytes += sizeOf(reading);
    if (bytes >= PAGE_LIMITS.bytes) break;
  }
  return readings;
}

/**
 * Reads the rooms that the first read found due. Those that do not fit in a page are deferred to
 * the next response.
 */
export async function readResponseData(
  request: SlidingRequest,
  firstRead: FirstRead,
): Promise<ResponseData> {
  const planned = planRooms(request, firstRead);
  const due = planned.plans.filter(({ isDue }) => isDue);
  const beside = request.server.db.batch({
    accountDataOf: readAccountData(request, firstRead, planned.plans),
    extras: readExtrasAhead(request, firstRead, due),
  });
  const ahead = beside.then(({ extras }) => extras);
  const [{ accountDataOf }, readings, readSticky, profiles] = await Promise.all([
    beside,
    readFirst(readRooms(request, firstRead, { plans: due, ahead })),
    listStickyPage(request, firstRead),
    firstRead.finishProfiles?.(firstRead.changes.rooms, planned.plans, firstRead.ignored),
    ahead,
  ]);
  const sticky = await readSticky?.(readings.map(({ timeline }) => timeline));
  const read = new Map(readings.map(({ plan }) => [plan.room, plan]));
  const plans = planned.plans.flatMap((plan) => (plan.isDue ? (read.get(plan.room) ?? []) : plan));
  const deferred = [...planned.deferred, ...due.filter(({ room }) => !read.has(room))];
  return {
    firstRead,
    plans,
    deferred,
    readings,
    accountData: accountDataOf(plans),
    profiles,
    sticky,
  };
}

export function respond(
  request: SlidingRequest,
  data: ResponseData,
  received: ReceivedUpdates,
): Answer {
  const { firstRead, plans, deferred, readings, accountData, sticky } = data;
  const results = readings.map((reading) => resultOf(request, reading));
  const rooms = results.flatMap(({ reading, body }) =>
    body ? [[reading.plan.room.roomId, body] as const] : [],
  );
  const extensions = Object.entries({
    to_device: toDeviceExtension(request, received),
    e2ee: e2eeExtension(request, firstRead, received),
    account_data: accountData,
    receipts: receiptsExtension(request, firstRead, data),
    typing: typingExtension(request, firstRead, { plans, received }),
    "org.matrix.msc4262.profiles": data.profiles,
    "org.matrix.msc4354.sticky_events": stickyEventsExtension(firstRead, sticky),
    "io.element.msc4308.thread_subscriptions": firstRead.threadSubscriptions,
  });
  const connection = advance(request, firstRead, {
    plans,
    deferred,
    results,
    stickyBehind: sticky?.behind,
  });
  const lists = [...connection.lists];
  return {
    connection,
    body: {
      lists: Object.fromEntries(lists.map(([name, { count }]) => [name, { count }])),
      rooms: streamEntries(rooms),
      extensions: streamEntries(extensions.map(([name, part]) => [name, part?.body])),
    },
    hasNews:
      rooms.length + deferred.length > 0 ||
      readings.some(({ receiptsCutAt }) => receiptsCutAt !== undefined) ||
      extensions.some(([, part]) => part?.hasNews) ||
      lists.some(([name, { count }]) => count !== request.connection.lists.get(name)?.count),
  };
}
