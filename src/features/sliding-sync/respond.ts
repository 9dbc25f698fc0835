import type { JsonObject } from "../../protocol/json.ts";
import { readAccountData } from "./account-data.ts";
import { advance } from "./advance.ts";
import type { Connection } from "./connection.ts";
import type { Extension } from "./extension.ts";
import { planRooms, type SlidingPlan } from "./plan.ts";
import { readReceipts } from "./receipts.ts";
import type { SlidingRequest } from "./request.ts";
import { resultOf } from "./result.ts";
import { completeRooms, readRooms, type RoomReading, shareOut } from "./rooms.ts";
import { e2eeExtension, type Heard, toDeviceExtension, typingExtension } from "./signals.ts";
import type { Survey } from "./survey.ts";

export interface Answer {
  body: JsonObject;
  hasNews: boolean;
  connection: Connection;
}

/** All that D1 has for a response. */
export interface Findings {
  survey: Survey;
  plans: SlidingPlan[];
  putOff: SlidingPlan[];
  readings: RoomReading[];
  accountData: Extension | undefined;
  receipts: Extension | undefined;
}

/** Reads what a survey calls for, in at most two rounds of calls at any number of rooms. */
export async function followUp(request: SlidingRequest, survey: Survey): Promise<Findings> {
  const { db } = request.server;
  const { plans, putOff } = planRooms(request, survey);
  const [first = [], ...others] = shareOut(plans.filter(({ isDue }) => isDue));
  const [[accountData, receiptsFor, ofFirst], ofOthers] = await Promise.all([
    db.batch([
      readAccountData(request, survey, plans),
      readReceipts(request, survey, plans),
      readRooms(request, survey, first),
    ]),
    Promise.all(others.map((share) => db.run(readRooms(request, survey, share)))),
  ]);
  const completed = await Promise.all(
    [ofFirst, ...ofOthers].map((share) => db.run(completeRooms(request, survey, share))),
  );
  const readings = completed.flat();
  return { survey, plans, putOff, readings, accountData, receipts: receiptsFor(readings) };
}

export function respond(request: SlidingRequest, findings: Findings, heard: Heard): Answer {
  const { survey, plans, putOff, readings, accountData, receipts } = findings;
  const results = readings.map((reading) => resultOf(request, reading));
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
