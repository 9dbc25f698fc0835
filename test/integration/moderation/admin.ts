import { expect } from "vitest";
import { ok, path, type Server, type User } from "../../support/index.ts";

export const ADMIN = "/_synapse/admin";

export async function registerAdmin(server: Server): Promise<User> {
  const admin = await server.register("admin");
  await server.query("UPDATE users SET admin = 1 WHERE user_id = ?", admin.userId);
  return admin;
}

export const setBlock = (admin: User, roomId: string, block = true) =>
  ok(admin.put(ADMIN + path`/v1/rooms/${roomId}/block`, { block }));

export const startPurge = async (admin: User, roomId: string, body = {}): Promise<string> =>
  (await ok(admin.delete(ADMIN + path`/v2/rooms/${roomId}`, body))).delete_id;

export async function untilPurged(admin: User, purgeId: string) {
  const read = () => ok(admin.get(`${ADMIN}/v2/rooms/delete_status/${purgeId}`));
  await expect.poll(async () => (await read()).status, { timeout: 20_000 }).toBe("complete");
  return read();
}

export const purge = async (admin: User, roomId: string, body = {}) =>
  untilPurged(admin, await startPurge(admin, roomId, body));

/** Stores a setting as the console does, until the result is called. */
export async function storeSetting(server: Server, name: string, value: string) {
  const renew = () => server.query("UPDATE server SET version = hex(randomblob(8))");
  await server.query("REPLACE INTO settings VALUES (?, ?)", name, value);
  await renew();
  return async () => {
    await server.query("DELETE FROM settings WHERE name = ?", name);
    await renew();
  };
}

/** Makes all that has happened so far look this many days old. */
export async function ageBy(server: Server, days: number): Promise<void> {
  await server.query("DELETE FROM stream_marks");
  await server.runScheduled();
  await server.query("UPDATE stream_marks SET marked_at = marked_at - ?", days * 86_400_000);
}
