import { expect, onTestFinished, test } from "vitest";
import { DAY_MS } from "../../../src/platform/durations.ts";
import { movedAmong, moveEverything, TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, path, slow, startPeer, type User, useServer } from "../../support/index.ts";
import { ageBy, storeSetting } from "../moderation/admin.ts";

const server = useServer({ federate: true, vars: TINY_TARGET });

const CONFIGURATION = "/_matrix/client/unstable/org.matrix.msc1763/retention/configuration";
const JOB = JSON.stringify({ kind: "expire-messages" });
const NAMES = {
  longest: "MESSAGE_RETENTION_DAYS",
  usual: "ROOM_RETENTION_DEFAULT_DAYS",
  shortest: "ROOM_RETENTION_MIN_DAYS",
};

type Days = Partial<Record<keyof typeof NAMES, number>>;

async function configure(days: Days): Promise<void> {
  for (const [key, name] of Object.entries(NAMES)) {
    const value = days[key as keyof Days];
    if (value) onTestFinished(await storeSetting(server, name, String(value)));
  }
}

/** Runs upkeep, and waits until the job that it may start has found nothing more to do. */
async function expire(): Promise<void> {
  await server.runScheduled();
  const status = (): Promise<Json> =>
    server.meter.command("invoke", "JobObject", JOB, "status", []);
  const isBusy = async () => (await status())?.idleChecks === 0;
  await expect.poll(isBusy).toBe(false);
}

async function bodiesIn(user: User, roomId: string): Promise<string[]> {
  const { chunk } = await user.messages(roomId, { limit: 100 });
  return chunk.flatMap(({ content }: Json) => content.body ?? []).toReversed();
}

const lasting = (days: number) => ({ max_lifetime: days * DAY_MS });

async function roomWith(user: User, content: object | undefined): Promise<string> {
  const initial_state = content ? [{ type: "m.room.retention", content }] : [];
  const roomId = await user.createRoom({ preset: "public_chat", initial_state });
  await user.send(roomId, "Old");
  return roomId;
}

const POLICIES = {
  none: undefined,
  second: { max_lifetime: 1000 },
  week: lasting(7),
  year: lasting(365),
  archive: { min_lifetime: 365 * DAY_MS },
  malformed: { max_lifetime: "1000", min_lifetime: -1 },
};

test.for<[Days, string[]]>([
  [{}, []],
  [{ shortest: 1 }, ["second", "week"]],
  [{ shortest: 30 }, []],
  [{ shortest: 1, usual: 5 }, ["none", "second", "week", "malformed"]],
  [{ usual: 5 }, Object.keys(POLICIES)],
  [{ shortest: 1, longest: 9 }, Object.keys(POLICIES)],
])(
  "with the settings %j, messages of ten days expire under the policies %j",
  async ([days, expired]) => {
    const alice = await server.register("alice");
    const rooms = await Promise.all(
      Object.entries(POLICIES).map(async ([name, policy]) => ({
        name,
        id: await roomWith(alice, policy),
      })),
    );
    await ageBy(server, 10);
    for (const { id } of rooms) await alice.send(id, "New");
    await configure(days);
    await expire();
    for (const { name, id } of rooms)
      expect(await bodiesIn(alice, id), name).toEqual(
        expired.includes(name) ? ["New"] : ["Old", "New"],
      );
  },
);

test("a policy erases nothing until it has stood for the least lifetime, or once it is lifted", async () => {
  const alice = await server.register("alice");
  const [kept, lifted] = [await roomWith(alice, undefined), await roomWith(alice, lasting(1))];
  await ageBy(server, 10);
  await alice.setState(kept, "m.room.retention", lasting(1));
  await alice.setState(lifted, "m.room.retention", {});
  await configure({ shortest: 2 });
  await expire();
  expect([await bodiesIn(alice, kept), await bodiesIn(alice, lifted)]).toEqual([["Old"], ["Old"]]);

  await ageBy(server, 3);
  await expire();
  expect([await bodiesIn(alice, kept), await bodiesIn(alice, lifted)]).toEqual([[], ["Old"]]);
  expect(await ok(alice.get(path`/rooms/${kept}/state/m.room.retention/`))).toEqual(lasting(1));
});

test("a policy that was lifted and is set again must stand anew", async () => {
  const alice = await server.register("alice");
  const roomId = await roomWith(alice, lasting(1));
  await ageBy(server, 10);
  for (const policy of [{}, lasting(1)]) await alice.setState(roomId, "m.room.retention", policy);
  await configure({ shortest: 2 });
  await expire();
  expect(await bodiesIn(alice, roomId)).toEqual(["Old"]);

  await ageBy(server, 3);
  await expire();
  expect(await bodiesIn(alice, roomId)).toEqual([]);
});

test("a room cannot escape the default by changing a policy that is ignored", async () => {
  const alice = await server.register("alice");
  const roomId = await roomWith(alice, undefined);
  await ageBy(server, 10);
  for (const days of [20, 30]) await alice.setState(roomId, "m.room.retention", lasting(days));
  await configure({ usual: 5 });
  await expire();
  expect(await bodiesIn(alice, roomId)).toEqual([]);
});

test("another server's policy reaches soft-failed events, and history that is backfilled later", async () => {
  const [alice, peer] = [await server.register("alice"), await startPeer()];
  const room = peer.createRoom();
  const sender = peer.userId("spammer");
  room.add({ type: "m.room.retention", stateKey: "", content: lasting(7) });
  room.setMembership(sender, "join");
  const earlier = room.say("Secret, from before the join");
  await ok(alice.post(path`/join/${room.id}`, {}, { query: { via: peer.name } }));
  const softFailed = room.build({ type: "m.room.message", sender, content: { body: "Secret" } });
  const events = [room.say("Secret"), room.setMembership(sender, "ban", { sender: room.user })];
  await ok(peer.send(server, events));
  await ok(peer.send(server, [softFailed]));
  const secrets = () => server.query("SELECT 1 FROM event_json WHERE json LIKE '%\"Secret%'");
  expect(await secrets()).toHaveLength(2);

  await ageBy(server, 10);
  await configure({ shortest: 1 });
  await expire();
  expect(await secrets()).toEqual([]);
  // A whole copy does not bring the content back.
  await ok(peer.send(server, [events[0], softFailed]));
  expect(await secrets()).toEqual([]);

  expect(await bodiesIn(alice, room.id)).toEqual([earlier.pdu.content.body]);
  await expire();
  expect(await secrets()).toEqual([]);
});

test("a room's lifetime reaches its history in R2, and no other room's", slow, async () => {
  const alice = await server.register("alice");
  const [brief, other] = [await roomWith(alice, lasting(7)), await roomWith(alice, undefined)];
  const ids = [await alice.send(brief, "Moved"), await alice.send(other, "Moved")];
  await ageBy(server, 10);
  for (const roomId of [brief, other])
    for (const body of ["New", "Newest"]) await alice.send(roomId, body);
  await moveEverything(server);
  expect(await movedAmong(server, ids)).toEqual(ids);

  await configure({ shortest: 1 });
  await expire();
  await moveEverything(server);
  expect(await bodiesIn(alice, brief)).toEqual(["New", "Newest"]);
  expect(await bodiesIn(alice, other)).toEqual(["Old", "Moved", "New", "Newest"]);
});

test("the job goes on past the rooms that one step looks at", slow, async () => {
  await server.query(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 600)
    INSERT INTO rooms (room_id, version, revision, extremities) SELECT '!' || i || ':empty', '10', '', '[]' FROM n`);
  const alice = await server.register("alice");
  const roomId = await roomWith(alice, lasting(7));
  await ageBy(server, 10);
  await configure({ shortest: 1 });
  await expire();
  expect(await bodiesIn(alice, roomId)).toEqual([]);
});

test.for<[Days, object, object]>([
  [{}, {}, {}],
  [{ longest: 9 }, { "*": lasting(9) }, { max_lifetime: { min: 9 * DAY_MS, max: 9 * DAY_MS } }],
  [{ shortest: 1 }, {}, { max_lifetime: { min: DAY_MS } }],
  [
    { shortest: 1, usual: 5, longest: 9 },
    { "*": lasting(5) },
    { max_lifetime: { min: DAY_MS, max: 9 * DAY_MS } },
  ],
])("clients are told of the settings %j", async ([days, policies, limits]) => {
  await configure(days);
  const alice = await server.register("alice");
  expect(await ok(alice.get(CONFIGURATION))).toEqual({ policies, limits });
});
