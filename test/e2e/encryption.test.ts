// @module-tag slow
import fs from "node:fs";
import path from "node:path";
import { EventType, Method } from "matrix-js-sdk";
import { expect, test } from "vitest";
import { ServerProcess } from "../launcher/process.ts";
import { Device, eventually, shareEncryptedRoom, verifyByEmoji } from "./encrypted-device.ts";

const QUESTION = "Where did you hide the biscuits?";
const ANSWER = "Behind the encyclopaedias";
const WHILE_AWAY = "I ate them while you were out";
const POSTCARD = "Anybody may read this postcard";

/** The stores whose files hold these bytes anywhere, free pages and write-ahead logs included. */
function storesHolding(dataDir: string, text: string) {
  const stores = fs
    .readdirSync(dataDir, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => path.join(entry.parentPath, entry.name))
    .filter((file) => fs.readFileSync(file).includes(text))
    .map((file) => /\/(d1|do|kv|r2)\//.exec(file.slice(dataDir.length))?.[1] ?? file);
  return [...new Set(stores)].sort();
}

test("encrypted history follows a user across devices, and the server never holds it", async () => {
  await using server = await ServerProcess.start();
  const laptop = await Device.signUp(server.url, "alice");
  const bob = await Device.signUp(server.url, "bob");

  // Alice and Bob talk.
  const roomId = await shareEncryptedRoom(laptop, bob);
  await laptop.client.sendTextMessage(roomId, QUESTION);
  await eventually(() => bob.read(roomId)).toEqual([QUESTION]);
  await bob.client.sendTextMessage(roomId, ANSWER);
  await eventually(() => laptop.read(roomId)).toEqual([QUESTION, ANSWER]);

  // She sets up cross-signing and a backup, which gets the key of each message.
  const recoveryKey = await laptop.setUpRecovery();
  const backup = () =>
    laptop.client.http.authedRequest<{ count: number }>(Method.Get, "/room_keys/version");
  await eventually(async () => (await backup()).count).toBe(2);

  // Her phone can read nothing until her laptop has verified it and passed on the backup's key.
  const phone = await Device.logIn(server.url, "alice");
  await eventually(() => phone.read(roomId)).toEqual([null, null]);
  await laptop.untilKnows(phone);
  await verifyByEmoji(phone, laptop);
  await eventually(() => phone.statusOf(phone)).toMatchObject({ crossSigningVerified: true });
  await eventually(() => bob.statusOf(phone)).toMatchObject({ signedByOwner: true });
  await eventually(() => phone.crypto.getSessionBackupPrivateKey()).not.toBeNull();
  expect(await phone.crypto.restoreKeyBackup()).toEqual({ total: 2, imported: 2 });
  await eventually(() => phone.read(roomId)).toEqual([QUESTION, ANSWER]);

  // She leaves a dehydrated device and logs out of the others. Bob writes to her.
  await laptop.crypto.startDehydration();
  for (const device of [laptop, phone]) await device.client.logout(true);
  await eventually(() => bob.devicesOf(laptop.userId)).toMatchObject([{ dehydrated: true }]);
  await bob.client.sendTextMessage(roomId, WHILE_AWAY);

  // The backup lacks that message's key, and the dehydrated device has it.
  const tablet = await Device.logIn(server.url, "alice");
  tablet.recoveryKey = recoveryKey;
  await tablet.crypto.bootstrapCrossSigning({});
  await tablet.crypto.loadSessionBackupPrivateKeyFromSecretStorage();
  expect(await tablet.crypto.restoreKeyBackup()).toMatchObject({ total: 2 });
  await eventually(() => tablet.read(roomId)).toEqual([QUESTION, ANSWER, null]);
  await tablet.crypto.startDehydration();
  await eventually(() => tablet.read(roomId)).toEqual([QUESTION, ANSWER, WHILE_AWAY]);

  // Text sent in the clear to each store shows that the search would find any other.
  const { room_id: openRoomId } = await bob.client.createRoom({});
  await bob.client.sendTextMessage(openRoomId, POSTCARD);
  await bob.client.uploadContent(Buffer.from(POSTCARD), { type: "text/plain" });
  for (const { client } of [tablet, bob]) client.stopClient();
  const toTablet = new Map([[tablet.userId, new Map([[tablet.deviceId, { body: POSTCARD }]])]]);
  await bob.client.sendToDevice(EventType.RoomMessage, toTablet);
  await server.stop();

  expect(storesHolding(server.dataDir, POSTCARD)).toEqual(["d1", "do", "r2"]);
  for (const secret of [QUESTION, ANSWER, WHILE_AWAY]) {
    expect(storesHolding(server.dataDir, secret), secret).toEqual([]);
  }
});
