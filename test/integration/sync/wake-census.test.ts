// Finds every query in src/store that changes what syncs read, and checks that it records a wake.
import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";

const STORE = path.resolve(import.meta.dirname, "../../../src/store");

const TABLES = `access_tokens account_data device_list_changes devices events memberships
  notifications presence profile_changes read_positions receipts room_state rooms server settings thread_subscriptions users`;
const WRITES = new RegExp(
  `(INTO|UPDATE|DELETE FROM) (${TABLES.split(/\s+/).join("|")})\\b|advanceStream\\(`,
);
const WAKES = /\bwake[A-Z]\w*\(/;

/** The queries that need no wake of their own, under the reason why. */
const EXCUSED: Record<string, string> = {
  "A room's commit runs it, and the room wakes its members": `advanceReadPositions advanceRoom advanceRoomForReceipts
    applyMemberships applyRedactions applyStateChanges insertNotifications putEvents putRoom putStickyEvents
    backDateMembers markAbandoned removeFromTimeline reviseEvent
    deletePartialJoin putPartialJoin repeatChanges saveReceipts withdrawNotifications`,
  "It commits with a change to the user's device list, which wakes them": `deleteDevices
    markDeactivated replaceDeviceTokens setDeviceName upsertDevice`,
  "It belongs to a purge, which wakes the members as it ends their access": `deleteEmptiedRoom
    deleteEventsIn emptyRoom`,
  "The recovery that follows it wakes everybody": `beginEpoch endAccessAgain finishRestoration
    registerAgain`,
  "The account has no access token": `deleteAccountData deleteProfile deleteUserData ensureSenderAccount
    initialiseServer insertUser markGuest markReactivated`,
  "It revokes no access token that still works": `exchangeRefreshToken revokeReplacedRefreshToken`,
  "It changes nothing that a sync has yet to send": `endRecovery ensureAuthEdges fenceRoom
    fillInContent markAnnounced markDeviceSeen moveToReplacement putPusher renewPresence
    rehashPassword renewUnchangedPresence setPasswordHash setUserType allowReset setPublished stageDelta writeRateOverride`,
  "It commits with the erasure of the same events, which wakes their room": `deleteLostSegment`,
  "It records only how far retention has gone": `markHistoryExpiredTo markOutsideExpiredTo
    rewindExpiry`,
  "It changes only where history is kept": `applyMoves deleteSpareStubs recallEvents`,
  "An application service's syncs always read D1": `renewVersion`,
  "A room's commit runs it, or else `moveFullyRead` sends it as news": `saveFullyRead`,
  "Its tables are an object's, and not D1's": `OneTimeKeyStore`,
};

function listUnwoken(): string[] {
  const files = fs.readdirSync(STORE, { recursive: true, encoding: "utf8" });
  return files
    .filter((file) => file.endsWith(".ts"))
    .flatMap((file) =>
      fs.readFileSync(path.join(STORE, file), "utf8").split(/^(?=(?:export|const|function) )/m),
    )
    .filter((declaration) => WRITES.test(declaration) && !WAKES.test(declaration))
    .map(
      (declaration) => /(?:const|function\*?|class) (\w+)/.exec(declaration)?.[1] ?? declaration,
    );
}

test("a write to a table that syncs read records a wake, or is excused", () => {
  const excused = Object.values(EXCUSED).flatMap((names) => names.split(/\s+/));
  expect(listUnwoken().sort()).toEqual(excused.sort());
});
