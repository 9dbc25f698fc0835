// What an admin can do about a segment that R2 has lost.
import { beforeAll, expect, test } from "vitest";
import { Connection } from "../../../cli/client/connection.ts";
import { repair } from "../../../cli/commands/history.ts";
import { movedAmong, moveEverything, TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, path, slow, type User, useServer } from "../../support/index.ts";
import { takeBackup } from "../backup/archives.ts";
import { ADMIN, purge, registerAdmin } from "../moderation/admin.ts";
import { redact, relatesTo, text } from "../receipts/reading.ts";
import { countIndexed } from "../search/stored-index.ts";
import { moveOut, segmentOf } from "./objects.ts";
import { copyMessages, roomWithMessages, segmentsOf } from "./stores.ts";

const server = useServer({ vars: TINY_TARGET });
const LOST = "/_myelin/admin/v1/lost_segments";
let admin: User;

beforeAll(async () => void (admin = await registerAdmin(server)));

const giveUp = (folder: string) => admin.delete(LOST + path`?folder=${folder}`);

const bodiesIn = async (roomId: string): Promise<string[]> =>
  (await admin.messages(roomId, { limit: 1000 })).chunk.flatMap(
    ({ content }: Json) => content.body ?? [],
  );

const editOf = (id: string, body: string) =>
  text(body, { "m.new_content": text(body), ...relatesTo("m.replace", id) });

/** Fills the room's last segment, so that its next messages begin another. */
async function endSegment(roomId: string): Promise<void> {
  await copyMessages(server, [await admin.send(roomId, {}, "org.example.filler")], 70);
  await admin.send(roomId, {}, "org.example.filler");
  await moveEverything(server);
}

test("giving a segment up lets every read pass it, and leaves nothing of it", slow, async () => {
  const roomId = await admin.createRoom();
  const root = await admin.send(roomId, "Older");
  await endSegment(roomId);
  const reaction = relatesTo("m.annotation", root, { key: "+" });
  const [plain, regretted, recalled] = [
    await admin.send(roomId, { msgtype: "m.notice", body: "Dunlin" }),
    await admin.send(roomId, "Regretted"),
    await admin.send(roomId, { msgtype: "m.notice", body: "Recalled" }),
  ];
  await admin.send(roomId, text("Dunlin", { url: "mxc://a/b", ...relatesTo("m.thread", root) }));
  await admin.send(roomId, editOf(root, "Dunlin"));
  await admin.send(roomId, reaction, "m.reaction");
  await endSegment(roomId);
  await admin.send(roomId, editOf(regretted, "Still regretted"));
  await redact(admin, roomId, regretted);
  await admin.send(roomId, "Newer");
  await moveEverything(server);
  const lost = await segmentOf(server, plain);
  const { folder } = (await segmentsOf(server, roomId))[1];
  expect(await giveUp(folder)).toBeRefused(409, "M_CONFLICT");
  await admin.send(roomId, text("Reply", relatesTo("m.thread", recalled)));
  await ok(admin.post(path`/rooms/${roomId}/report/${plain}`, {}));
  await lost.remove();

  expect((await ok(admin.get(LOST))).segments).toMatchObject([
    { folder, problem: "missing", room_id: roomId },
  ]);
  expect(await bodiesIn(roomId)).toEqual(["Reply", "Newer"]);
  // Its text may be out of date, since its edit cannot be read.
  expect(await admin.get(path`/rooms/${roomId}/event/${root}`)).toBeRefused(502, "M_UNKNOWN");
  expect(await countIndexed(server, "dunlin")).toBe(3);

  await ok(giveUp(folder));
  expect(await giveUp(folder)).toBeRefused(404, "M_NOT_FOUND");
  await moveEverything(server);
  expect((await ok(admin.get(LOST))).segments).toEqual([]);
  // The report and the reply had recalled two of its messages.
  expect(await bodiesIn(roomId)).toEqual(["Reply", "Newer", "Recalled", "Dunlin", "Older"]);
  expect(await movedAmong(server, [recalled])).toEqual([recalled]);
  expect(await countIndexed(server, "dunlin")).toBe(1);
  const read = (rest: string) =>
    ok(admin.get("/_matrix/client/v1" + path`/rooms/${roomId}` + rest));
  expect((await read(path`/relations/${root}`)).chunk).toEqual([]);
  expect((await read("/threads")).chunk).toMatchObject([{ event_id: recalled }]);
  const files = await admin.messages(roomId, { filter: JSON.stringify({ contains_url: true }) });
  expect(files.chunk).toEqual([]);
  expect(await admin.get(path`/rooms/${roomId}/event/${regretted}`)).toBeRefused(
    404,
    "M_NOT_FOUND",
  );
  await admin.send(roomId, reaction, "m.reaction");
});

test("a purge of history says which segment holds it up, and ends once that is given up", async () => {
  const { roomId, ids } = await roomWithMessages(admin);
  await moveOut(server, ...ids);
  await (await segmentOf(server, ids[0])).damage();
  await server.runScheduled();
  const [{ folder }] = await segmentsOf(server, roomId);
  const request = { purge_up_to_ts: Date.now(), delete_local_events: true };
  const { purge_id } = await ok(admin.post(ADMIN + path`/v1/purge_history/${roomId}`, request));
  const status = () => ok(admin.get(`${ADMIN}/v1/purge_history_status/${purge_id}`));
  expect(await status()).toEqual({ status: "failed", error: expect.stringContaining(folder) });

  await ok(giveUp(folder));
  await expect
    .poll(() => server.runScheduled().then(status), { timeout: 20_000 })
    .toEqual({ status: "complete" });
});

test("a purge of a room takes a lost segment's words out of the search index", async () => {
  const { roomId, ids } = await roomWithMessages(admin, ["Godwit", "Godwit"]);
  await roomWithMessages(admin, ["Godwit"]);
  await moveOut(server, ...ids);
  await (await segmentOf(server, ids[0])).remove();
  expect(await countIndexed(server, "godwit")).toBe(3);
  await purge(admin, roomId);
  await server.runScheduled();
  expect(await countIndexed(server, "godwit")).toBe(1);
});

test("a backup puts back the segments that it has as they now are", slow, async () => {
  const [kept, changed] = [await roomWithMessages(admin), await roomWithMessages(admin)];
  await moveEverything(server);
  const { file } = await takeBackup(server, admin.accessToken);
  await redact(admin, changed.roomId, changed.ids[0]);
  await moveEverything(server);
  await (await segmentOf(server, kept.ids[0])).damage();
  await (await segmentOf(server, changed.ids[0])).remove();
  const [{ folder }] = await segmentsOf(server, changed.roomId);
  const connection = new Connection(server.url, admin.accessToken);

  expect(await repair(connection, { file })).toMatchObject({ repaired: 1, lost: [{ folder }] });
  expect(await bodiesIn(kept.roomId)).toEqual(["Latest", "Three", "Two", "One"]);
  expect(await admin.put(LOST + path`?folder=${folder}`, {})).toBeRefused(400, "M_INVALID_PARAM");
});
