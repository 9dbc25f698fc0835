import { gunzipSync } from "node:zlib";
import { expect } from "vitest";
import { DAY_MS } from "../../../src/platform/durations.ts";
import type { Snapshot } from "../../../src/platform/snapshots.ts";
import type { Server } from "../../support/index.ts";

/** Test servers take no snapshots. These variables give one the default. */
export const WITH_SNAPSHOTS = { SNAPSHOT_RETENTION_DAYS: undefined };

export async function keysUnder(server: Server, prefix: string): Promise<string[]> {
  const { objects } = await (await server.r2()).list({ prefix });
  return objects.map(({ key }) => key);
}

/** The latest first. */
export async function snapshotsOf(server: Server): Promise<Snapshot[]> {
  const options = { prefix: "snapshots/manifests/", include: ["customMetadata" as const] };
  const { objects } = await (await server.r2()).list(options);
  return objects.map(({ customMetadata }) => JSON.parse(customMetadata!.snapshot)).toReversed();
}

export const stateOf = async (server: Server) =>
  (await server.query("SELECT * FROM snapshot_state"))[0];

/** Waits until the job has done all that D1 says is due. */
export const untilSettled = (server: Server) =>
  expect
    .poll(
      () =>
        server.query(`SELECT 1 FROM snapshot UNION ALL
          SELECT 1 FROM snapshot_state WHERE wanted OR sweeps_due OR to_verify IS NOT NULL`),
      { timeout: 120_000, interval: 200 },
    )
    .toEqual([]);

/** Has the cron trigger start a snapshot now, whatever the time of day. */
export async function startSnapshot(server: Server): Promise<void> {
  await server.query("UPDATE snapshot_state SET wanted = 1");
  await server.runScheduled();
}

export async function takeSnapshot(server: Server): Promise<Snapshot> {
  await startSnapshot(server);
  await untilSettled(server);
  expect((await stateOf(server)).failure).toBeNull();
  return (await snapshotsOf(server))[0];
}

/** Makes a snapshot say that it is this many days old. */
export async function ageSnapshot(server: Server, snapshot: Snapshot, days: number) {
  const [bucket, time] = [await server.r2(), Date.now() - days * DAY_MS];
  const key = `snapshots/manifests/${encodeURIComponent(snapshot.server_name)}/${snapshot.id}`;
  const aged = JSON.stringify({ ...snapshot, started_at: time, taken_at: time });
  const bytes = await (await bucket.get(key))!.arrayBuffer();
  await bucket.put(key, bytes, { customMetadata: { snapshot: aged } });
}

/** The keys of the snapshots' pages that hold this text. */
export async function pagesHolding(server: Server, text: string): Promise<string[]> {
  const bucket = await server.r2();
  const found: string[] = [];
  for (const key of await keysUnder(server, "snapshots/pages/")) {
    const object = await bucket.get(key);
    if (object && gunzipSync(await object.arrayBuffer()).includes(text)) found.push(key);
  }
  return found;
}
