import fs from "node:fs/promises";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { run } from "../../../cli/commands/keys.ts";
import { generateSeed, signingKeyFromSeed } from "../../../src/protocol/signing.ts";
import { type Json, ok, slow, useServer } from "../../support/index.ts";
import { dump, newFolder, rollBack, untilRecovered } from "../backup/archives.ts";
import { registerAdmin } from "../moderation/admin.ts";
import { signIn } from "../oauth/browser.ts";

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

async function signerOf(eventId: string) {
  const [{ json }] = await server.query(
    "SELECT json FROM events JOIN event_json USING (event_key) WHERE event_id = ?",
    eventId,
  );
  return Object.keys(JSON.parse(json).signatures[server.name]);
}

test("the command and the console rotate the key, which a room that is awake then uses", async () => {
  const [admin, member] = [await registerAdmin(server), await server.register("member")];
  using log = vi.spyOn(console, "log").mockReturnValue();
  const rotate = (token: string) => run(["rotate", "--url", server.url, `--token=${token}`], ".");
  const roomId = await member.createRoom();
  const first = await published();
  await expect(rotate(member.accessToken)).rejects.toMatchObject({ status: 403 });

  await rotate(admin.accessToken);
  const signer = await signerOf(await member.send(roomId, "After"));
  const second = await published();
  expect(signer).toEqual(Object.keys(second.verify_keys));
  expect(log).toHaveBeenCalledWith(`The server signs with ${signer[0]}.`);
  expect(second.old_verify_keys).toMatchObject(first.verify_keys);

  const browser = await signIn(server, admin);
  const { html } = await browser.send(await browser.open("/admin/federation/key/rotate"));
  const third = await published();
  expect(html).toContain(`The server signs with ${Object.keys(third.verify_keys)[0]}.`);
  expect(third.old_verify_keys).toMatchObject({ ...first.verify_keys, ...second.verify_keys });
});

test("no rollback brings a retired key back, or loses one that has signed", slow, async () => {
  const admin = await registerAdmin(server);
  const roomId = await admin.createRoom();
  await server.meter.settle();
  const [earlier, first] = [await dump(server), await published()];
  await ok(admin.post("/_myelin/admin/v1/signing_key/rotate"));
  let last = await published();

  for (const _ of ["a rollback", "a second one, to the same time"]) {
    await rollBack(server, earlier);
    const now = await published();
    await untilRecovered(server);
    expect(now.old_verify_keys).toMatchObject({ ...last.old_verify_keys, ...last.verify_keys });
    expect(now.old_verify_keys).toMatchObject(first.verify_keys);
    const signer = await signerOf(await admin.send(roomId, "After"));
    expect(signer).toEqual(Object.keys(now.verify_keys));
    expect(now.old_verify_keys).not.toHaveProperty(signer);
    await server.meter.settle();
    last = now;
  }
});
