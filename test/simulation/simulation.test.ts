// docs/faults.md describes the method.
import fs from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { afterAll, beforeAll, expect, inject, test } from "vitest";
import { Network, PATIENCE_MS } from "./network.ts";
import { parseOptions } from "./options.ts";
import { planFor } from "./plan.ts";
import { Run } from "./run.ts";
import { without } from "./sabotage.ts";

const byHand = process.env.MYELIN_SIMULATION;
const options = parseOptions(JSON.parse(byHand ?? "[]"));
const network = new Network();
const totals = new Map<string, number>();

beforeAll(async () => {
  if (!options.without) return network.start(inject("bundle"));
  const folder = fs.mkdtempSync(path.join(tmpdir(), "myelin-sabotage-"));
  await network.start(without(options.without, inject("bundle"), folder));
  return () => fs.rmSync(folder, { recursive: true });
}, PATIENCE_MS);

afterAll(() => {
  const lines = [...totals.keys()].sort().map((what) => `${totals.get(what)}\t${what}`);
  if (byHand) console.log(lines.join("\n"));
});

test.for(options.seeds)("seed %i", { timeout: 10 * PATIENCE_MS }, async (seed) => {
  const plan = planFor(seed);
  const run = new Run(network, plan);
  await run.run();
  const log = network.log.splice(0);
  for (const [what, times] of run.counts) totals.set(what, (totals.get(what) ?? 0) + times);

  const violations = [...new Set(run.violations)];
  if (violations.length > 0 && options.verbose) {
    const { steps, ...setting } = plan;
    const names = network.users.map(({ userId }) => userId);
    const planned = [names, setting, ...steps].map((each) => JSON.stringify(each));
    const graphs = run.graphs.flatMap((graph) => graph.describe());
    console.log([`Seed ${seed}`, ...violations, ...planned, ...graphs, ...log].join("\n"));
  }
  const sabotage = options.without ? ` --without ${options.without}` : "";
  const replay = `Replay: npm run simulate -- --seeds ${seed}${sabotage} --verbose`;
  expect(violations.length, [...violations, replay].join("\n")).toBe(0);
});

test("a seed fixes its plan", () => {
  expect(planFor(1)).toEqual(planFor(1));
  expect(planFor(1)).not.toEqual(planFor(2));
});
