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
  // No upkeep comes between the redaction and the backup.
  await redact(admin, roomId, ids[0]);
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

test("a backup names the segments that are missing or damaged, and rewrites the others", async () => {
  const admin = await registerAdmin(server);
  const rooms: Json[] = [];
  for (let count = 0; count < 23; count++) rooms.push(await roomWithMessages(admin, ["Regretted"]));
  await moveEverything(server);
  // The job must not get to the segments first.
  const job = await server.meter.fault({ from: "^JobObject", effect: "hold", times: "always" });
  for (const { roomId, ids } of rooms) await redact(admin, roomId, ids[0]);
  const [[missing], [damaged]] = await Promise.all(
    rooms.slice(0, 2).map(({ roomId }) => segmentsOf(server, roomId)),
  );
  await (await server.r2()).delete(`${missing.folder}/original`);
  await (await server.r2()).put(`${damaged.folder}/original`, "Damaged");
  const { file, missingFiles } = await takeBackup(server, admin.accessToken);
  expect(missingFiles).toEqual([missing.folder, damaged.folder]);
  expect(await server.query("SELECT segment_key FROM recalled_events")).toEqual(
    [missing, damaged].map(({ segment_key }) => ({ segment_key })),
  );
  const sound = (await listSegments(server))
    .map(({ folder }): string => folder)
    .filter((folder) => !missingFiles.includes(folder));
  await job.release();

  // There are more of them than a restore sends at once.
  const target = await startEmptyServer();
  await restore(target, file);
  expect(await listFolders(target)).toEqual(sound.sort());
});
