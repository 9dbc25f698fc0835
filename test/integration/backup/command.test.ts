// @module-tag slow
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { generateIdentity, identityToRecipient } from "age-encryption";
import { expect, test } from "vitest";
import { encrypterFor, writeArchive } from "../../../cli/backup/output.ts";
import { projectRoot } from "../../../cli/toolchain/places.js";
import { myelin, refusal } from "../../launcher/command.ts";
import { ok, useServer } from "../../support/index.ts";
import { expectFile, upload } from "../media/requests.ts";
import { registerAdmin } from "../moderation/admin.ts";
import { newFolder, startEmptyServer, untilRecovered } from "./archives.ts";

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
  const created = { name: "nightly", scope: "backup" };
  const { token } = await ok(admin.post("/_myelin/admin/v1/tokens", created));
  const folder = await newFolder();
  const [key, other] = [await newKey(folder, "key"), await newKey(folder, "other")];
  const env = { ...process.env, MYELIN_URL: server.url, MYELIN_TOKEN: token };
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
