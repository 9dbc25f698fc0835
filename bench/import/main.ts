// Times `myelin import` on Synapses of two sizes. docs/measurements/import.md gives the method.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { bundle } from "../../cli/launcher/bundle.ts";
import { cacheDir, projectRoot } from "../../cli/toolchain/places.js";
import { startSynapse } from "../../test/peers/synapse.ts";
import { table, whole } from "../growth/findings.ts";
import { hardware } from "../report.ts";
import { fillHistory, SERVER_NAME } from "./history.ts";

const { values: flags } = parseArgs({
  options: {
    events: { type: "string", default: "100000,1000000" },
    "database-target-mb": { type: "string" },
  },
});

const SAMPLE_EVERY_MS = 100;

const TARGETS = {
  secondsForMillion: 15 * 60,
  megabytes: 500,
  /** How much longer each event may take in the larger source. */
  slowdown: 1.2,
  /** How much two runs differ by when the collector happens to run. */
  memoryNoise: 1.05,
};

interface Reading {
  events: number;
  seconds: number;
  convertingSeconds: number;
  convertingMb: number;
  loadingMb: number;
}

/** The resident memory of one process, in kibibytes. */
interface Resident {
  program: string;
  own: number;
  /** Pages of the program's files, which all processes that run it share. */
  shared: number;
}

/** A process and all that it has started. Linux only. */
function readTree(pid: string): Resident[] {
  try {
    const status = fs.readFileSync(`/proc/${pid}/status`, "utf8");
    const sizeOf = (field: RegExp): number => Number(field.exec(status)?.[1] ?? 0);
    const [all, shared] = [sizeOf(/VmRSS:\s*(\d+)/), sizeOf(/RssFile:\s*(\d+)/)];
    const program = fs.readlinkSync(`/proc/${pid}/exe`);
    const children = fs.readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").match(/\d+/g);
    return [{ program, own: all - shared, shared }, ...(children ?? []).flatMap(readTree)];
  } catch {
    // It has just ended.
    return [];
  }
}

function measureMegabytes(pid: string): number {
  const tree = readTree(pid);
  const programs = [...Map.groupBy(tree, ({ program }) => program).values()];
  const sizes = [
    ...tree.map(({ own }) => own),
    ...programs.map((running) => Math.max(...running.map(({ shared }) => shared))),
  ];
  return (sizes.reduce((sum, size) => sum + size, 0) * 1024) / 1e6;
}

async function measureImport(config: string, folder: string, events: number): Promise<Reading> {
  const [data, target] = [join(folder, "data"), flags["database-target-mb"]];
  const args = [config, `--data=${data}`, `--scratch=${folder}`];
  if (target) args.push(`--database-target-mb=${target}`);
  const started = performance.now();
  const child = spawn(process.execPath, [join(projectRoot, "cli/myelin.js"), "import", ...args], {
    stdio: ["ignore", "ignore", "inherit"],
  });
  const reading = { events, seconds: 0, convertingSeconds: 0, convertingMb: 0, loadingMb: 0 };
  const sampler = setInterval(() => {
    const peak = fs.existsSync(data) ? "loadingMb" : "convertingMb";
    reading[peak] = Math.max(reading[peak], measureMegabytes(String(child.pid)));
    reading.seconds = (performance.now() - started) / 1000;
    if (peak === "convertingMb") reading.convertingSeconds = reading.seconds;
  }, SAMPLE_EVERY_MS);
  const [status] = (await once(child, "close")) as [number];
  clearInterval(sampler);
  assert.equal(status, 0, "The import failed");
  return reading;
}

const peakOf = ({ convertingMb, loadingMb }: Reading): number => Math.max(convertingMb, loadingMb);

/** Holds a reading to the targets, and to that of the next smaller source if there is one. */
function listMisses(reading: Reading, smaller = reading): string[] {
  const { events, seconds } = reading;
  const missed = {
    "take too long": seconds >= TARGETS.secondsForMillion * Math.max(events / 1e6, 1),
    "take too much memory": peakOf(reading) >= TARGETS.megabytes,
    "take more memory than fewer do": peakOf(reading) > TARGETS.memoryNoise * peakOf(smaller),
    "each take longer than in a smaller source":
      seconds / events > (TARGETS.slowdown * smaller.seconds) / smaller.events,
  };
  return Object.entries(missed).flatMap(([how, isSo]) =>
    isSo ? `Missed: ${whole(events)} events ${how}.` : [],
  );
}

function report(readings: Reading[]): void {
  const header = ["Events", "Time", "Of which converting", "Memory, converting", "Memory, loading"];
  const rows = readings.map((one) => [
    whole(one.events),
    ...[one.seconds, one.convertingSeconds].map((seconds) => `${whole(seconds)} s`),
    ...[one.convertingMb, one.loadingMb].map((megabytes) => `${whole(megabytes)} MB`),
  ]);
  const misses = readings.flatMap((reading, index) => listMisses(reading, readings[index - 1]));
  console.log([...table(header, rows), "", `${hardware()}.`, ...misses].join("\n"));
  if (misses.length > 0) process.exitCode = 1;
}

await bundle();
// Synapse makes its own tables, so that the schema and its indexes are real.
const synapse = await startSynapse({ serverName: SERVER_NAME });
// The system's temporary folder may be in memory.
const root = fs.mkdtempSync(join(cacheDir, "import-bench-"));
try {
  await synapse.shutDown();
  const readings: Reading[] = [];
  for (const events of flags.events.split(",")) {
    const folder = join(root, events);
    const [database, config] = [join(folder, "homeserver.db"), join(folder, "database.yaml")];
    fs.cpSync(join(synapse.directory, "homeserver.db"), database);
    const options = fs.readFileSync(join(synapse.directory, "homeserver.yaml"), "utf8");
    const own = { database: { name: "sqlite3", args: { database } } };
    fs.writeFileSync(config, JSON.stringify({ ...(JSON.parse(options) as object), ...own }));
    fillHistory(database, Number(events));
    readings.push(await measureImport(config, folder, Number(events)));
    fs.rmSync(folder, { recursive: true });
  }
  report(readings);
} finally {
  fs.rmSync(root, { recursive: true, force: true });
  await synapse.stop();
}
