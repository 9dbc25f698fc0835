import { execFile } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import type { V4ModuleRule, V4WorkerOptionsShape } from "miniflare";
import { cached } from "./cache.ts";
import { projectRoot } from "./places.js";

/** What wrangler.toml says, in Miniflare's terms. */
interface WorkerConfig {
  /** The entry file, relative to the project. */
  entry: string;
  crons: string[];
  options: V4WorkerOptionsShape & { modulesRules?: V4ModuleRule[] };
}

/** Plain data, so that it can be handed to another process. */
export interface Bundle {
  /** The path of the main module. The modules that it imports are beside it. */
  main: string;
  config: WorkerConfig;
}

const configFile = path.join(projectRoot, "wrangler.toml");
const toolInputs = [configFile, "package-lock.json", import.meta.filename];

/**
 * Builds the Worker as `wrangler deploy` would, or finds an earlier build of the same content.
 * Another `entry` may import from its own folder, src/, migrations/ and packages.
 */
export async function bundle({ entry }: { entry?: string } = {}): Promise<Bundle> {
  const config = await readConfig();
  const entryFile = path.resolve(projectRoot, entry ?? config.entry);
  const directory = await cached({
    name: path.relative(projectRoot, entryFile),
    inputs: [...toolInputs, "tsconfig.json", "src", "migrations", path.dirname(entryFile)],
    writeTo: (staging) => build(entryFile, staging),
  });
  return { main: path.join(directory, `${path.parse(entryFile).name}.js`), config };
}

async function build(entryFile: string, directory: string): Promise<void> {
  const wrangler = new URL("bin/wrangler.js", import.meta.resolve("wrangler/package.json"));
  await promisify(execFile)(
    process.execPath,
    [fileURLToPath(wrangler), "deploy", entryFile, "--dry-run", "--outdir", directory],
    {
      cwd: projectRoot,
      env: {
        ...process.env,
        // Printing the banner is what makes wrangler look for updates.
        WRANGLER_HIDE_BANNER: "true",
        WRANGLER_SEND_METRICS: "false",
        WRANGLER_SEND_ERROR_REPORTS: "false",
        WRANGLER_WRITE_LOGS: "false",
      },
    },
  );
}

/** Cached too, because loading wrangler takes longer than starting the server. */
async function readConfig(): Promise<WorkerConfig> {
  const directory = await cached({
    name: "config",
    inputs: toolInputs,
    writeTo: async (staging) => {
      const wrangler = await import("wrangler");
      const config = wrangler.unstable_readConfig({ config: configFile });
      const { main, workerOptions } = wrangler.unstable_getMiniflareWorkerOptions(config);
      if (main === undefined) throw new Error("wrangler.toml names no main module");
      const result: WorkerConfig = {
        entry: path.relative(projectRoot, main),
        crons: config.triggers.crons ?? [],
        // Wrangler mixes in .dev.vars, whose secrets belong to `wrangler dev` and not in a cache.
        options: { ...workerOptions, bindings: config.vars },
      };
      fs.writeFileSync(path.join(staging, "config.json"), JSON.stringify(result));
    },
  });
  return JSON.parse(fs.readFileSync(path.join(directory, "config.json"), "utf8")) as WorkerConfig;
}
