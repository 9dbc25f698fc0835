import { createClient, type MatrixClient } from "matrix-js-sdk";
import {
  type ShowSasCallbacks,
  VerificationPhase,
  type VerificationRequest,
} from "matrix-js-sdk/lib/crypto-api/index.js";
import { logger } from "matrix-js-sdk/lib/logger.js";
import { expect, onTestFinished } from "vitest";

// A child logger would otherwise start at the debug level.
(logger as unknown as { disableAll(): void }).disableAll();
logger.getChild = () => logger;

const password = "kettle marmalade lighthouse";

export const eventually = <T>(read: () => T) =>
  expect.poll(read, { timeout: 60_000, interval: 50 });

/** A running client with the Rust crypto, whose keys are in memory and end with it. */
export class Device {
  readonly client: MatrixClient;
  /** What the user has typed in, if anything. Without it, secret storage stays shut. */
  recoveryKey?: Uint8Array<ArrayBuffer>;

  private constructor(baseUrl: string, userId: string, deviceId: string, accessToken: string) {
    this.client = createClient({
      baseUrl,
      userId,
      deviceId,
      accessToken,
      cryptoCallbacks: {
        getSecretStorageKey: async ({ keys }) =>
          this.recoveryKey ? [Object.keys(keys)[0], this.recoveryKey] : null,
      },
    });
  }

  static async signUp(baseUrl: string, username: string) {
    const request = { username, password, inhibit_login: true, auth: { type: "m.login.dummy" } };
    await createClient({ baseUrl }).registerRequest(request);
    return Device.logIn(baseUrl, username);
  }

  static async logIn(baseUrl: string, user: string) {
    const login = await createClient({ baseUrl }).loginRequest({
      type: "m.login.password",
      identifier: { type: "m.id.user", user },
      password,
    });
    const device = new Device(baseUrl, login.user_id, login.device_id, login.access_token);
    const { client } = device;
    await client.initRustCrypto({ useIndexedDB: false });
    onTestFinished(() => client.stopClient());
    await client.startClient({ lazyLoadMembers: true });
    await eventually(() => client.isInitialSyncComplete()).toBe(true);
    // Nobody can encrypt to a device until it has published keys, which it does in the background.
    const keyCounts = async () => (await client.uploadKeysRequest({})).one_time_key_counts;
    await eventually(async () => (await keyCounts()).signed_curve25519).toBeGreaterThan(0);
    // As apps do after a login, this downloads the public half of the user's identity.
    await device.crypto.userHasCrossSigningKeys();
    return device;
  }

  get crypto() {
    return this.client.getCrypto()!;
  }

  get userId() {
    return this.client.getSafeUserId();
  }

  get deviceId() {
    return this.client.getDeviceId()!;
  }

  /** Sets up cross-signing, key backup and secret storage, and returns the recovery key. */
  async setUpRecovery() {
    const key = await this.crypto.createRecoveryKeyFromPassphrase();
    this.recoveryKey = key.privateKey;
    await this.crypto.bootstrapCrossSigning({
      authUploadDeviceSigningKeys: async (upload) => {
        await upload(null);
      },
    });
    await this.crypto.bootstrapSecretStorage({
      setupNewKeyBackup: true,
      createSecretStorageKey: async () => key,
    });
    return key.privateKey;
  }

  /** The devices that this one has heard of. */
  async devicesOf(userId: string) {
    const devices = await this.crypto.getUserDeviceInfo([userId]);
    return [...(devices.get(userId)?.values() ?? [])];
  }

  statusOf(other: Device) {
    return this.crypto.getDeviceVerificationStatus(other.userId, other.deviceId);
  }

  untilKnows(other: Device) {
    return eventually(() => this.statusOf(other)).not.toBeNull();
  }

  /** The room's encrypted messages, with `null` for each that this device cannot decrypt. */
  async read(roomId: string) {
    const events = this.client.getRoom(roomId)?.getLiveTimeline().getEvents() ?? [];
    const encrypted = events.filter((event) => event.isEncrypted());
    await Promise.all(encrypted.map((event) => this.client.decryptEventIfNeeded(event)));
    return encrypted.map((event) => (event.isDecryptionFailure() ? null : event.getContent().body));
  }
}

/** Verifies a user's new device from an old one, by comparing emoji. */
export async function verifyByEmoji(fresh: Device, old: Device) {
  const asking = await fresh.crypto.requestOwnUserVerification();
  const incoming = () => old.crypto.getVerificationRequestsToDeviceInProgress(old.userId);
  await eventually(incoming).toHaveLength(1);
  const [answering] = incoming();
  await answering.accept();
  await eventually(() => asking.phase).toBe(VerificationPhase.Ready);
  await asking.startVerification("m.sas.v1");
  await eventually(() => answering.phase).toBe(VerificationPhase.Started);

  const sides = [asking, answering];
  const screenOf = (side: VerificationRequest) => side.verifier!.getShowSasCallbacks();
  const finished = Promise.all(sides.map((side) => side.verifier!.verify()));
  await eventually(() => sides.map(screenOf)).not.toContain(null);
  const screens = sides.map(screenOf) as ShowSasCallbacks[];
  expect(screens[0].sas.emoji).toHaveLength(7);
  expect(screens[0].sas.emoji).toEqual(screens[1].sas.emoji);
  await Promise.all([finished, ...screens.map((screen) => screen.confirm())]);
}

export async function shareEncryptedRoom(host: Device, guest: Device) {
  const { room_id: roomId } = await host.client.createRoom({
    invite: [guest.userId],
    initial_state: [{ type: "m.room.encryption", content: { algorithm: "m.megolm.v1.aes-sha2" } }],
  });
  await eventually(() => guest.client.getRoom(roomId)?.getMyMembership()).toBe("invite");
  await guest.client.joinRoom(roomId);
  for (const { client, crypto } of [host, guest]) {
    await eventually(() => client.getRoom(roomId)?.getJoinedMemberCount()).toBe(2);
    await eventually(() => crypto.isEncryptionEnabledInRoom(roomId)).toBe(true);
  }
  return roomId;
}
