import { randomBytes } from "node:crypto";
import { writeSync } from "node:fs";
import fs from "node:fs/promises";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { run } from "../../../cli/commands/user.ts";
import { addToSum, EMPTY_SUM, writeZip } from "../../../src/platform/zip.ts";
import { movedAmong, moveEverything, TINY_TARGET } from "../../support/history.ts";
import {
  type Json,
  ok,
  path,
  type Server,
  slow,
  startServer,
  type User,
  useServer,
} from "../../support/index.ts";
import { unzip } from "../../support/zip.ts";
import { newFolder } from "../backup/archives.ts";
import { copyEvent, copyRows } from "../bounded-reads/copies.ts";
import { key, ROOM, withBackup } from "../key-backup/backups.ts";
import { LARGE, pathOf, upload } from "../media/requests.ts";
import { ADMIN, registerAdmin, storeSetting } from "../moderation/admin.ts";
import { type Browser, signIn } from "../oauth/browser.ts";

const server = useServer({ vars: { RATE_LIMITS: undefined } });

/** The server has rate limits, for the test of them, until this is called. */
async function unlimited() {
  await ok(server.anonymous.get("/login"));
  return storeSetting(server, "RATE_LIMITS", "off");
}

function read(file: string) {
  const entries = unzip(file);
  const files = new Map(entries);
  expect(files.size).toBe(entries.length);
  const lines = (name: string): Json[] =>
    (String(files.get(name)).match(/.+/g) ?? []).map((line) => JSON.parse(line));
  const names = [...files.keys()];
  const events = names.filter((name) => name.startsWith("rooms/")).flatMap(lines);
  const bodies = events.flatMap(({ content }) => content?.body ?? []);
  const json = (name: string) => JSON.parse(String(files.get(name)));
  return { files, names, lines, events, bodies, json };
}

async function command(on: Server, caller: User, args: string[], folder: string) {
  using _ = vi.spyOn(console, "log").mockReturnValue();
  await run(["export", ...args, "--url", on.url, `--token=${caller.accessToken}`], folder);
}

async function exported(on: Server, user: User) {
  const folder = await newFolder();
  await command(on, await registerAdmin(on), [user.userId, "data.zip"], folder);
  return read(join(folder, "data.zip"));
}

const download = ({ cookie }: Browser, headers = {}) =>
  fetch(`${server.url}/account/export/download`, {
    headers: { cookie, ...headers },
    redirect: "manual",
  });

test("an export has a user's account, keys and files, and only the history that they may see", async () => {
  onTestFinished(await unlimited());
  const [backup, bob, admin] = [
    await withBackup(server),
    await server.register("bob"),
    await registerAdmin(server),
  ];
  const alice = backup.user;
  await ok(backup.put(path`/${ROOM}/one`, key()));
  await ok(alice.put(path`/user/${alice.userId}/account_data/org.example.a`, { colour: "red" }));

  const joined = { type: "m.room.history_visibility", content: { history_visibility: "joined" } };
  const left = await bob.createRoom({
    preset: "public_chat",
    name: "../Café: ..",
    initial_state: [joined],
  });
  await bob.send(left, "Secret: before she came");
  await alice.join(left);
  await bob.send(left, "Hello, Alice");
  const root = await alice.send(left, "Hello, Bob");
  const subscription = path`/_matrix/client/unstable/io.element.msc4306/rooms/${left}/thread/${root}/subscription`;
  await ok(alice.put(subscription, {}));
  await ok(bob.put(path`/rooms/${left}/redact/${await bob.send(left, "Secret: deleted")}/1`, {}));
  await alice.leave(left);
  await bob.send(left, "Secret: after she left");
  await bob.setState(left, "m.room.name", { name: "Secret name" });
  const invited = await bob.createRoom({ invite: [alice.userId], name: "Secret room" });
  await bob.send(invited, "Secret: only invited");
  const forgotten = await bob.createRoom({ preset: "public_chat" });
  await alice.join(forgotten);
  await bob.send(forgotten, "Secret: forgotten");
  await alice.leave(forgotten);
  await ok(alice.post(path`/rooms/${forgotten}/forget`, {}));

  const [small, large] = [randomBytes(20), randomBytes(LARGE)];
  const mxcs = [
    await upload(alice, small, { filename: "..\\..\\ü photo.png" }),
    await upload(alice, large),
    await upload(alice, Buffer.from("Secret: in quarantine")),
  ];
  await ok(admin.post(`${ADMIN}/v1/media/quarantine${pathOf(mxcs[2])}`, {}));
  await upload(bob, Buffer.from("Secret: Bob's file"));

  const { files, names, lines, bodies, json } = await exported(server, alice);
  expect(json("account.json")).toMatchObject({
    user_id: alice.userId,
    devices: [{ device_id: alice.deviceId }],
    thread_subscriptions: [{ room_id: left, thread_id: root, state: "manual" }],
  });
  expect(lines("account_data.jsonl")).toContainEqual({
    type: "org.example.a",
    content: { colour: "red" },
  });
  expect(json("key_backup/keys.json")).toEqual(await ok(backup.get()));
  expect(json("key_backup/version.json")).toEqual(await backup.info());
  expect(lines("rooms.jsonl")).toEqual([
    { room_id: left, membership: "leave" },
    { room_id: invited, membership: "invite" },
    { room_id: forgotten, membership: "leave" },
  ]);
  expect(bodies).toEqual(["Hello, Alice", "Hello, Bob"]);
  const listed = mxcs.map((mxc) => lines("files.jsonl").find((file) => file.content_uri === mxc));
  expect(files.get(listed[0].path)).toEqual(small);
  expect(files.get(listed[1].path)?.equals(large)).toBe(true);
  expect(listed[2].path).toBeNull();
  expect(names).toContainEqual(expect.stringMatching(/^rooms\/\d+-\.\._Café_\._\/00001\.jsonl$/));
  expect(listed[0].path).toMatch(/^files\/[\w-]+-[._]*ü_photo\.png$/);
  const everything = names.join() + Buffer.concat([...files.values()]).toString("latin1");
  for (const hidden of ["Secret", "scrypt:", alice.accessToken])
    expect(everything.includes(hidden), hidden).toBe(false);
});

test("the account page's button gives a recent sign-in its own data, three times a day", async () => {
  const lift = await unlimited();
  const alice = await server.register("alice");
  await alice.send(await alice.createRoom(), "Mine");
  const browser = await signIn(server, alice);
  await lift();
  expect((await browser.open("/account")).html).toContain('href="/account/export"');
  expect((await browser.open("/account/export")).html).toContain('href="/account/export/download"');
  expect((await download(browser, { "Sec-Fetch-Site": "cross-site" })).status).toBe(303);

  const [reply, file] = [await download(browser), join(await newFolder(), "mine.zip")];
  expect(reply.headers.get("content-disposition")).toMatch(/^attachment; filename="?matrix-alice/);
  await fs.writeFile(file, await reply.bytes());
  expect(read(file).bodies).toEqual(["Mine"]);
  for (const status of [200, 200, 429]) {
    const again = await download(browser);
    await again.bytes();
    expect(again.status).toBe(status);
  }

  await server.query("UPDATE browser_sessions SET signed_in_at = signed_in_at - 3600000");
  expect((await download(browser)).headers.get("location")).toBe("/account/export");
  expect((await browser.request("/account/export")).location).toMatch(/^\/account\/sign-in/);
});

test("the command leaves no file unless the export is whole, and replaces none", async () => {
  using _ = vi.spyOn(console, "error").mockReturnValue();
  onTestFinished(await unlimited());
  const [alice, admin, folder] = [
    await server.register("alice"),
    await registerAdmin(server),
    await newFolder(),
  ];
  await alice.createRoom();
  const save = (caller: User, ...args: string[]) => command(server, caller, args, folder);
  await expect(save(alice, alice.userId, "a.zip")).rejects.toMatchObject({ status: 403 });
  await expect(save(admin, "nobody", "a.zip")).rejects.toMatchObject({ status: 404 });
  await expect(save(admin, alice.userId)).rejects.toThrow("takes a name and a file");
  await server.meter.fault({ method: "exportRooms", effect: "fail-before" });
  await expect(save(admin, alice.userId, "a.zip")).rejects.toThrow("no file was made");
  expect(await fs.readdir(folder)).toEqual([]);

  await save(admin, alice.userId, "a.zip");
  expect((await fs.stat(join(folder, "a.zip"))).mode & 0o777).toBe(0o600);
  await expect(save(admin, alice.userId, "a.zip")).rejects.toThrow("exists already");
  const logged = "SELECT admin FROM admin_log WHERE target = ? AND action LIKE 'Exported%'";
  expect(await server.query(logged, alice.userId)).toContainEqual({ admin: admin.userId });
});

test("moved history is exported, and what R2 has lost is named", slow, async () => {
  using _ = vi.spyOn(console, "error").mockReturnValue();
  const own = await startServer({ vars: TINY_TARGET });
  const alice = await own.register("alice");
  const roomId = await alice.createRoom();
  const said = ["One", "Two", "Three", "Four"];
  const ids: string[] = [];
  for (const body of said) ids.push(await alice.send(roomId, body));
  await upload(alice);
  await moveEverything(own);
  expect(await movedAmong(own, ids)).toHaveLength(3);
  expect((await exported(own, alice)).bodies).toEqual(said);

  const bucket = await own.r2();
  await bucket.delete((await bucket.list()).objects.map((object) => object.key));
  const { events, bodies, names } = await exported(own, alice);
  expect(events).toContainEqual({
    errcode: "M_UNKNOWN",
    error: expect.stringContaining("missing"),
  });
  expect(bodies).toEqual(["Four"]);
  expect(names.at(-1)).toMatch(/^files\/.*\.missing$/);
});

test(
  "a long history and many files are exported in steps, each event and file once",
  slow,
  async () => {
    const own = await startServer({ capHeap: true });
    const alice = await own.register("alice");
    const roomId = await alice.createRoom();
    await copyEvent(own, await alice.send(roomId, "x".repeat(1000)), 20_000);
    const mxc = await upload(alice);
    const changes = { media_id: "'copy' || n" };
    await copyRows(own, "media", { where: "TRUE", times: 2500, changes });
    const { bodies, events, names, lines } = await exported(own, alice);
    expect(bodies).toHaveLength(20_001);
    expect(new Set(events.map(({ event_id }) => event_id)).size).toBe(events.length);
    expect(names.filter((name) => name.startsWith("rooms/")).length).toBeGreaterThan(5);
    expect(names.filter((name) => name.startsWith("files/"))).toHaveLength(2501);
    expect(lines("files.jsonl").map(({ content_uri }) => content_uri)).toContain(mxc);
  },
);

test("a ZIP file may pass 4 GB and 65,535 entries", slow, async () => {
  const [zeros, last] = [Buffer.alloc(2 ** 26), Buffer.from("The last")];
  async function* pieces() {
    for (let n = 0; n < 65; n++) yield { name: `${n}`, bytes: zeros, sum: { size: 0, crc: 0 } };
    for (let n = 0; n < 66_000; n++)
      yield { name: `s${n}`, bytes: last, sum: addToSum(EMPTY_SUM, last) };
  }
  // The zeros are left as holes, and their entries claim to be empty, so that nothing reads them.
  const file = join(await newFolder(), "large.zip");
  await using output = await fs.open(file, "w");
  let offset = 0;
  for await (const chunk of writeZip(pieces())) {
    if (chunk !== zeros) writeSync(output.fd, chunk, 0, chunk.length, offset);
    offset += chunk.length;
  }
  const entries = unzip(file);
  expect(offset).toBeGreaterThan(2 ** 32);
  expect(entries).toHaveLength(66_065);
  expect(entries.at(-1)).toEqual(["s65999", last]);
});
