import type { JsonObject } from "../../protocol/json.ts";
import { readIgnoredUsers } from "../../store/account-data.ts";
import { known, together } from "../../store/sql.ts";
import { readHead } from "../../store/stream.ts";
import { listSyncRooms, ongoingWindows } from "../../store/sync-rooms.ts";
import { isStillAdmitted, unknownToken } from "../accounts/authenticate.ts";
import { typingContribution } from "../typing/contribution.ts";
import type { RoomTyping } from "../typing/typing-view.ts";
import { readAccountDataForSync } from "../user-data/account-data.ts";
import { roomsPerCall } from "./calls.ts";
import { deviceListsSection } from "./device-lists.ts";
import { presenceSection } from "./presence.ts";
import { receiptsSection } from "./receipts.ts";
import { unreadSection } from "./unread.ts";
import { planRooms } from "./plan.ts";
import { type SyncRequest, timelineLimit } from "./request.ts";
import { formatAccountData, formatRooms } from "./response.ts";
import { readRooms } from "./rooms.ts";
import { readLatest } from "./timeline.ts";

const SECTIONS = [receiptsSection, unreadSection, deviceListsSection, presenceSection];

interface Reading {
  /** The stream position that the response is complete up to. */
  head: number;
  body: JsonObject;
  hasNews: boolean;
}

/**
 * Reads what D1 has for a user. The first batch fixes the head, and is enough by itself when the
 * only news is messages or typing. Later batches stop at that head.
 */
export async function readSync(
  request: SyncRequest,
  typing: readonly RoomTyping[],
): Promise<Reading> {
  const { server, viewer, since, fullState } = request;
  const typingIn = typing.map(({ roomId }) => roomId);
  const quickRooms = roomsPerCall(timelineLimit(request));
  const { loggedIn, head, rooms, ignored, accountData, ongoing, followUps } = await server.db.batch(
    {
      loggedIn: isStillAdmitted(server, viewer),
      poll: request.poll,
      head: readHead(),
      rooms: listSyncRooms(viewer.userKey, fullState ? undefined : since, typingIn),
      ignored: readIgnoredUsers(viewer.userKey),
      accountData: readAccountDataForSync(viewer, fullState ? undefined : since),
      ongoing:
        since === undefined
          ? known(undefined)
          : readLatest(request, ongoingWindows(viewer.userKey, since, quickRooms)),
      followUps: together(SECTIONS.map((section) => section(request, typingIn))),
    },
  );
  if (!loggedIn) throw unknownToken();
  // Only a database that was rolled back can be behind a token of its own epoch.
  if (since !== undefined && since > head)
    return readSync(
      { ...request, since: undefined, lostTrack: true, poll: known(undefined) },
      typing,
    );

  const plans = planRooms(request, { rooms, head, ignored });
  const findings = { head, plans, ignored };
  const [updates, contributions] = await Promise.all([
    readRooms(request, plans, {
      ignored,
      ongoing: rooms.length <= quickRooms ? ongoing : undefined,
    }),
    server.db.batch(followUps.map((followUp) => followUp(findings))),
  ]);
  contributions.push(typingContribution(typing, findings));
  const sections = formatRooms(request, updates, { accountData, contributions });
  const globalData = formatAccountData(
    accountData.filter(({ roomId }) => roomId === undefined),
    request.filter.account_data,
  );
  return {
    head,
    body: contributions.reduce<JsonObject>((body, { fields }) => Object.assign(body, fields), {
      rooms: sections,
      account_data: { events: globalData },
    }),
    hasNews:
      since === undefined ||
      globalData.length > 0 ||
      contributions.some(({ hasNews }) => hasNews) ||
      Object.values(sections).some((section) => Object.keys(section).length > 0),
  };
}
