import { beforeAll, expect, test } from "vitest";
import { Connection } from "../../../cli/client/connection.ts";
import { listLost } from "../../../cli/commands/history.ts";
import { encodeContents } from "../../../src/store/segments/format.ts";
import { movedAmong, moveEverything, TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, path, slow, type User, useServer } from "../../support/index.ts";
import { registerAdmin } from "../moderation/admin.ts";
import { ageObjects, listFolders, roomWithMessages, segmentsOf } from "./stores.ts";

const server = useServer({ vars: TINY_TARGET });
let admin: User;

beforeAll(async () => void (admin = await registerAdmin(server)));

/** Asks as `myelin doctor` does. The console shows the same findings. */
async function examine(): Promise<Json> {
  const { findings } = await ok(admin.get("/_myelin/admin/v1/doctor/inside"));
  return findings.find(({ check }: Json) => check === "history");
}

test.for(["missing", "damaged"])(
  "a %s segment is named, and spoils nothing else",
  async (problem) => {
    const [lost, sound] = [await roomWithMessages(admin), await roomWithMessages(admin)];
    await moveEverything(server);
    expect(await examine()).toMatchObject({ status: "ok" });
    const [{ folder }] = await segmentsOf(server, lost.roomId);
    const [bucket, key] = [await server.r2(), `${folder}/original`];
    const bytes = new Uint8Array(await (await bucket.get(key))!.arrayBuffer());
    if (problem === "missing") await bucket.delete(key);
    else await bucket.put(key, bytes.with(40, bytes[40] ^ 1));

    const { status, detail } = await examine();
    expect(status).toBe("failed");
    expect(detail).toContain(`${folder} is ${problem}: 3 events of ${lost.roomId}`);
    const read = ({ roomId, ids }: typeof lost) =>
      admin.get(path`/rooms/${roomId}/event/${ids[0]}`);
    expect(await read(lost)).toBeRefused(502, "M_UNKNOWN");
    await ok(read(sound));

    const later = await admin.send(lost.roomId, "Later");
    await admin.send(lost.roomId, "Latest");
    await moveEverything(server);
    expect(await movedAmong(server, [later])).toEqual([later]);
    expect(await segmentsOf(server, lost.roomId)).toMatchObject([{ problem }, { problem: null }]);

    await bucket.put(key, bytes);
    expect(await examine()).toMatchObject({ status: "ok" });
    await server.runScheduled();
    expect(await segmentsOf(server, lost.roomId)).toMatchObject([{ problem: null }, {}]);
  },
);

test("a message in the range of a lost segment stays, and its room's later ones move", async () => {
  const { roomId } = await roomWithMessages(admin);
  await moveEverything(server);
  const [{ folder }] = await segmentsOf(server, roomId);
  const [inside, later] = [await admin.send(roomId, "Inside"), await admin.send(roomId, "Later")];
  await admin.send(roomId, "Latest");
  // Backfill is what really puts events into a segment's range.
  await server.query(
    `UPDATE segments SET last_position = (SELECT position FROM events WHERE event_id = ?)
     WHERE folder = ?`,
    inside,
    folder,
  );
  const [bucket, key] = [await server.r2(), `${folder}/original`];
  const bytes = await (await bucket.get(key))!.arrayBuffer();
  await bucket.delete(key);
  await server.runScheduled();
  await moveEverything(server);
  expect(await movedAmong(server, [inside, later])).toEqual([later]);

  await bucket.put(key, bytes);
  await server.runScheduled();
  await moveEverything(server);
  expect(await movedAmong(server, [inside])).toEqual([inside]);
});

test("a damaged segment is found though R2 lists it as it was written", async () => {
  const { roomId } = await roomWithMessages(admin);
  await moveEverything(server);
  const [{ folder, md5 }] = await segmentsOf(server, roomId);
  const [bucket, key] = [await server.r2(), `${folder}/original`];
  const bytes = await (await bucket.get(key))!.arrayBuffer();
  const setMd5 = (value: string) =>
    server.query("UPDATE segments SET md5 = ? WHERE folder = ?", value, folder);
  // A file that decays on a local disk keeps its etag.
  await setMd5((await bucket.put(key, "Decayed"))!.etag);

  expect((await examine()).detail).toContain(`${folder} is damaged`);
  const lost = await listLost(new Connection(server.url, admin.accessToken));
  expect(lost).toMatchObject([{ folder }]);
  expect(await segmentsOf(server, roomId)).toMatchObject([{ problem: "damaged" }]);
  await bucket.put(key, bytes);
  await setMd5(md5);
});

test("another deployment's objects are left alone", async () => {
  const folder = "history/0000000001/theirs";
  await (await server.r2()).put(`${folder}/original`, "", { customMetadata: { deployment: "b" } });
  await server.runScheduled();
  await ageObjects(server, 31);
  expect(await listFolders(server)).toContain(folder);
});

test("the audit goes on past a page of objects, and past a page of rows", slow, async () => {
  const { roomId } = await roomWithMessages(admin);
  await moveEverything(server);
  const [model] = await segmentsOf(server, roomId);
  const bucket = await server.r2();
  const { customMetadata } = (await bucket.head(`${model.folder}/original`))!;
  const folderOf = (key: number) => `history/${String(key).padStart(10, "0")}/copy`;
  const etags = new Map<number, string>();
  for (let key = 1000; key < 2100; key++) {
    const bytes = encodeContents(folderOf(key), { events: [] });
    const object = await bucket.put(`${folderOf(key)}/original`, bytes, { customMetadata });
    etags.set(key, object!.etag);
  }
  // Each object but the last has a row, and the last row has no object.
  const rows = [...Array.from({ length: 1099 }, (_, index) => 1000 + index), 2500].map((key) => ({
    ...model,
    segment_key: key,
    folder: folderOf(key),
    md5: etags.get(key) ?? "",
  }));
  const values = Object.keys(model).map((column) => `value ->> '${column}'`);
  await server.query(
    `INSERT INTO segments SELECT ${values.join()} FROM json_each(?)`,
    JSON.stringify(rows),
  );

  expect((await examine()).detail).toMatch(new RegExp(`^${folderOf(2500)} is missing: [^/]*$`));
  await server.runScheduled();
  expect(await server.query("SELECT segment_key FROM segments WHERE problem IS NOT NULL")).toEqual([
    { segment_key: 2500 },
  ]);
  expect(
    await server.query("SELECT folder FROM retired_segments WHERE folder LIKE '%copy'"),
  ).toEqual([{ folder: folderOf(2099) }]);
  const lost = await listLost(new Connection(server.url, admin.accessToken));
  expect(lost).toMatchObject([{ folder: folderOf(2500) }]);
});
