// Simulates days of use behind the tests' meter, and prices them. docs/measurements/cost.md gives the method.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { chargeOf } from "../../src/platform/prices.ts";
import { makeAuthority, trustInChildren } from "../../test/support/authority.ts";
import "../../cli/toolchain/base64-polyfill.ts";
import { ASSUMED, bill, listPriceOf } from "./bill.ts";
import { COMPANY_SIZE, companyRoom } from "./company-room.ts";
import { measureCpu } from "./cpu.ts";
import type { Part } from "./day.ts";
import { idle } from "./idle.ts";
import { publicRoom } from "./public-room.ts";
import { detail, dollars, report } from "./report.ts";
import { withSnapshot } from "./snapshots.ts";
import { team, TEAM_SIZE } from "./team.ts";
import type { World } from "./world.ts";

const USAGE = `Usage: npm run bench:cost -- [options]

Simulates days of use on local workerd, and prices a month of them. Fails if a target is missed.

  --scenario NAMES  A comma-separated list of cpu, idle, team, public-room, mentions-only and
                    company-room (default all but the last two, which are slow)
  --people N        The size of the team, from 10 (default ${TEAM_SIZE}, which has the target)
  --members N       The size of the company's room, from 10 (default ${COMPANY_SIZE})
  --detail          Also list the handlers, tables and keys behind each count`;

const TARGETS = { idleListPrice: 1, teamWithPreflights: 6.25, companyCharge: 100 };

const { values: flags } = parseArgs({
  options: {
    scenario: { type: "string", default: "cpu,idle,team,public-room" },
    people: { type: "string", default: String(TEAM_SIZE) },
    members: { type: "string", default: String(COMPANY_SIZE) },
    detail: { type: "boolean" },
    help: { type: "boolean", short: "h" },
  },
});
const [people, members] = [Number(flags.people), Number(flags.members)];

const scenarios: Record<string, () => Promise<void>> = {
  async cpu() {
    const ms = (await withServer(measureCpu, { bare: true, folder })).toFixed(1);
    console.log(`All of workerd took ${ms} ms of CPU a request. Prices assume ${ASSUMED.cpuMs}.\n`);
  },
  async idle() {
    const parts = await simulate("Idle", idle);
    const price = listPriceOf(bill(parts, ASSUMED));
    checkTarget(
      `under ${dollars(TARGETS.idleListPrice)} at list prices`,
      price < TARGETS.idleListPrice,
    );
    checkTarget("no object kept awake", !parts.some(({ sample }) => sample.heldMs > 0));
  },
  async team() {
    const { parts, scaled } = await simulateTeam(`A team of ${people}`, (world) =>
      team(world, people),
    );
    if (people !== TEAM_SIZE) return;
    checkTarget(
      `the team pays at most ${dollars(TARGETS.teamWithPreflights)} with preflights`,
      chargeOf(bill(parts, { ...ASSUMED, preflights: true })) <= TARGETS.teamWithPreflights,
    );
    checkTarget(
      `${COMPANY_SIZE} people pay at most ${dollars(TARGETS.companyCharge)}`,
      chargeOf(bill(scaled, ASSUMED)) <= TARGETS.companyCharge,
    );
  },
  async "mentions-only"() {
    const title = `A team of ${people} on "mentions only"`;
    await simulateTeam(title, (world) => team(world, people, "pushed"));
    await simulateTeam(`${title}, without MSC4028`, (world) => team(world, people, "unpushed"));
  },
  async "public-room"() {
    await simulate("One person in a busy public room", (world) => publicRoom(world, tls));
  },
  async "company-room"() {
    await simulate(`A company in one room of ${members}`, (world) => companyRoom(world, members));
  },
};

const chosen = flags.scenario.split(",");
const isValid =
  chosen.every((name) => Object.hasOwn(scenarios, name)) &&
  [people, members].every((size) => Number.isInteger(size) && size >= 10);
if (flags.help || !isValid) {
  console.log(USAGE);
  process.exit(flags.help ? 0 : 1);
}

const folder = mkdtempSync(join(tmpdir(), "myelin-bench-"));
process.once("exit", () => rmSync(folder, { recursive: true, force: true }));
// A signal's default action would skip the exit handler.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));
const tls = makeAuthority(folder);
trustInChildren(tls);
// Imported late, because Miniflare reads the authorities to trust as it loads.
const { withServer } = await import("./server.ts");
for (const name of chosen) await scenarios[name]?.();

async function simulate(title: string, day: (world: World) => Promise<Part[]>): Promise<Part[]> {
  console.error(`Simulating: ${title}`);
  const parts = await withServer((world) => withSnapshot(world, day), { folder });
  console.log(`${report(title, parts)}\n`);
  if (flags.detail) console.log(`${detail(parts)}\n`);
  return parts;
}

async function simulateTeam(
  title: string,
  day: (world: World) => Promise<Part[]>,
): Promise<{ parts: Part[]; scaled: Part[] }> {
  const parts = await simulate(title, day);
  const scaled = parts.map((part) => scale(part, COMPANY_SIZE / people));
  console.log(`${report(`${COMPANY_SIZE} people, scaled from the team`, scaled)}\n`);
  return { parts, scaled };
}

function scale(part: Part, factor: number): Part {
  if (part.isFixed) return part;
  const { sample, timesADay } = part;
  const stored = { d1Bytes: sample.d1Bytes * factor, objectBytes: sample.objectBytes * factor };
  return { ...part, sample: { ...sample, ...stored }, timesADay: timesADay * factor };
}

function checkTarget(target: string, isMet: boolean): void {
  console.log(`Target ${isMet ? "met" : "missed"}: ${target}.\n`);
  if (!isMet) process.exitCode = 1;
}
