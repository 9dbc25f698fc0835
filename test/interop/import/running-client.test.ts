import { HttpApiEvent, Method } from "matrix-js-sdk";
import { expect, test, vi } from "vitest";
import {
  Device,
  eventually,
  shareEncryptedRoom,
  verifyByEmoji,
} from "../../e2e/encrypted-device.ts";
import { newAuthority, startSite } from "./site.ts";

test("matrix-js-sdk runs through the move, decrypts old and new messages, and is still verified", async () => {
  const site = await startSite(await newAuthority());
  const [laptop, bob] = [
    await Device.signUp(site.url, "alice"),
    await Device.signUp(site.url, "bob"),
  ];
  const recoveryKey = await laptop.setUpRecovery();
  const phone = await Device.logIn(site.url, "alice");
  await laptop.untilKnows(phone);
  await verifyByEmoji(phone, laptop);
  await eventually(() => phone.statusOf(phone)).toMatchObject({ crossSigningVerified: true });
  const roomId = await shareEncryptedRoom(laptop, bob);
  const devices = [laptop, phone, bob];
  const said: string[] = [];
  async function say(sender: Device, text: string) {
    said.push(text);
    await sender.client.sendTextMessage(roomId, text);
    for (const device of devices) await eventually(() => device.read(roomId)).toEqual(said);
  }
  await say(laptop, "Said to Synapse");
  await say(bob, "Answered there");
  await eventually(
    async () =>
      (await laptop.client.http.authedRequest<{ count: number }>(Method.Get, "/room_keys/version"))
        .count,
  ).toBe(2);
  const loggedOut = vi.fn();
  for (const { client } of devices) client.on(HttpApiEvent.SessionLoggedOut, loggedOut);

  await site.move();

  for (const { client } of devices)
    await eventually(() => client.store.getSyncToken()).toMatch(/^s1_[A-Za-z]+_/);
  await say(laptop, "Said to Myelin");
  await say(phone, "With a key that is shared only now");
  await say(bob, "Answered here");

  // A new device knows only what the server holds: the password, the signatures and the backup.
  const tablet = await Device.logIn(site.url, "alice");
  tablet.recoveryKey = recoveryKey;
  await tablet.crypto.bootstrapCrossSigning({});
  for (const viewer of [laptop, phone, tablet]) {
    for (const device of [laptop, phone, tablet])
      await eventually(() => viewer.statusOf(device)).toMatchObject({ crossSigningVerified: true });
  }
  await eventually(() => bob.statusOf(tablet)).toMatchObject({ signedByOwner: true });
  await tablet.crypto.loadSessionBackupPrivateKeyFromSecretStorage();
  await tablet.crypto.restoreKeyBackup();
  await tablet.client.scrollback(tablet.client.getRoom(roomId)!);
  await eventually(async () => (await tablet.read(roomId)).slice(0, 2)).toEqual(said.slice(0, 2));
  expect(loggedOut).not.toHaveBeenCalled();
});
