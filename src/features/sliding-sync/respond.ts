import type { JsonObject } from "../../protocol/json.ts";
import { readAccountData } from "./account-data.ts";
import { advance } from "./advance.ts";
import type { Connection } from "./connection.ts";
import { planRooms } from "./plan.ts";
import { readReceipts } from "./receipts.ts";
import type { SlidingRequest } from "./request.ts";
import { resultOf } from "./result.ts";
import { completeRooms, readRooms, shareOut } from "./rooms.ts";
import { e2eeExtension, type Heard, toDeviceExtension, typingExtension } from "./signals.ts";
import type { Survey } from "./survey.ts";

export interface Answer {
  body: JsonObject;
  hasNews: boolean;
  connection: Connection;
}

/** Reads what a survey calls for, in at most two rounds of calls at any number of rooms. */
export async function respond(
  request: SlidingRequest,
  survey: Survey,
  heard: Heard,
): Promise<Answer> {
  const { db } = request.server;
  const { plans, putOff } = planRooms(request, survey);
  const shares = shareOut(plans.filter(({ isDue }) => isDue));
  const [accountData, begun] = await Promise.all([
    db.run(readAccountData(request, survey, plans)),
    Promise.all(shares.map((share) => db.run(readRooms(request, survey, share)))),
  ]);
  const [receipts, readings] = await Promise.all([
    db.run(readReceipts(request, survey, { plans, readings: begun.flat() })),
    Promise.all(begun.map((share) => db.run(completeRooms(request, survey, share)))),
  ]);

  const results = readings.flat().map((reading) => resultOf(request, reading));
  const rooms = results.flatMap(({ reading, body }) =>
    body ? [[reading.plan.room.roomId, body] as const] : [],
  );
  const extensions = Object.entries({
    to_device: toDeviceExtension(request, heard),
    e2ee: e2eeExtension(request, survey, heard),
    account_data: accountData,
    receipts,
    typing: typingExtension(request, survey, { plans, heard }),
  });
  const connection = advance(request, survey, { plans, putOff, results });
  const lists = [...connection.lists];
  return {
    connection,
    body: {
      lists: Object.fromEntries(lists.map(([name, { count }]) => [name, { count }])),
      rooms: Object.fromEntries(rooms),
      extensions: Object.fromEntries(extensions.map(([name, part]) => [name, part?.body])),
    },
    hasNews:
      rooms.length + putOff.length > 0 ||
      extensions.some(([, part]) => part?.hasNews) ||
      lists.some(([name, { count }]) => count !== request.connection.lists.get(name)?.count),
  };
}
