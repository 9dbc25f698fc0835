// Joins a large room behind the tests' meter, and then uses it. docs/contributing/joining.md gives the method.
import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { bundle } from "../../cli/launcher/bundle.ts";
import type { Runtime } from "../../cli/launcher/runtime.ts";
import { signEvent } from "../../src/protocol/event-signing.ts";
import type { UnsignedPdu } from "../../src/protocol/events.ts";
import type { JsonObject } from "../../src/protocol/json.ts";
import { signRequest } from "../../src/protocol/x-matrix.ts";
import { makeAuthority, trustInChildren } from "../../test/support/authority.ts";
import "../../cli/toolchain/base64-polyfill.ts";
import { type Answer, CrowdedRoom, type Host, RULES, startHost, stopHost } from "./crowd.ts";
import { Gauges, type Reading } from "./gauges.ts";

const { values: flags } = parseArgs({
  options: {
    members: { type: "string", default: "20000" },
    servers: { type: "string", default: "200" },
    dead: { type: "string", default: "5" },
    "heap-cap": { type: "string", default: "96" },
    whole: { type: "boolean" },
    compare: { type: "boolean" },
  },
});
const [members, servers, dead] = [Number(flags.members), Number(flags.servers), Number(flags.dead)];
const SERVER_NAME = "join.localhost";
/** The room with which `--compare` compares, and how much slower the large one may be. */
const SMALL = { members: 60, servers: 6 };
const LARGEST_RATIO = 3;
const ROUNDS = 7;
const SETTLE_MS = 500;

const folder = mkdtempSync(join(tmpdir(), "myelin-bench-"));
const tls = makeAuthority(folder);
trustInChildren(tls);
// Local workerd has no memory limit, so V8 would let garbage pile up. Past this cap it crashes.
process.env.MINIFLARE_WORKERD_V8_FLAGS = `--max-old-space-size=${flags["heap-cap"]} --max-semi-space-size=4`;
// Imported late, because Miniflare reads the authorities to trust as it loads.
const { startRuntime, WORKER_NAME } = await import("../../cli/launcher/runtime.ts");

const rooms: CrowdedRoom[] = [];
const answer: Answer = (url, body) => {
  const path = decodeURIComponent(url.pathname);
  const asked = path.includes("/v1/event/") ? rooms : rooms.filter(({ id }) => path.includes(id));
  return asked.map((each) => each.answer(url, body)).find((reply) => reply !== '{"pdus":[]}');
};
const hosts = await Promise.all(Array.from({ length: servers + 1 }, () => startHost(tls, answer)));
const [newcomer, ...crowd] = hosts as [Host, Host, ...Host[]];
const room = makeRoom(members);
for (const host of crowd.slice(servers - dead)) stopHost(host);
const worker = await bundle({ entry: "test/meter/worker.ts" });
let url = "";
let token = "";

try {
  console.log(`${members} members on ${servers} servers, ${dead} of them dead`);
  await (flags.compare ? compareWithSmallRoom() : withServer(measureSteps));
} finally {
  for (const host of hosts) stopHost(host);
  rmSync(folder, { recursive: true, force: true });
}

function makeRoom(size: number, on: Host[] = crowd): CrowdedRoom {
  const made = new CrowdedRoom();
  made.omitsMembers = !flags.whole;
  made.fill(on, size);
  made.prepare();
  rooms.push(made);
  return made;
}

/** Runs some work against a new server that has one user. */
async function withServer(work: (runtime: Runtime) => Promise<void>): Promise<void> {
  const runtime = await startRuntime({
    bundle: worker,
    dataDir: mkdtempSync(join(folder, "data-")),
    vars: {
      SERVER_NAME,
      REGISTRATION: "open",
      TRUSTED_KEY_SERVERS: "",
      ALLOW_PRIVATE_ADDRESSES: "true",
    },
    worker: { unsafeInspectorProxy: true },
    miniflare: { inspectorPort: 0 },
  });
  try {
    url = runtime.url;
    const account = {
      username: "alice",
      password: "a long password",
      auth: { type: "m.login.dummy" },
    };
    const login = await call<{ access_token: string }>(
      "POST",
      "/_matrix/client/v3/register",
      "",
      account,
    );
    token = login.access_token;
    await work(runtime);
  } finally {
    await runtime.miniflare.dispose();
  }
}

function client<Reply>(method: string, path: string, body?: JsonObject): Promise<Reply> {
  return call(method, `/_matrix/client/v3${path}`, `Bearer ${token}`, body);
}

function say({ id }: CrowdedRoom, body: string): Promise<unknown> {
  const path = `/rooms/${encodeURIComponent(id)}/send/m.room.message/${body}`;
  return client("PUT", path, { msgtype: "m.text", body });
}

/** Returns the milliseconds that a join and a first message took. */
async function joinAndSay(joined: CrowdedRoom): Promise<number> {
  const start = performance.now();
  await client("POST", `/join/${encodeURIComponent(joined.id)}?via=${crowd[0].name}`, {});
  await say(joined, "Hello");
  return Math.round(performance.now() - start);
}

/** Each round has a server of its own, which two small rooms have warmed up. */
async function compareWithSmallRoom(): Promise<void> {
  const small = Array.from({ length: 3 }, () =>
    makeRoom(SMALL.members, crowd.slice(0, SMALL.servers)),
  );
  const times = { small: [] as number[], large: [] as number[] };
  for (let round = 0; round < ROUNDS; round++) {
    await withServer(async () => {
      let ms = 0;
      for (const each of small) {
        ms = await joinAndSay(each);
        await client("GET", `/rooms/${encodeURIComponent(each.id)}/joined_members`);
        await sleep(SETTLE_MS);
      }
      times.small.push(ms);
      times.large.push(await joinAndSay(room));
    });
  }
  const median = (all: number[]): number => all.toSorted((a, b) => a - b)[ROUNDS >> 1] as number;
  const ratio = median(times.large) / median(times.small);
  console.log(
    `A join and a first message, in ms, with ${SMALL.members} members: ${times.small.join(", ")}`,
  );
  console.log(`With ${members} members: ${times.large.join(", ")}`);
  console.log(`The ratio of the medians is ${ratio.toFixed(2)}`);
  assert.ok(ratio <= LARGEST_RATIO, `The ratio should be at most ${LARGEST_RATIO}`);
}

async function measureSteps(runtime: Runtime): Promise<void> {
  const gauges = await Gauges.attach(runtime, WORKER_NAME);
  const readings: Record<string, Reading> = {};
  try {
    for (const [name, step] of Object.entries(stepsFor(gauges))) {
      console.error(`Measuring: ${name}`);
      readings[name] = await gauges.measure(step);
    }
  } finally {
    console.table(readings);
    gauges.close();
  }
}

function stepsFor(gauges: Gauges): Record<string, () => Promise<unknown>> {
  const roomId = encodeURIComponent(room.id);
  const lazy = { lazy_load_members: true };
  const filter = (value: object): string => `filter=${encodeURIComponent(JSON.stringify(value))}`;
  /** How many members are on servers that still answer. */
  const living =
    members -
    Array.from({ length: members }).filter((_, index) => index % servers >= servers - dead).length;

  return {
    async "join, until the state is whole"() {
      console.log(`The join and a first message took ${await joinAndSay(room)} ms`);
      while ((await gauges.query("SELECT 1 FROM partial_joins")).length > 0) await sleep(SETTLE_MS);
    },
    send: () => say(room, "Again"),
    async "first sync, lazy"() {
      type Sync = { rooms: { join: Record<string, { summary: Record<string, unknown> }> } };
      const { rooms: synced } = await client<Sync>(
        "GET",
        `/sync?${filter({ room: { state: lazy } })}`,
      );
      assert.equal(synced.join[room.id]?.summary["m.joined_member_count"], living + 1);
    },
    async "backfilled page"() {
      const path = `/rooms/${roomId}/messages?dir=b&limit=50&${filter(lazy)}`;
      assert.equal((await client<{ chunk: unknown[] }>("GET", path)).chunk.length, 50);
    },
    "join through us, without members": async () =>
      assert.ok((await joinThroughUs("partial", true)) < 20),
    "the same, with them": async () => assert.ok((await joinThroughUs("whole", false)) > living),
  };
}

/** Returns how many state events the reply held. */
async function joinThroughUs(localpart: string, omitMembers: boolean): Promise<number> {
  const { name: origin, key } = newcomer;
  const federation = <Reply>(
    method: string,
    path: string,
    content?: JsonObject,
  ): Promise<Reply> => {
    const uri = `/_matrix/federation${path}`;
    return call(
      method,
      uri,
      signRequest({ method, uri, origin, destination: SERVER_NAME, content }, key),
      content,
    );
  };
  const inRoom = (id: string): string => `${encodeURIComponent(room.id)}/${encodeURIComponent(id)}`;
  const made = await federation<{ event: UnsignedPdu }>(
    "GET",
    `/v1/make_join/${inRoom(`@${localpart}:${origin}`)}?ver=${RULES.version}`,
  );
  const { id, pdu } = signEvent(made.event, RULES, key);
  const reply = await federation<{ state: unknown[] }>(
    "PUT",
    `/v2/send_join/${inRoom(id)}?omit_members=${omitMembers}`,
    pdu,
  );
  return reply.state.length;
}

async function call<Reply>(
  method: string,
  path: string,
  authorization: string,
  body?: JsonObject,
): Promise<Reply> {
  const headers = { Authorization: authorization, "Content-Type": "application/json" };
  const response = await fetch(url + path, {
    method,
    headers,
    body: body && JSON.stringify(body),
  });
  const reply = await response.text();
  assert.equal(response.status, 200, `${method} ${path}: ${reply}`);
  return JSON.parse(reply) as Reply;
}
