// @module-tag slow
import { expect, test } from "vitest";
import { movedAmong, moveEverything, TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, type User, useServer } from "../../support/index.ts";
import {
  dump,
  restore,
  rollBack,
  startEmptyServer,
  takeBackup,
  untilRecovered,
} from "../backup/archives.ts";
import { registerAdmin } from "../moderation/admin.ts";
import { redact } from "../receipts/reading.ts";
import {
  ageObjects,
  isInBucket,
  listFolders,
  listSegments,
  readAllEvents,
  roomWithMessages,
  segmentsOf,
} from "./stores.ts";

const server = useServer({ vars: TINY_TARGET });

const bodiesIn = async (user: User, roomId: string): Promise<string[]> =>
  (await user.messages(roomId)).chunk.flatMap(({ content }: Json) => content.body ?? []);

test("an archive has the versions of segments that its rows use, and no others", async () => {
  const admin = await registerAdmin(server);
  const { roomId, ids } = await roomWithMessages(admin, ["Redacted before", "Redacted after"]);
  await moveEverything(server);
  await redact(admin, roomId, ids[0]);
  await moveEverything(server);
  const unmoved = await roomWithMessages(admin);
  const before = await readAllEvents(server);

  const done = new Set<string>();
  const { file, missingFiles } = await takeBackup(server, admin.accessToken, async (step) => {
    if (done.has(step)) return;
    done.add(step);
    if (step === "rows") {
      await server.runScheduled();
      expect(await movedAmong(server, unmoved.ids)).toEqual([]);
    }
    // The segment is rewritten between the copying of its row and of its object.
    if (step === "file") {
      await redact(admin, roomId, ids[1]);
      await moveEverything(server);
      await ageObjects(server, 31);
    }
  });
  expect([missingFiles, done.has("file")]).toEqual([[], true]);

  const target = await startEmptyServer(TINY_TARGET);
  await restore(target, file);
  await untilRecovered(target);
  expect(await readAllEvents(target)).toEqual(before);
  expect(await isInBucket(target, "Redacted before")).toBe(false);
  const { body } = await target
    .withToken(admin.accessToken)
    .get(`/rooms/${encodeURIComponent(roomId)}/event/${encodeURIComponent(ids[1])}`);
  expect(body.content.body).toBe("Redacted after");
  await moveEverything(target);
  expect(await movedAmong(target, unmoved.ids)).toEqual(unmoved.ids);
  expect(await readAllEvents(target)).toEqual(before);
});

test("a rollback finds the segments that it had, and the later ones go after 30 days", async () => {
  const admin = await registerAdmin(server);
  const { roomId, ids } = await roomWithMessages(admin, ["Kept", "Also kept"]);
  await moveEverything(server);
  await server.query("DELETE FROM auth_sessions");
  await server.meter.settle();
  const [earlier, events] = [await dump(server), await readAllEvents(server)];

  await redact(admin, roomId, ids[0]);
  await admin.send(roomId, "Lost");
  await admin.send(roomId, "Also lost");
  await moveEverything(server);
  await ageObjects(server, 29);
  await rollBack(server, earlier);
  await ok(admin.get("/account/whoami"));
  await untilRecovered(server);
  expect(await readAllEvents(server)).toEqual(events);
  expect(await bodiesIn(admin, roomId)).toEqual(["Latest", "Also kept", "Kept"]);

  // Time Travel can still undo the rollback.
  await server.runScheduled();
  await ageObjects(server, 29);
  expect(await isInBucket(server, "Lost")).toBe(true);
  await ageObjects(server, 2);
  expect(await listFolders(server)).toEqual(
    (await listSegments(server)).map(({ folder }): string => folder).sort(),
  );
  expect(await readAllEvents(server)).toEqual(events);
});

test("a recovery starts each retired object's 30 days again", async () => {
  const admin = await registerAdmin(server);
  const { roomId, ids } = await roomWithMessages(admin, ["Regretted"]);
  await moveEverything(server);
  await redact(admin, roomId, ids[0]);
  await moveEverything(server);
  await ageObjects(server, 29);
  await ok(admin.post("/_myelin/admin/v1/recovery"));
  await untilRecovered(server);
  await ageObjects(server, 29);
  expect(await isInBucket(server, "Regretted")).toBe(true);
});

test("a backup names a segment that R2 has lost", async () => {
  const admin = await registerAdmin(server);
  const { roomId } = await roomWithMessages(admin);
  await moveEverything(server);
  const [{ folder }] = await segmentsOf(server, roomId);
  await (await server.r2()).delete(`${folder}/original`);
  expect((await takeBackup(server, admin.accessToken)).missingFiles).toEqual([folder]);
});
