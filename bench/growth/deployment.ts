import assert from "node:assert/strict";
import { globSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { setTimeout as sleep } from "node:timers/promises";
import pMap from "p-map";
import { bundle } from "../../cli/launcher/bundle.ts";
import type { Runtime } from "../../cli/launcher/runtime.ts";
import { CONTROL_PATH, type Totals } from "../../test/meter/records.ts";
import { makeAuthority, trustInChildren } from "../../test/support/authority.ts";
import { Client } from "../client.ts";
import { Gauges } from "../join/gauges.ts";

export const SERVER_NAME = "matrix.a.localhost";

/** For this long without a call, the work that a request set off is taken to be over. */
const QUIET_MS = 200;
const REQUESTS_AT_ONCE = 20;

const folder = mkdtempSync(join(tmpdir(), "myelin-bench-"));
process.once("exit", () => rmSync(folder, { recursive: true, force: true }));
export const tls = makeAuthority(folder);
trustInChildren(tls);
// Imported late, because Miniflare reads the authorities to trust as it loads.
const { startRuntime, WORKER_NAME } = await import("../../cli/launcher/runtime.ts");

/**
 * The meter counts rows and enforces production's limits, but slows the server too much for timing.
 * The inspector is for `gauges`. Its proxy can crash if the server stops soon after it starts.
 */
type Build = "metered" | "plain" | "inspected" | "metered and inspected";

type Vars = Record<string, string>;

async function launch(build: Build, dataDir: string, vars: Vars, port?: number): Promise<Runtime> {
  return startRuntime({
    bundle: await bundle(build.includes("metered") ? { entry: "test/meter/worker.ts" } : {}),
    dataDir,
    port,
    vars: {
      SERVER_NAME,
      REGISTRATION: "open",
      RATE_LIMITS: "off",
      TRUSTED_KEY_SERVERS: "",
      ALLOW_PRIVATE_ADDRESSES: "true",
      ...vars,
    },
    ...(build.includes("inspected") && {
      worker: { unsafeInspectorProxy: true },
      miniflare: { inspectorPort: 0 },
    }),
  });
}

/** Does the work for each item, a few at a time. */
export const mapConcurrently = <Item, Result>(
  items: readonly Item[],
  work: (item: Item) => Promise<Result>,
): Promise<Result[]> => pMap(items, work, { concurrency: REQUESTS_AT_ONCE });

/** Myelin in a workerd of its own. */
export class Deployment implements AsyncDisposable {
  readonly dataDir: string;
  /** Settings of its own. A change applies from the next restart. */
  readonly vars: Vars;
  #build: Build;
  #runtime: Runtime;

  private constructor(dataDir: string, vars: Vars, build: Build, runtime: Runtime) {
    this.dataDir = dataDir;
    this.vars = { ...vars };
    this.#build = build;
    this.#runtime = runtime;
  }

  static async start(build: Build, vars: Vars = {}): Promise<Deployment> {
    const dataDir = mkdtempSync(join(folder, "data-"));
    return new Deployment(dataDir, vars, build, await launch(build, dataDir, vars));
  }

  /** Keeps the data and the port, so clients carry on. */
  async restart(build: Build, whileDown?: () => unknown): Promise<void> {
    await this.#runtime.miniflare.dispose();
    whileDown?.();
    this.#build = build;
    this.#runtime = await launch(
      build,
      this.dataDir,
      this.vars,
      Number(new URL(this.#runtime.url).port),
    );
  }

  /** Opens the file of the database that has this table. The server must be down. */
  openDatabase(table = "events"): DatabaseSync {
    for (const file of globSync("d1/**/*.sqlite", { cwd: this.dataDir })) {
      const database = new DatabaseSync(join(this.dataDir, file));
      if (database.prepare("SELECT 1 FROM sqlite_master WHERE name = ?").get(table))
        return database;
      database.close();
    }
    throw new Error(`No database has the table ${table}`);
  }

  /** The bytes of each table, with its indexes, in the database that `openDatabase` opens. */
  measureTables(table?: string): Map<string, number> {
    using database = this.openDatabase(table);
    const sizes = database.prepare(
      "SELECT tbl_name AS name, sum(pgsize) AS bytes FROM dbstat JOIN sqlite_master USING (name) GROUP BY 1",
    );
    return new Map(sizes.all().map(({ name, bytes }) => [name as string, bytes as number]));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#runtime.miniflare.dispose();
    rmSync(this.dataDir, { recursive: true, force: true });
  }

  get url(): string {
    return this.#runtime.url;
  }

  register(): Promise<Client> {
    return Client.register(this.#runtime.url, { password: false });
  }

  registerMany(count: number): Promise<Client[]> {
    return mapConcurrently(Array.from({ length: count }), () => this.register());
  }

  /** Drops a room's memory, as ten idle seconds would. */
  async evict(room: string): Promise<void> {
    if (this.#build === "metered") await this.command("runAlarm", "RoomObject", room);
    const { miniflare } = this.#runtime;
    try {
      await miniflare.unsafeEvictDurableObject(WORKER_NAME, "RoomObject", { name: room });
    } catch (error) {
      if (!String(error).includes("not currently running")) throw error;
    }
  }

  gauges(): Promise<Gauges> {
    return Gauges.attach(this.#runtime, WORKER_NAME);
  }

  /** Runs SQL. Like the methods below, it needs the metered build. */
  query<Row>(sql: string, { parameters = [] as unknown[], binding = "DB" } = {}): Promise<Row[]> {
    return this.command("query", binding, sql, parameters);
  }

  /** The meter's totals once the server is quiet. Throws if a limit has been passed. */
  async settle(): Promise<Totals & { logged: number }> {
    for (let earlier: Totals | undefined; ; await sleep(QUIET_MS)) {
      const totals = await this.command<Totals & { logged: number }>("totals");
      const { running } = await this.command<{ running: string[] }>("activity");
      assert.deepEqual(await this.command("takeProblems"), []);
      if (totals.calls === earlier?.calls && running.length === 0) return totals;
      earlier = totals;
    }
  }

  async command<Result>(name: string, ...args: unknown[]): Promise<Result> {
    const url = this.#runtime.url + CONTROL_PATH + name;
    const response = await fetch(url, { method: "POST", body: JSON.stringify(args) });
    const { result, error } = (await response.json()) as { result: Result; error?: string };
    if (error !== undefined) throw new Error(error);
    return result;
  }
}
