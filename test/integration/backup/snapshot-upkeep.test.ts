// How snapshots are kept: their schedule, expiry and failures, and who can reach them.
import fs from "node:fs/promises";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { Connection } from "../../../cli/client/connection.ts";
import { backUp } from "../../../cli/commands/backup.ts";
import { DAY_MS } from "../../../src/platform/durations.ts";
import { myelin } from "../../launcher/command.ts";
import { ok, path, slow, type User, useServer } from "../../support/index.ts";
import { pathOf, upload } from "../media/requests.ts";
import { ADMIN, registerAdmin, storeSetting } from "../moderation/admin.ts";
import { signIn } from "../oauth/browser.ts";
import { newFolder, takeBackup, verify } from "./archives.ts";
import {
  ageSnapshot,
  keysUnder,
  pagesHolding,
  snapshotsOf,
  startSnapshot,
  stateOf,
  takeSnapshot,
  untilSettled,
  WITH_SNAPSHOTS,
} from "./snapshots.ts";

const server = useServer({ vars: WITH_SNAPSHOTS });
let admin: User;
let alice: User;
let roomId: string;

beforeAll(async () => {
  [admin, alice] = [await registerAdmin(server), await server.register("alice")];
  roomId = await alice.createRoom();
});

const SNAPSHOTS = "/_myelin/admin/v1/snapshots";
const LONG = { timeout: 60_000, interval: 200 };
const idsKept = async () => (await snapshotsOf(server)).map(({ id }) => id);
const triggers = () => server.query("SELECT name FROM sqlite_master WHERE type = 'trigger'");

test("upkeep takes one a day, which only an admin can read", async () => {
  await server.runScheduled();
  await expect.poll(idsKept, LONG).toHaveLength(1);
  await untilSettled(server);
  const { log } = await server.meter.measure(() => server.runScheduled());
  expect(log.filter(({ target }) => target?.includes('"snapshots"'))).toEqual([]);
  const { snapshots } = await ok(admin.get(SNAPSHOTS));
  expect(snapshots).toMatchObject([{ server_name: server.name }]);

  const [{ seed }] = await server.query("SELECT seed FROM signing_keys");
  const [key] = await pagesHolding(server, seed);
  const page = { server_name: server.name, hash: key.split("/").at(-1)! };
  expect((await admin.get(`${SNAPSHOTS}/page`, page)).status).toBe(200);
  expect(await alice.get(`${SNAPSHOTS}/page`, page)).toBeRefused(403, "M_FORBIDDEN");
  const ofAnother = { ...page, server_name: "other.localhost" };
  expect(await admin.get(`${SNAPSHOTS}/page`, ofAnother)).toBeRefused(404, "M_NOT_FOUND");
  expect(await admin.get(`${SNAPSHOTS}/file`, { folder: key })).toBeRefused(400, "M_INVALID_PARAM");
  for (const id of [key, `../../${key}`, page.hash]) {
    for (const kind of ["download", "thumbnail"]) {
      const target = `/_matrix/client/v1/media/${kind}${path`/${server.name}/${id}`}`;
      expect([400, 404]).toContain((await admin.get(target, { width: 32, height: 32 })).status);
    }
  }
});

test(
  "deleted text, files and segments stay for as long as a snapshot that holds them",
  slow,
  async () => {
    const eventId = await alice.send(roomId, "Regretted");
    const held = await upload(alice, Buffer.from("Held"));
    const holder = await takeSnapshot(server);
    await ok(alice.put(path`/rooms/${roomId}/redact/${eventId}/1`, {}));
    await ok(admin.delete(`${ADMIN}/v1/media${pathOf(held)}`));
    const segment = "history/0000000001/retired";
    await (await server.r2()).put(`${segment}/original`, "Retired");
    const released = Date.now() - 31 * DAY_MS;
    await server.query("INSERT INTO retired_segments VALUES (?, ?)", segment, released);
    await server.query("UPDATE loose_media_folders SET loose_since = ?", released);
    const stored = async () => [
      ...(await keysUnder(server, "content/")),
      ...(await keysUnder(server, "history/")),
    ];

    // The latest stays whatever its age, if no other can be taken.
    for (const each of await snapshotsOf(server))
      await ageSnapshot(server, each, each.id === holder.id ? 40 : 41);
    await server.query("UPDATE snapshot_state SET attempt_at = ?", Date.now());
    await server.runScheduled();
    await expect.poll(idsKept, LONG).toEqual([holder.id]);
    await untilSettled(server);
    expect(await stored()).toHaveLength(2);
    // A file that is newer than every snapshot goes at once.
    const spam = await upload(alice, Buffer.from("Spam"));
    await ok(admin.delete(`${ADMIN}/v1/media${pathOf(spam)}`));
    expect(await stored()).toHaveLength(2);
    expect(await pagesHolding(server, "Regretted")).toHaveLength(1);

    const later = await takeSnapshot(server);
    expect(await idsKept()).toEqual([later.id]);
    expect(await pagesHolding(server, "Regretted")).toEqual([]);
    await server.runScheduled();
    expect(await stored()).toEqual([]);

    const latest = await takeSnapshot(server);
    await ageSnapshot(server, later, 6.9);
    await server.runScheduled();
    await server.meter.settle();
    expect(await idsKept()).toEqual([latest.id, later.id]);
    await ageSnapshot(server, later, 7);
    await server.runScheduled();
    await expect.poll(idsKept, LONG).toEqual([latest.id]);
    await untilSettled(server);
  },
);

test(
  "the next is due a day later, and a file that is deleted meanwhile waits for it",
  slow,
  async () => {
    const file = await upload(alice, Buffer.from("Fleeting"));
    const before = await snapshotsOf(server);
    for (const each of before) await ageSnapshot(server, each, 1);
    const fault = await server.meter.fault({ sql: /OVER \(ROWS/, effect: "hold" });
    await server.runScheduled();
    await fault.untilHit();
    await ok(admin.delete(`${ADMIN}/v1/media${pathOf(file)}`));
    const stored = await keysUnder(server, "content/");
    await fault.release();
    await untilSettled(server);

    expect(await idsKept()).toHaveLength(before.length + 1);
    expect(stored).toHaveLength(1);
    await (await server.r2()).delete(stored);
  },
);

test("the console downloads one as an archive, and verifies it", slow, async () => {
  await alice.send(roomId, "Treasured");
  await upload(alice, Buffer.from("Kept"));
  const { id } = await takeSnapshot(server);
  const browser = await signIn(server, admin);
  expect((await browser.open("/admin/backups")).html).toContain(`download?id=${id}`);

  const file = join(await newFolder(), "archive");
  const connection = new Connection(server.url, admin.accessToken);
  await backUp(connection, file, { progress() {}, snapshot: id });
  const reply = await fetch(`${server.url}/admin/snapshot/download?id=${id}`, {
    headers: { Cookie: browser.cookie },
  });
  const downloaded = `${file}.downloaded`;
  await fs.writeFile(downloaded, await reply.bytes());
  expect((await verify(downloaded)).contents).toEqual((await verify(file)).contents);
  expect(await fs.readFile(downloaded, "latin1")).toContain("Kept");

  async function verdict(): Promise<string> {
    await ok(admin.post(`${SNAPSHOTS}/${id}/verify`));
    await untilSettled(server);
    return (await browser.open("/admin/backups")).html;
  }
  expect(await verdict()).toContain("Whole");
  const bucket = await server.r2();
  const [original] = await keysUnder(server, "content/");
  await bucket.put(original, "Cut");
  expect(await verdict()).toContain("Damaged");
  expect((await stateOf(server)).damage).toMatch(/file content.* has changed/);
  await bucket.put(original, "Kept");

  const [{ seed }] = await server.query("SELECT seed FROM signing_keys");
  const [page] = await pagesHolding(server, seed);
  await bucket.put(page, "Decayed");
  const copying = backUp(connection, `${file}.damaged`, { progress() {}, snapshot: id });
  await expect(copying).rejects.toThrow(/page \w+ has changed/);
  expect(await verdict()).toContain("Damaged");
  // The next snapshot stores the same page afresh, which mends this one too.
  await takeSnapshot(server);
  expect(await verdict()).toContain("Whole");
});

test(
  "an admin's own backup takes a snapshot's place, and is not disturbed by one",
  slow,
  async () => {
    const before = await idsKept();
    const fault = await server.meter.fault({ binding: "MEDIA", method: "head", effect: "hold" });
    await startSnapshot(server);
    await fault.untilHit();
    await takeBackup(server, admin.accessToken, async (step) => {
      if (step === "track") await fault.release();
      if (step !== "pause") return;
      await server.query("UPDATE snapshot SET heard_at = heard_at - 60000");
      await startSnapshot(server);
      await server.meter.settle();
      await server.query("UPDATE snapshot_state SET wanted = 0");
    });
    await untilSettled(server);
    expect([await idsKept(), (await stateOf(server)).failure]).toEqual([before, null]);
  },
);

test("asking for one is refused during an admin's backup, unless that has died", slow, async () => {
  const before = await idsKept();
  await ok(admin.post("/_myelin/admin/v1/backups"));
  expect(await admin.post(SNAPSHOTS)).toMatchObject({
    status: 409,
    body: { error: expect.stringContaining("Another backup is running") },
  });
  expect((await stateOf(server)).wanted).toBe(0);

  await server.query("UPDATE snapshot SET heard_at = heard_at - 30000");
  await ok(admin.post(SNAPSHOTS));
  await untilSettled(server);
  expect(await idsKept()).toEqual([expect.any(String), ...before]);
});

test.for([
  ["in its pause", { sql: /SET paused_until = NULL/ }],
  ["again and again", { binding: "MEDIA", method: "put", times: "always" }],
] as const)("one that fails %s lets writes go on, and says why", slow, async ([, fault]) => {
  const before = await idsKept();
  await alice.send(roomId, "Changed");
  await server.meter.fault({ ...fault, effect: "fail-before" });
  await startSnapshot(server);
  await untilSettled(server);

  await alice.send(roomId, "Still here");
  expect([await idsKept(), await triggers()]).toEqual([before, []]);
  const browser = await signIn(server, admin);
  expect((await browser.open("/admin/backups")).html).toContain("The last attempt failed");
  await server.query("UPDATE snapshot_state SET failure = NULL");
});

test("the command asks for one and lists it, and the console deletes it", slow, async () => {
  const env = { MYELIN_URL: server.url, MYELIN_TOKEN: admin.accessToken };
  const before = await idsKept();
  expect((await myelin(["snapshot", "take"], { env })).status).toBe(0);
  await untilSettled(server);
  const [id] = await idsKept();
  expect((await myelin(["snapshot", "list"], { env })).stdout).toMatch(RegExp(`^${id}\tlocalhost`));

  const browser = await signIn(server, admin);
  await browser.submit(await browser.open(`/admin/snapshot/delete?id=${id}`), {});
  expect(await idsKept()).toEqual(before);
  await untilSettled(server);

  await server.query("UPDATE browser_sessions SET signed_in_at = signed_in_at - ?", DAY_MS / 24);
  const { html } = await browser.open(`/admin/snapshot/download?id=${before[0]}`);
  expect(html).toContain('type="password"');
});

test("turning them off deletes them all", slow, async () => {
  await takeSnapshot(server);
  await storeSetting(server, "SNAPSHOT_RETENTION_DAYS", "0");
  expect(await admin.post(SNAPSHOTS)).toBeRefused(409, "M_CONFLICT");
  await server.runScheduled();
  await expect.poll(() => keysUnder(server, "snapshots/"), LONG).toEqual([]);
});
