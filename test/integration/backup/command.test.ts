// @module-tag slow
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs/promises";
import { dirname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { generateIdentity, identityToRecipient } from "age-encryption";
import { expect, test } from "vitest";
import { ArchiveReader } from "../../../cli/backup/archive.ts";
import { encrypterFor, writeArchive } from "../../../cli/backup/output.ts";
import { projectRoot } from "../../../cli/toolchain/places.js";
import { SNAPSHOT_LIMITS } from "../../../src/platform/limits/snapshots.ts";
import { myelin, refusal } from "../../launcher/command.ts";
import { moveEverything, TINY_TARGET } from "../../support/history.ts";
import { ok, path, startServer, useServer } from "../../support/index.ts";
import { expectFile, upload } from "../media/requests.ts";
import { registerAdmin, storeSetting } from "../moderation/admin.ts";
import { newFolder, startEmptyServer, untilRecovered } from "./archives.ts";
import { keysUnder, pagesHolding, snapshotsOf, WITH_SNAPSHOTS } from "./snapshots.ts";

const server = useServer();

async function newKey(folder: string, name: string) {
  const [identity, file] = [await generateIdentity(), join(folder, name)];
  await fs.writeFile(file, `# A comment, as age-keygen writes one\n${identity}\n`);
  return { file, identity, recipient: await identityToRecipient(identity) };
}

test("an encrypted archive goes down a pipe, is verified and is restored", async () => {
  const admin = await registerAdmin(server);
  const bytes = Buffer.from("In the clear ".repeat(30_000));
  const file = await upload(admin, bytes);
  const folder = await newFolder();
  const [key, other] = [await newKey(folder, "key"), await newKey(folder, "other")];
  const env = { ...process.env, MYELIN_URL: server.url, MYELIN_TOKEN: admin.accessToken };
  const start = () => {
    const args = [join(projectRoot, "cli/myelin.js"), "backup", "-", "--encrypt-to", key.recipient];
    return spawn(process.execPath, args, { env, stdio: ["ignore", "pipe", "ignore"] });
  };

  const broken = start();
  broken.stdout.destroy();
  expect((await once(broken, "close"))[0]).toBe(1);
  expect(await server.query("SELECT 1 FROM snapshot")).toEqual([]);

  const piped = await buffer(start().stdout);
  expect(piped.toString("latin1")).toMatch(/^age-encryption\.org\/v1\n/);
  expect(piped.includes("In the clear")).toBe(false);
  const archive = join(folder, "archive");
  await fs.writeFile(archive, piped);

  const verify = (...flags: string[]) => myelin(["backup", "--verify", archive, ...flags]);
  expect((await verify("--identity", key.file)).stdout).toContain(
    "The archive is whole: localhost",
  );
  expect(await verify()).toEqual(refusal("--identity"));
  expect(await verify("--identity", other.file)).toEqual(refusal("Cannot decrypt"));
  await fs.writeFile(archive, piped.subarray(0, -1));
  expect(await verify("--identity", key.file)).toEqual(refusal("Cannot decrypt"));

  const SETUP_TOKEN = "9b1e7c3a5d2f48e6a0c4";
  const target = await startEmptyServer({ SETUP_TOKEN });
  const flags = ["--identity", key.file, "--url", target.url, "--setup-token", SETUP_TOKEN];
  const restored = await myelin(["restore", "-", ...flags], { input: piped });
  expect(restored.stdout).toContain("Restored localhost");
  await untilRecovered(target);
  await expectFile(target.withToken(admin.accessToken), file, bytes);
});

test("a backup token reads only ciphertext, and its archive restores whole", async () => {
  const source = await startServer({ vars: { ...WITH_SNAPSHOTS, ...TINY_TARGET } });
  const admin = await registerAdmin(source);
  const SECRET = "a secret that makes admins";
  const turnOn = await storeSetting(source, "SNAPSHOT_RETENTION_DAYS", "0");
  await storeSetting(source, "REGISTRATION_SHARED_SECRET", SECRET);
  const bytes = Buffer.from("In the clear ".repeat(30_000));
  const [file, roomId] = [await upload(admin, bytes), await admin.createRoom()];
  const old = await admin.send(roomId, "Moved");
  for (let n = 0; n < 5; n++) await admin.send(roomId, "Later");
  await moveEverything(source);
  await turnOn();
  const folder = await newFolder();
  const [key, other] = [await newKey(folder, "key"), await newKey(folder, "other")];
  const created = { name: "nightly", scope: "backup", recipients: [key.recipient] };
  const { token } = await ok(admin.post("/_myelin/admin/v1/tokens", created));
  const archive = join(folder, "archive");
  const backUp = (...flags: string[]) =>
    myelin(["backup", archive, "--url", source.url, "--token", token, ...flags]);
  expect(await backUp()).toMatchObject({ status: 0, stderr: "" });

  const handle = await fs.open(archive);
  const reader = new ArchiveReader(handle);
  for await (const { offset } of reader.records()) {
    const [start] = await Array.fromAsync(reader.read({ offset, bytes: 22 }));
    expect(String(start)).toBe("age-encryption.org/v1\n");
  }
  await handle.close();
  const hash = (await pagesHolding(source, SECRET))[0].split("/").at(-1)!;
  const written = await fs.readFile(archive);
  expect([hash, "In the clear"].filter((text) => written.includes(text))).toEqual([]);

  const [segment] = await keysUnder(source, "history/");
  const [{ id }] = await snapshotsOf(source);
  const [holder, ADMIN] = [source.withToken(token), "/_myelin/admin/v1"];
  const query = { id, hash, server_name: source.name, folder: dirname(segment) };
  for (const reply of [
    await holder.post(`${ADMIN}/backups`),
    await holder.post(`${ADMIN}/backups/any/rows`, { table: "settings" }),
    await holder.delete(`${ADMIN}/snapshots/${id}`),
    ...(await Promise.all(
      ["manifest", "page", "file"].map((what) => holder.get(`${ADMIN}/snapshots/${what}`, query)),
    )),
  ])
    expect(reply).toBeRefused(403, "M_FORBIDDEN");

  const verify = (...flags: string[]) => myelin(["backup", "--verify", archive, ...flags]);
  expect(await verify()).toEqual(refusal("--identity"));
  expect(await verify("--identity", other.file)).toEqual(refusal("Cannot decrypt"));
  const SETUP_TOKEN = "9b1e7c3a5d2f48e6a0c4";
  const target = await startEmptyServer({ SETUP_TOKEN });
  const flags = ["--identity", key.file, "--url", target.url, "--setup-token", SETUP_TOKEN];
  expect((await myelin(["restore", archive, ...flags])).stdout).toContain("Restored localhost");
  await untilRecovered(target);
  const restored = target.withToken(admin.accessToken);
  await expectFile(restored, file, bytes);
  expect((await ok(restored.get(path`/rooms/${roomId}/event/${old}`))).content.body).toBe("Moved");
  expect(await target.query("SELECT 1 FROM settings WHERE value = ?", SECRET)).toHaveLength(1);

  await (await source.r2()).put(segment, "Decayed");
  const again = await backUp("--force", "--snapshot", id, "--encrypt-to", key.recipient);
  expect(again.stderr).toContain(`R2 has lost the file ${dirname(segment)}`);
  expect((await verify("--identity", key.file)).stdout).toContain("The archive is whole");

  // Asking again and again must not push the older snapshots out.
  for (let n = 1; n < SNAPSHOT_LIMITS.mostOnRequest; n++) {
    const manifest = `snapshots/manifests/${encodeURIComponent(source.name)}/${n}`;
    await (await source.r2()).put(manifest, "", { customMetadata: { snapshot: "{}" } });
  }
  expect(await holder.post(`${ADMIN}/snapshots`)).toBeRefused(409, "M_CONFLICT");
});

test("a secret key is refused as a recipient, and is not shown", async () => {
  const { identity } = await newKey(await newFolder(), "key");
  expect(() => encrypterFor([identity])).toThrow(/^--encrypt-to takes .* age1$/);
});

test("an encrypted backup that fails leaves no file", async () => {
  const [folder, { recipient }] = [await newFolder(), await newKey(await newFolder(), "key")];
  const writing = writeArchive(join(folder, "archive"), encrypterFor([recipient]), async (out) => {
    await out.add({ type: "file", folder: "one" }, 200_000, [Buffer.alloc(200_000)]);
    throw new Error("Cut off");
  });
  await expect(writing).rejects.toThrow("Cut off");
  expect(await fs.readdir(folder)).toEqual([]);
});
