// `npm run simulate`: checks its arguments, shares the seeds among runs of the test file, and adds up
// what they found.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { type Options, parseOptions, replay, type Share, USAGE, type Verdict } from "./options.ts";

const VITEST = path.join(import.meta.dirname, "../../node_modules/vitest/vitest.mjs");
const FLAGS = ["--project=integration", "--reporter=verbose", "--disableConsoleIntercept"];

let options: Options;
try {
  options = parseOptions(process.argv.slice(2));
} catch (error) {
  console.error(`${(error as Error).message}\n${USAGE}`);
  process.exit(2);
}

const folder = fs.mkdtempSync(path.join(tmpdir(), "myelin-simulation-"));
const verdictsFile = path.join(folder, "verdicts");
fs.writeFileSync(verdictsFile, "");

/** Returns whether the run passed. */
async function run(seeds: number[]): Promise<boolean> {
  const share: Share = { ...options, seeds, verdictsFile };
  const env = { ...process.env, MYELIN_SIMULATION: JSON.stringify(share) };
  const args = [VITEST, "run", "test/simulation/", ...FLAGS];
  const [code] = await once(spawn(process.execPath, args, { env, stdio: "inherit" }), "exit");
  return code === 0;
}

const { seeds, jobs } = options;
const shares = Map.groupBy(seeds, (_, index) => Math.floor((index * jobs) / seeds.length));
const passes = await Promise.all(shares.values().map(run));

const lines = fs.readFileSync(verdictsFile, "utf8").split("\n").filter(Boolean);
fs.rmSync(folder, { recursive: true });
const verdicts = lines.map((line): Verdict => JSON.parse(line));
const totals = new Map<string, number>();
for (const [what, times] of verdicts.flatMap(({ counts }) => counts))
  totals.set(what, (totals.get(what) ?? 0) + times);
for (const what of [...totals.keys()].sort()) console.log(`${totals.get(what)}\t${what}`);

const passed = verdicts.filter((verdict) => verdict.passed);
// A seed has no verdict if its servers never started, or if it ran out of time.
const failed = seeds.filter((seed, index) => {
  const tries = seeds.slice(0, index + 1).filter((each) => each === seed).length;
  return passed.filter((verdict) => verdict.seed === seed).length < tries;
});
console.log(`${passed.length} of ${seeds.length} seeds passed`);
if (failed.length > 0) console.log(replay(failed, options));
process.exitCode = passes.every(Boolean) ? 0 : 1;
