// Times `myelin import` on Synapses of two sizes. docs/measurements/import.md gives the method.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { cacheDir, projectRoot } from "../../cli/toolchain/places.js";
import { startSynapse } from "../../test/peers/synapse.ts";
import { fillHistory, SERVER_NAME } from "./history.ts";

const { values: flags } = parseArgs({
  options: {
    events: { type: "string", default: "100000,1000000" },
    "database-target-mb": { type: "string" },
  },
});

const SAMPLE_EVERY_MS = 250;

/** The resident megabytes of a process, and then of each that it has started. Linux only. */
function measureTree(pid: string): number[] {
  try {
    const kilobytes = /VmRSS:\s*(\d+)/.exec(fs.readFileSync(`/proc/${pid}/status`, "utf8"))?.[1];
    const children = fs.readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").match(/\d+/g);
    return [Number(kilobytes ?? 0) / 1000, ...(children ?? []).flatMap(measureTree)];
  } catch {
    // It has just ended.
    return [];
  }
}

async function measureImport(config: string, folder: string): Promise<Record<string, number>> {
  const [data, target] = [join(folder, "data"), flags["database-target-mb"]];
  const args = [config, `--data=${data}`, `--scratch=${folder}`];
  if (target) args.push(`--database-target-mb=${target}`);
  const started = performance.now();
  const child = spawn(process.execPath, [join(projectRoot, "cli/main.ts"), "import", ...args], {
    stdio: ["ignore", "ignore", "inherit"],
  });
  const reading = { seconds: 0, "of which converting": 0, "command MB": 0, "with workerd MB": 0 };
  const sampler = setInterval(() => {
    const [own = 0, ...others] = measureTree(String(child.pid));
    const all = others.reduce((sum, each) => sum + each, own);
    reading["command MB"] = Math.max(reading["command MB"], Math.round(own));
    reading["with workerd MB"] = Math.max(reading["with workerd MB"], Math.round(all));
    reading.seconds = Math.round((performance.now() - started) / 1000);
    if (!fs.existsSync(data)) reading["of which converting"] = reading.seconds;
  }, SAMPLE_EVERY_MS);
  const [status] = (await once(child, "close")) as [number];
  clearInterval(sampler);
  assert.equal(status, 0, "The import failed");
  return reading;
}

// Synapse makes its own tables, so that the schema and its indexes are real.
const synapse = await startSynapse({ serverName: SERVER_NAME });
// The system's temporary folder may be in memory.
const root = fs.mkdtempSync(join(cacheDir, "import-bench-"));
try {
  await synapse.shutDown();
  const readings: Record<string, object> = {};
  for (const events of flags.events.split(",")) {
    const folder = join(root, events);
    const [database, config] = [join(folder, "homeserver.db"), join(folder, "database.yaml")];
    fs.cpSync(join(synapse.directory, "homeserver.db"), database);
    const options = fs.readFileSync(join(synapse.directory, "homeserver.yaml"), "utf8");
    const own = { database: { name: "sqlite3", args: { database } } };
    fs.writeFileSync(config, JSON.stringify({ ...(JSON.parse(options) as object), ...own }));
    fillHistory(database, Number(events));
    readings[`${events} events`] = await measureImport(config, folder);
    fs.rmSync(folder, { recursive: true });
  }
  console.table(readings);
} finally {
  fs.rmSync(root, { recursive: true, force: true });
  await synapse.stop();
}
