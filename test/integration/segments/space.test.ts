// @module-tag slow
import { expect, test } from "vitest";
import { SqliteServer } from "./sqlite.ts";

const COUNT_EVENTS = `SELECT (SELECT count(*) FROM event_json) + (SELECT total(events) FROM segments)`;

test("a full database digs itself out, though one room's move frees no page", async () => {
  const rooms = 6;
  const server = new SqliteServer();
  server.fill(6000, rooms);
  // No page has two events of one room, and a searchable message takes two locators.
  server.sqlite
    .exec(`UPDATE events SET room_key = 1 + event_key % ${rooms}, type = 'm.room.message';
    VACUUM`);
  server.makeFull();
  expect(() =>
    server.sqlite.exec("INSERT INTO event_json VALUES (1e9, hex(zeroblob(9000)))"),
  ).toThrow("full");
  const target = Math.floor(server.bytes / 1e6) - 1;

  await server.moveDownTo(target);
  expect(server.bytes).toBeLessThanOrEqual(target * 1e6);
  expect(server.refusals).toBeGreaterThan(0);
  server.fill(100, rooms);
  expect(server.one(COUNT_EVENTS)).toBe(6100);
});

test("a database that key backups have filled digs itself out", async () => {
  const server = new SqliteServer();
  // No page has two keys of one backup.
  server.fillBackups(500, 20);
  server.makeFull();
  expect(server.bytes).toBeGreaterThan(10e6);

  await server.moveDownTo(2);
  expect(server.bytes).toBeLessThanOrEqual(2e6);
  server.fillBackups(100, 20);
  const stored = `SELECT (SELECT count(*) FROM backup_sessions) + total(live_count) FROM key_segments`;
  expect(server.one(stored)).toBe(12_000);
});

test("the rows that stay are packed into full pages", async () => {
  const server = new SqliteServer();
  server.fill(12_000, 5);
  await server.moveDownTo(1);
  expect(server.one(COUNT_EVENTS)).toBe(12_000);
  const fill = "SELECT 1 - total(unused) / sum(pgsize) FROM dbstat WHERE name = 'events'";
  expect(server.one(fill)).toBeGreaterThan(0.75);
});
