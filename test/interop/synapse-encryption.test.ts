import { type MatrixClient, Preset } from "matrix-js-sdk";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { register } from "../e2e/clients.ts";
import { DIRECTIONS, usePair } from "../peers/pair.ts";

const ENCRYPTION = {
  type: "m.room.encryption",
  state_key: "",
  content: { algorithm: "m.megolm.v1.aes-sha2" },
};

const pair = usePair();

describe("matrix-js-sdk", () => {
  const clients = {} as Record<keyof typeof pair, MatrixClient>;

  beforeAll(async () => {
    for (const side of ["myelin", "synapse"] as const) {
      const client = (clients[side] = await register(pair[side].url, "alice"));
      await client.initRustCrypto({ useIndexedDB: false });
      await client.startClient();
      // Until its keys are published, nobody can encrypt for it.
      const keyCount = async () =>
        (await client.uploadKeysRequest({})).one_time_key_counts.signed_curve25519;
      while (!client.isInitialSyncComplete() || !(await keyCount())) {
        await new Promise((resolve) => setTimeout(resolve, 50));
      }
    }
  });

  afterAll(() => {
    for (const client of Object.values(clients)) client.stopClient();
  });

  const decrypted = (client: MatrixClient, roomId: string) =>
    client
      .getRoom(roomId)
      ?.getLiveTimeline()
      .getEvents()
      .filter((event) => event.getWireType() === "m.room.encrypted")
      .map((event) => event.getContent().body);

  describe.for(DIRECTIONS)("in a room made on $host", ({ host, guest }) => {
    test.for(["1", "5", "10", "11", "12"])(
      "version %s: an encrypted conversation",
      async (version) => {
        const [alice, bob] = [clients[host], clients[guest]];
        const { room_id: roomId } = await alice.createRoom({
          room_version: version,
          preset: Preset.PrivateChat,
          initial_state: [ENCRYPTION],
          invite: [bob.getSafeUserId()],
        });
        await expect.poll(() => bob.getRoom(roomId)?.getMyMembership()).toBe("invite");
        await bob.joinRoom(roomId);
        for (const client of [alice, bob]) {
          await expect.poll(() => client.getRoom(roomId)?.getJoinedMembers().length).toBe(2);
          await expect.poll(() => client.getCrypto()?.isEncryptionEnabledInRoom(roomId)).toBe(true);
        }

        const said: string[] = [];
        for (const sender of [alice, bob]) {
          said.push(`From ${sender.getSafeUserId()}`);
          await sender.sendTextMessage(roomId, said.at(-1)!);
          for (const client of [alice, bob])
            await expect.poll(() => decrypted(client, roomId)).toEqual(said);
        }
      },
    );
  });
});
