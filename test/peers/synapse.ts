import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import type { Postgres } from "./postgres.ts";
import { freePort, type Homeserver, startHomeserver } from "./process.ts";
import { pythonWith } from "./python.ts";

const VERSION = "1.163.2";
const PSYCOPG2_VERSION = "2.9.11";
const run = promisify(execFile);

export interface SynapseOptions {
  /** `localhost` by default. */
  serverName?: string;
  /** Keeps its data here, and not in SQLite. */
  postgres?: Postgres;
  /** A Python with another release of Synapse. */
  python?: string;
  /** Top-level keys of homeserver.yaml. Each replaces ours, but `listeners` adds to them. */
  config?: { listeners?: object[]; [key: string]: unknown };
}

/** Starts an empty Synapse on loopback, with open registration and no rate limits. */
export async function startSynapse(options: SynapseOptions = {}): Promise<Homeserver> {
  const { postgres } = options;
  const program = options.python ?? (await requirePython());
  const env = postgres && { PYTHONPATH: await findPostgresDriver() };
  const port = await freePort();
  return startHomeserver(port, async (directory) => {
    const configPath = join(directory, "homeserver.yaml");
    const logConfigPath = join(directory, "log.yaml");
    const config = {
      server_name: options.serverName ?? "localhost",
      signing_key: `ed25519 test ${randomBytes(32).toString("base64")}`,
      macaroon_secret_key: randomBytes(32).toString("hex"),
      database: postgres
        ? { name: "psycopg2", args: postgres.connection }
        : { name: "sqlite3", args: { database: join(directory, "homeserver.db") } },
      media_store_path: join(directory, "media"),
      log_config: logConfigPath,
      enable_registration: true,
      enable_registration_without_verification: true,
      bcrypt_rounds: 4,
      ...LOOPBACK_ONLY,
      ...NO_RATE_LIMITS,
      ...options.config,
      listeners: [
        {
          port,
          bind_addresses: ["127.0.0.1"],
          type: "http",
          resources: [{ names: ["client", "federation"] }],
        },
        ...(options.config?.listeners ?? []),
      ],
    };
    // JSON is valid YAML.
    await writeFile(configPath, JSON.stringify(config));
    await writeFile(logConfigPath, JSON.stringify(WARNINGS_ONLY));
    return { program, env, args: ["-m", "synapse.app.homeserver", "--config-path", configPath] };
  });
}

/** The folder that holds psycopg2, which Synapse comes without. */
async function findPostgresDriver(): Promise<string> {
  const python = await pythonWith("psycopg2-binary", PSYCOPG2_VERSION);
  const { stdout } = await run(python, ["-c", "import site; print(site.getsitepackages()[0])"]);
  return stdout.trim();
}

/** The version that `startSynapse` runs, which SYNAPSE_VENV may change. */
export async function synapseVersion(): Promise<string> {
  const script = "import importlib.metadata as m; print(m.version('matrix-synapse'))";
  const { stdout } = await run(await requirePython(), ["-c", script]);
  return stdout.trim();
}

/** A Python that has Synapse: the one in SYNAPSE_VENV, or our own, installed on first use. */
export async function requirePython(): Promise<string> {
  if (process.env.SYNAPSE_VENV) return resolve(process.env.SYNAPSE_VENV, "bin/python");
  return pythonWith("matrix-synapse", VERSION);
}

const LOOPBACK_ONLY = {
  report_stats: false,
  trusted_key_servers: [],
  ip_range_blacklist: ["0.0.0.0/0", "::/0"],
  ip_range_whitelist: ["127.0.0.0/8", "::1/128"],
};

const unlimited = { per_second: 1_000_000, burst_count: 1_000_000 };
const NO_RATE_LIMITS = {
  rc_admin_redaction: unlimited,
  rc_federation: { sleep_limit: 1_000_000, reject_limit: 1_000_000, concurrent: 1_000 },
  rc_invites: { per_room: unlimited, per_user: unlimited, per_issuer: unlimited },
  rc_joins: { local: unlimited, remote: unlimited },
  rc_joins_per_room: unlimited,
  rc_key_requests: unlimited,
  rc_login: { address: unlimited, account: unlimited, failed_attempts: unlimited },
  rc_media_create: unlimited,
  rc_message: unlimited,
  rc_presence: { per_user: unlimited },
  rc_profile: unlimited,
  rc_registration: unlimited,
  rc_room_creation: unlimited,
  rc_user_directory: unlimited,
};

/** By default Synapse logs every request, which would count against it in a benchmark. */
const WARNINGS_ONLY = {
  version: 1,
  handlers: { console: { class: "logging.StreamHandler" } },
  root: { level: "WARNING", handlers: ["console"] },
  disable_existing_loggers: false,
};
