// @module-tag slow
import { expect, test } from "vitest";
import { ok, path, type Server, startServer } from "../../support/index.ts";
import { download, upload } from "../media/requests.ts";
import { publicRoom, sendEach } from "../rooms/requests.ts";
import { bytesInUse } from "./pages.ts";

/** Takes the schema back to before erasures and slack were recorded, and starts the server again. */
async function migrateAgain(server: Server): Promise<void> {
  await server.query("DROP TABLE IF EXISTS erasures");
  await server.query("DROP TABLE IF EXISTS page_slack");
  await server.query("ALTER TABLE rooms DROP COLUMN recount_position");
  await server.query("DELETE FROM d1_migrations WHERE name LIKE '%_deletion.sql'");
  await server.restart();
  await server.register("first");
}

test("upkeep finishes the erasure of a user who was erased before the upgrade", async () => {
  const server = await startServer();
  const [alice, carol] = [await server.register("alice"), await server.register("carol")];
  const avatar_url = await upload(carol);
  await ok(carol.put(path`/profile/${carol.userId}/avatar_url`, { avatar_url }));
  await ok(carol.post(path`/user/${carol.userId}/filter`, {}));
  await publicRoom(alice, [carol]);
  await server.query(
    "UPDATE users SET deactivated_at = 1, erased_position = 1 WHERE user_id = ?",
    carol.userId,
  );
  await server.query("DELETE FROM profiles WHERE instr(fields, ?)", avatar_url);

  await migrateAgain(server);
  await server.runScheduled();
  await expect.poll(async () => (await download(alice, avatar_url)).status).toBe(404);
  await expect.poll(() => server.query("SELECT * FROM filters")).toEqual([]);
});

test("upkeep frees the pages of messages that expired before the upgrade", async () => {
  const server = await startServer();
  const alice = await server.register("alice");
  const bodies = Array.from({ length: 30 }, () => "x".repeat(3000));
  await sendEach(alice, await alice.createRoom(), bodies);
  await server.query("UPDATE event_json SET json = json_remove(json, '$.content.body')");
  await server.query("UPDATE retention SET expired_to = (SELECT position FROM stream)");

  await migrateAgain(server);
  const before = await bytesInUse(server);
  await server.runScheduled();
  expect(await bytesInUse(server)).toBeLessThan(before - bodies.join("").length / 2);
});
