// Looks into, and damages, the segments behind a server's moved events.
import { expect } from "vitest";
import { locatorOfId } from "../../../src/store/segments/format.ts";
import { movedAmong, moveEverything } from "../../support/history.ts";
import type { Server } from "../../support/index.ts";
import { readObject } from "./stores.ts";

/** Moves all that can move, which must include these events. */
export async function moveOut(server: Server, ...ids: string[]) {
  await moveEverything(server);
  expect(await movedAmong(server, ids)).toEqual(ids);
}

export async function segmentOf(server: Server, id: string) {
  const [{ key, folder }] = await server.query(
    "SELECT segment_key AS key, folder FROM segment_locators JOIN segments USING (segment_key) WHERE locator = ?",
    locatorOfId(id),
  );
  const [bucket, name] = [await server.r2(), `${folder}/original`];
  const bytes = new Uint8Array(await (await bucket.get(name))!.arrayBuffer());
  return {
    key,
    text: JSON.stringify(await readObject(server, folder)),
    remove: () => bucket.delete(name),
    damage: () => bucket.put(name, bytes.slice(0, -9)),
    mend: () => bucket.put(name, bytes),
  };
}
