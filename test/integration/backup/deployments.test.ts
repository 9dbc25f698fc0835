// @module-tag slow
// Two Workers in one account have separate Durable Objects, but wrangler finds D1 and R2 by name.
import { expect, inject, test } from "vitest";
import { myelin } from "../../launcher/command.ts";
import { moveEverything, TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, path, type Server, startServer } from "../../support/index.ts";
import { launchedWith, MockBridge } from "../appservices/bridge.ts";
import { upload } from "../media/requests.ts";
import { ageObjects } from "../segments/stores.ts";
import {
  dump,
  epochOf,
  restore,
  rollBack,
  takeBackup,
  undoMigrationsAfter,
  untilRecovered,
} from "./archives.ts";
import { keysUnder, takeSnapshot, WITH_SNAPSHOTS } from "./snapshots.ts";

const SETUP_TOKEN = "5c0f1b7e9a3d4c62b8e1";
const SLOW = 90_000;

interface Deploy {
  /** The bindings for which it has storage of its own. */
  own?: string[];
  vars?: Record<string, string | undefined>;
}

/** A server, and a way to replace it with another Worker of the same account. */
async function startAccount(firstVars = {}) {
  const worker: Json = {};
  const server = await startServer({ worker, vars: { SETUP_TOKEN, ...firstVars } });
  const { durableObjects, d1Databases, r2Buckets }: Json = inject("bundle").config.options;
  async function deploy(name: string, { own = [], vars }: Deploy = {}) {
    const change = (bindings: Json, changed: (binding: string, config: Json) => Json) =>
      Object.fromEntries(
        Object.entries(bindings).map(([binding, config]) => [binding, changed(binding, config)]),
      );
    const store = (binding: string, config: Json) =>
      own.includes(binding) ? { id: `${name}-${binding.toLowerCase()}` } : config;
    worker.d1Databases = change(d1Databases, store);
    worker.r2Buckets = change(r2Buckets, store);
    worker.durableObjects = change(durableObjects, (_, config) => ({
      ...config,
      unsafeUniqueKey: `${name}-${config.className}`,
    }));
    await server.restart({ vars: { TAKE_OVER: undefined, ...vars } });
  }
  const alice = await server.register("alice");
  const roomId = await alice.createRoom();
  await server.meter.settle();
  return { server, deploy, alice, roomId };
}

async function refusalOf(server: Server): Promise<string> {
  const reply = await server.anonymous.get("/login");
  expect(reply).toBeRefused(503, "M_UNKNOWN");
  return reply.body.error;
}

const codeIn = (refusal: string) => /TAKE_OVER to (\w+)/.exec(refusal)![1];

test(
  "another deployment touches nothing, from a request, cron, an object or a restore",
  async () => {
    const { server, deploy, alice, roomId } = await startAccount();
    await server.query("UPDATE users SET admin = 1");
    const { file } = await takeBackup(server, alice.accessToken);
    // The other deployment has a migration that the database lacks.
    await server.query("DROP TABLE url_previews");
    await server.query("DELETE FROM d1_migrations WHERE name = '0023_previews.sql'");
    await deploy("staging");
    const before = await dump(server);

    expect(await refusalOf(server)).toMatch(/another deployment.*database_name.*TAKE_OVER/s);
    expect((await alice.put(path`/rooms/${roomId}/send/m.test/1`, {})).status).toBe(503);
    expect((await server.anonymous.get(`${server.url}/setup`)).status).toBe(503);
    await expect(restore(server, file)).rejects.toThrow("another deployment");
    server.tolerate(/500 from scheduled/);
    await expect(server.runScheduled()).rejects.toThrow("another deployment");
    const { ROOMS }: Json = await server.miniflare.getBindings();
    const outcome = await ROOMS.getByName(roomId).write({ kind: "receipts" }, "");
    expect(outcome.refusal.status).toBe(503);
    expect(await dump(server)).toEqual(before);

    await deploy("myelin");
    await alice.send(roomId, "Still ours");
  },
  SLOW,
);

test(
  "a deployment with a database of its own shares neither the search index nor the bucket",
  async () => {
    const { server, deploy, alice } = await startAccount();
    await upload(alice);
    await deploy("staging", { own: ["DB"] });
    expect(await refusalOf(server)).toMatch(/^[^.]*SEARCH[^.]*MEDIA/);
    await deploy("staging", { own: ["DB", "SEARCH", "MEDIA"] });
    expect((await alice.get("/account/whoami")).status).toBe(401);
    await server.register("bob");
  },
  SLOW,
);

test(
  "a database with no recorded owner opens only for the deployment that its rooms know",
  async () => {
    const { server, deploy, alice, roomId } = await startAccount();
    const epoch = await epochOf(server);
    await deploy("staging");
    await undoMigrationsAfter(server, "0023_previews.sql");
    const before = await dump(server);
    expect(await refusalOf(server)).toMatch(/another deployment/);
    expect(await dump(server)).toEqual(before);

    await deploy("myelin");
    await alice.send(roomId, "Still ours");
    expect(await epochOf(server)).toBe(epoch);
  },
  SLOW,
);

test(
  "a deployment that takes over recovers, and its code works only once",
  async () => {
    const bridge = await MockBridge.start("br");
    const { server, deploy, alice, roomId } = await startAccount(launchedWith(bridge.file()));
    const puppet = await bridge.newUser(server);
    await alice.invite(roomId, puppet);
    await puppet.join(roomId);
    const target = path`/rooms/${roomId}/delayed_event/m.test/1`;
    await ok(alice.put(target, { delay_ms: 3_600_000, content: {} }));
    await bridge.untilEvent(await alice.send(roomId, "Before"));
    await server.meter.settle();
    const { next_batch: since } = await alice.sync();
    await deploy("new");
    const TAKE_OVER = codeIn(await refusalOf(server));
    await deploy("new", { vars: { TAKE_OVER } });

    await bridge.untilEvent(await alice.send(roomId, "After"));
    await untilRecovered(server);
    const { events } = (await alice.sync({ since })).rooms.join[roomId].timeline;
    expect(events.flatMap(({ content }: Json) => content.body ?? [])).toEqual(["Before", "After"]);
    expect(await server.object("DelayObject", alice.userId).alarmTime()).toBeGreaterThan(0);

    await deploy("myelin");
    await deploy("myelin", { vars: { TAKE_OVER: codeIn(await refusalOf(server)) } });
    await bridge.untilEvent(await alice.send(roomId, "Taken back"));
    const bridged = bridge.eventsIn(roomId).flatMap(({ content }) => content.body ?? []);
    expect(bridged).toEqual(["Before", "After", "Taken back"]);
    await deploy("new", { vars: { TAKE_OVER } });
    expect(codeIn(await refusalOf(server))).not.toBe(TAKE_OVER);
  },
  SLOW,
);

test(
  "a snapshot's new deployment deletes what the old one stored later, but no other server's",
  async () => {
    const { server, deploy, alice, roomId } = await startAccount({
      ...WITH_SNAPSHOTS,
      ...TINY_TARGET,
    });
    await takeSnapshot(server);
    for (let n = 0; n < 6; n++) await alice.send(roomId, "Written after the snapshot");
    await moveEverything(server);
    expect(await keysUnder(server, "history/")).not.toEqual([]);
    const own = ["DB", "SEARCH"];
    await deploy("new", { own });
    expect(await refusalOf(server)).toMatch(/^[^.]*MEDIA/);

    await deploy("myelin");
    await upload(alice);
    const theirs = ["content/theirs/1/original", "history/0000000001/theirs/original"];
    const customMetadata = { deployment: "other", server: "other.localhost" };
    for (const key of theirs) await (await server.r2()).put(key, "", { customMetadata });
    await deploy("new", { own });
    const TAKE_OVER = codeIn(await refusalOf(server));
    // A snapshot would hold the files back until it expired.
    await deploy("new", { own, vars: { TAKE_OVER, SNAPSHOT_RETENTION_DAYS: "0" } });
    const flags = ["--url", server.url, "--setup-token", SETUP_TOKEN];
    expect((await myelin(["restore", "--snapshot", "latest", ...flags])).stderr).toBe("");
    await untilRecovered(server);

    await server.runScheduled();
    await expect.poll(() => keysUnder(server, "snapshots/manifests/")).toEqual([]);
    await server.query("UPDATE loose_media_folders SET loose_since = 1");
    await ageObjects(server, 31);
    const left = [
      ...(await keysUnder(server, "content/")),
      ...(await keysUnder(server, "history/")),
    ];
    expect(left).toEqual(theirs);
  },
  SLOW,
);

test(
  "a rollback to before an upgrade is migrated again and recovered from, on a warm isolate",
  async () => {
    const server = await startServer();
    const alice = await server.register("alice");
    const roomId = await alice.createRoom();
    await alice.send(roomId, "Kept");
    await server.meter.settle();
    const earlier = await dump(server);
    await alice.send(roomId, "Lost");
    const { next_batch: since } = await alice.sync();
    await server.meter.settle();
    await rollBack(server, earlier);
    await undoMigrationsAfter(server, "0023_previews.sql");

    await alice.send(roomId, "After");
    const { events } = (await alice.sync({ since })).rooms.join[roomId].timeline;
    expect(events.flatMap(({ content }: Json) => content.body ?? [])).toEqual(["Kept", "After"]);
    expect((await dump(server)).d1_migrations).toHaveLength(earlier.d1_migrations.length);
    await untilRecovered(server);
  },
  SLOW,
);
