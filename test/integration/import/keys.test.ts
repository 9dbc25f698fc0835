import fs from "node:fs/promises";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { run } from "../../../cli/commands/keys.ts";
import { generateSeed, signingKeyFromSeed } from "../../../src/protocol/signing.ts";
import { type Json, ok, useServer } from "../../support/index.ts";
import { newFolder } from "../backup/archives.ts";

const server = useServer();

const publicKeyOf = (seed: string) => signingKeyFromSeed("localhost", "", seed).publicKey;
const published = (): Promise<Json> => ok(server.anonymous.get("/_matrix/key/v2/server"));

test("a signing key goes out to Synapse's key file, and another comes in from one", async () => {
  const [admin, folder] = [await server.register("admin"), await newFolder()];
  using log = vi.spyOn(console, "log").mockReturnValue();
  const keys = (...args: string[]) =>
    run([...args, "--url", server.url, `--token=${admin.accessToken}`], folder);
  const read = (name: string) => fs.readFile(join(folder, name), "utf8");
  const write = (name: string, text: string) => fs.writeFile(join(folder, name), text);
  const seed = generateSeed();
  await write("theirs", `ed25519 a_AbCd ${seed}\r\n`);
  await expect(keys("export", "first")).rejects.toMatchObject({ status: 403 });
  await expect(keys("import", "theirs")).rejects.toMatchObject({ status: 403 });
  await server.query("UPDATE users SET admin = 1 WHERE user_id = ?", admin.userId);

  await keys("export", "first");
  const [, version, firstSeed] = (await read("first")).trim().split(" ");
  const first = { [`ed25519:${version}`]: { key: publicKeyOf(firstSeed) } };
  expect((await published()).verify_keys).toEqual(first);
  expect((await fs.stat(join(folder, "first"))).mode & 0o777).toBe(0o600);
  await expect(keys("export", "theirs")).rejects.toThrow("it exists");

  await keys("import", "theirs");
  await keys("import", "theirs");
  const after = await published();
  expect(after.verify_keys).toEqual({ "ed25519:a_AbCd": { key: publicKeyOf(seed) } });
  expect(after.old_verify_keys).toMatchObject(first);
  const roomId = await admin.createRoom();
  const [{ json }] = await server.query(
    "SELECT json FROM event_json WHERE json ->> 'room_id' = ?",
    roomId,
  );
  expect(Object.keys(JSON.parse(json).signatures[server.name])).toEqual(["ed25519:a_AbCd"]);

  await keys("export", "second");
  expect(await read("second")).toBe(`ed25519 a_AbCd ${seed}\n`);
  expect(log.mock.calls.join("\n")).toContain(
    `old_signing_keys:\n  ed25519:${version}:\n    key: `,
  );

  await write("clash", `ed25519 a_AbCd ${generateSeed()}\n`);
  await write("wrong", "ed25519 a_AbCd secret\n");
  await expect(keys("import", "clash")).rejects.toThrow("already published a key named");
  await expect(keys("import", "first")).rejects.toThrow("already published a key named");
  await expect(keys("import", "wrong")).rejects.toThrow(/^(?!.*secret).* is not a signing key/);
  expect((await published()).verify_keys).toEqual(after.verify_keys);
});

test("an old key that was imported without its private half stays published", async () => {
  const key = publicKeyOf(generateSeed());
  await server.query("INSERT INTO old_verify_keys VALUES ('ed25519:lost', ?, 1234)", key);
  expect((await published()).old_verify_keys["ed25519:lost"]).toEqual({ key, expired_ts: 1234 });
});
