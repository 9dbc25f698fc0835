// @module-tag slow
// docs/contributing/faults.md describes the method.
import fs from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { beforeAll, describe, expect, inject, test } from "vitest";
import { chatPlanFor } from "./chat-plan.ts";
import { movePlanFor } from "./move-plan.ts";
import { Network, PATIENCE_MS } from "./network.ts";
import { parseOptions, replay, type Share, type Verdict } from "./options.ts";
import { planFor } from "./plan.ts";
import { describeRun, saveReport } from "./report.ts";
import { Run } from "./run.ts";
import { without } from "./sabotage.ts";

/** Servers take longer to start than a seed to run, but their users gather rooms with each. */
const SEEDS_PER_NETWORK = 20;

const byHand = process.env.MYELIN_SIMULATION;
const options: Share = byHand ? JSON.parse(byHand) : parseOptions([]);
const totals = new Map<string, number>();
let bundle = inject("bundle");

beforeAll(() => {
  if (!options.without) return undefined;
  const folder = fs.mkdtempSync(path.join(tmpdir(), "myelin-sabotage-"));
  bundle = without(options.without, bundle, folder);
  return () => fs.rmSync(folder, { recursive: true });
});

/** Returns the seed's violations, and where its report is. */
async function simulate(network: Network, seed: number): Promise<string[]> {
  const plan = planFor(seed);
  const steps = plan.steps.length;
  const chat = chatPlanFor(seed, { steps, rooms: plan.rooms.length });
  const moves = movePlanFor(seed, { steps, chatServer: chat.server });
  const run = new Run(network, { plan, chat, moves });
  await run.run();
  for (const [what, times] of run.counts) totals.set(what, (totals.get(what) ?? 0) + times);

  const passed = run.violations.length === 0;
  const verdict: Verdict = { seed, passed, counts: [...run.counts] };
  if (options.verdictsFile) fs.appendFileSync(options.verdictsFile, `${JSON.stringify(verdict)}\n`);
  if (passed) return [];
  const report = `Report: ${await saveReport(seed, run, network)}`;
  const summary = [...new Set(run.violations), report];
  if (byHand) {
    const details = options.verbose ? [describeRun(run, network), report] : summary;
    console.log([`Seed ${seed} failed`, ...details].join("\n"));
  }
  return summary;
}

let network: Network | undefined;
let seedsLeft = 0;

describe.for(options.seeds)("seed %i", (seed) => {
  // A server that a hook starts outlives the test.
  beforeAll(async () => {
    if (seedsLeft > 0) return;
    const old = network;
    network = new Network();
    await Promise.all([old?.stop(), network.start(bundle)]);
    seedsLeft = SEEDS_PER_NETWORK;
  }, 2 * PATIENCE_MS);

  test("breaks no invariant", { timeout: 10 * PATIENCE_MS }, async () => {
    const left = seedsLeft - 1;
    // A seed that fails may leave the servers in any condition, so the next has new ones.
    seedsLeft = 0;
    const failures = await simulate(network!, seed);
    expect(failures.length, [...failures, replay([seed], options)].join("\n")).toBe(0);
    seedsLeft = left;
  });
});

test("some replies were made without D1, and checked", () => {
  for (const what of [
    "replies checked: /sync, without D1",
    "replies checked: sliding sync, without D1",
    "replies compared with a forced read: without D1",
    "taken from news and checked: events",
  ])
    expect(totals.get(what), what).toBeGreaterThan(0);
});

test.skipIf(byHand)("the usual seeds leave the checks something to check", () => {
  for (const what of [
    /^events acknowledged$/,
    /keys claimed/,
    /^to-device/,
    /^fault: .*fail/,
    /lost time/,
    /copies rejected/,
    /bad answers/,
    /^events moved/,
    /^fault: move/,
  ]) {
    const matching = [...totals].filter(([name, times]) => what.test(name) && times > 0);
    expect(matching, String(what)).not.toEqual([]);
  }
});

test("a seed fixes its plan", () => {
  expect(planFor(1)).toEqual(planFor(1));
  expect(planFor(1)).not.toEqual(planFor(2));
});
