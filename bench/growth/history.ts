// A server whose history fits its database's target, against one that has moved most of its history to R2.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import type { Call } from "../../test/meter/records.ts";
import { percentile } from "../measure.ts";
import { compare, type Side } from "./compare.ts";
import { conversation } from "./conversation.ts";
import { Deployment, mapConcurrently } from "./deployment.ts";
import { type Community, gatherCommunity, Stretch } from "./encrypted-history.ts";
import { figure, type Findings, table, whole } from "./findings.ts";

const TARGET_MB = 200;
const FEW_EVENTS = 100_000;
/** The database grows by this many events, and then upkeep brings it back under its target. */
const EVENTS_AT_ONCE = 250_000;
const PAGE = 50;
const COLD_PAGES = 40;
const TARGETS = { bytesLeft: 80, growth: 1.2, coldCalls: 5, movedADay: 500_000 };
/** What a call to D1, R2 or an object is taken to cost in production. An R2 write is the slowest. */
const PRODUCTION_CALL_MS = 200;

interface Stores {
  databaseBytes: number;
  moved: number;
  segments: number;
  segmentBytes: number;
  isExhausted: number;
}

/** What moving has taken, while it was watched. A job that outlives a restart moves some events before that. */
interface Effort {
  moved: number;
  ms: number;
  calls: number;
  rowsWritten: number;
}

async function readStores(deployment: Deployment): Promise<Stores> {
  const [stores] = await deployment.query<Stores>(
    `SELECT total(events) AS moved, count(*) AS segments, total(bytes) AS segmentBytes,
       (SELECT exhausted FROM history_mover) AS isExhausted FROM segments`,
  );
  return { ...(stores as Stores), databaseBytes: await deployment.command("databaseBytes", "DB") };
}

/** Runs upkeep once, and waits for the job that it starts. The meter holds both to production's limits. */
async function move(deployment: Deployment, targetMb: number, effort: Effort): Promise<void> {
  const before = await deployment.settle();
  const movedBefore = (await readStores(deployment)).moved;
  const start = performance.now();
  await deployment.command("runScheduled", "0 * * * *");
  for (let polls = 0; ; polls++, await sleep(1000)) {
    const { databaseBytes, isExhausted, moved } = await readStores(deployment);
    if (polls % 30 === 29) console.error(`${whole(moved)} events have moved`);
    await deployment.command("forgetLog");
    if (databaseBytes <= targetMb * 1e6 || isExhausted) break;
  }
  const after = await deployment.settle();
  effort.ms += performance.now() - start;
  effort.moved += (await readStores(deployment)).moved - movedBefore;
  effort.calls += after.calls - before.calls;
  effort.rowsWritten += after.rowsWritten - before.rowsWritten;
}

async function grow(deployment: Deployment, community: Community, events: number): Promise<Effort> {
  const effort = { moved: 0, ms: 0, calls: 0, rowsWritten: 0 };
  let stretch: Stretch | undefined;
  for (let added = 0; added < events; added += EVENTS_AT_ONCE) {
    await deployment.restart("metered", () => {
      using database = deployment.openDatabase();
      stretch ??= new Stretch(database, community);
      stretch.repeat(database, Math.min(EVENTS_AT_ONCE, events - added));
    });
    await mapConcurrently(community.rooms, (room) => community.pair[0].send(room));
    await move(deployment, TARGET_MB, effort);
  }
  return effort;
}

async function sideOf(
  deployment: Deployment,
  { rooms, pair }: Community,
  events: number,
): Promise<Side> {
  const room = rooms[0] as string;
  for (let sent = 0; sent < PAGE; sent++) await pair[0].send(room);
  const round = await conversation({ deployment, room, pair });
  return { title: `${whole(events)} events`, deployment, round };
}

/** Pages through a room's oldest history. Returns the longest chain of calls, and the median time. */
async function readColdPages(
  deployment: Deployment,
  { rooms, pair: [reader] }: Community,
): Promise<{ calls: number; ms: number }> {
  const [chains, times]: [number[], number[]] = [[], []];
  const query = { dir: "f", limit: String(PAGE), filter: '{"lazy_load_members":true}' };
  await reader.joinedRooms();
  for (let from: string | undefined; times.length < COLD_PAGES;) {
    const { logged } = await deployment.settle();
    const start = performance.now();
    const page = await reader.messages(rooms[1] as string, { ...query, ...(from && { from }) });
    times.push(performance.now() - start);
    assert.equal(page.chunk.length, PAGE);
    const all = await deployment.command<Call[]>("logSince", logged);
    const log = all.filter(({ from: handler }) => handler.includes("/messages"));
    assert.ok(
      log.some(({ kind }) => kind === "r2"),
      "The page had not moved",
    );
    chains.push(Math.max(...log.map(({ step }) => step)));
    from = page.end;
  }
  return {
    calls: Math.max(...chains),
    ms: percentile(
      times.toSorted((a, b) => a - b),
      50,
    ),
  };
}

export async function history({ events }: { events: number }): Promise<Findings> {
  const vars = { DATABASE_TARGET_MB: String(TARGET_MB) };
  await using small = await Deployment.start("metered", vars);
  await using large = await Deployment.start("metered", vars);
  // The first request makes the tables.
  await large.register();
  const empty = await readStores(large);
  const [few, many] = [await gatherCommunity(small), await gatherCommunity(large)];
  await grow(small, few, FEW_EVENTS);
  const effort = await grow(large, many, events);
  const atTarget = await readStores(large);
  const cold = await readColdPages(large, many);
  const sides: [Side, Side] = [
    await sideOf(small, few, FEW_EVENTS),
    await sideOf(large, many, events),
  ];
  const timing = await compare(sides, {
    rounds: 300,
    mostGrowth: TARGETS.growth,
    isTarget: (_, measure) => measure === "time",
  });

  // Once all that can move has moved, what is left in D1 is what moving leaves behind.
  large.vars.DATABASE_TARGET_MB = "1";
  await large.restart("metered");
  await move(large, 1, { moved: 0, ms: 0, calls: 0, rowsWritten: 0 });
  const { databaseBytes, moved, segments, segmentBytes } = await readStores(large);
  const bytesLeft = (databaseBytes - empty.databaseBytes) / moved;
  let tables = new Map<string, number>();
  await large.restart("plain", () => (tables = large.measureTables()));
  const largest = [...tables].toSorted(([, a], [, b]) => b - a).slice(0, 6);
  const daysEach = (effort.ms + effort.calls * PRODUCTION_CALL_MS) / effort.moved / 86_400_000;

  const targets: [miss: string, isMet: boolean][] = [
    ["The database stayed above its target", atTarget.databaseBytes <= TARGET_MB * 1e6],
    [`A moved event leaves over ${TARGETS.bytesLeft} bytes in D1`, bytesLeft <= TARGETS.bytesLeft],
    [`A cold page takes over ${TARGETS.coldCalls} calls`, cold.calls <= TARGETS.coldCalls],
    [
      `Fewer than ${whole(TARGETS.movedADay)} events move in a day`,
      1 / daysEach >= TARGETS.movedADay,
    ],
  ];
  return {
    lines: [
      ...timing.lines,
      "",
      ...table(
        [`With ${whole(events)} events`, "Measured"],
        [
          [`Events that moved to reach ${TARGET_MB} MB`, whole(atTarget.moved)],
          ["Bytes left in D1 for each moved event", figure(bytesLeft)],
          ...largest.map(([name, bytes]) => [`Of those, in \`${name}\``, figure(bytes / moved)]),
          ["Bytes in R2 for each", figure(segmentBytes / moved)],
          ["Events in a segment", figure(moved / segments)],
          [`Calls in sequence for a cold page of ${PAGE}, at most`, whole(cold.calls)],
          ["Its time, behind the meter", `${figure(cold.ms)} ms`],
          ["Rows written to move an event", figure(effort.rowsWritten / effort.moved)],
          ["Events moved in a second", whole((effort.moved / effort.ms) * 1000)],
          ["Calls for each 1,000 of them", figure((effort.calls / effort.moved) * 1000)],
          [
            `Events moved in a day, if each call took ${PRODUCTION_CALL_MS} ms more`,
            figure(1 / daysEach),
          ],
        ],
      ),
    ],
    misses: [...timing.misses, ...targets.filter(([, isMet]) => !isMet).map(([miss]) => miss)],
  };
}
