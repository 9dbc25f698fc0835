import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Miniflare } from "miniflare";
import { beforeAll, inject } from "vitest";
import { type Runtime, type RuntimeOptions, startRuntime, WORKER_NAME } from "../../cli/runtime.ts";
import { Client, type Json, ok } from "./client.ts";
import { Meter } from "./meter.ts";
import { User } from "./user.ts";

export interface ServerOptions extends Partial<Pick<RuntimeOptions, "bundle" | "worker">> {
  /** Laid over the defaults; `undefined` leaves a variable unset. */
  vars?: Record<string, string | undefined>;
}

const DEFAULT_VARS = {
  SERVER_NAME: "example.org",
  REGISTRATION: "open",
  RATE_LIMITS: "off",
  TRUSTED_KEY_SERVERS: "",
};

export const runningServers = new Set<Server>();

/** The metered Worker in workerd, with storage of its own. */
export class Server {
  readonly anonymous = new Client(this);
  readonly meter = new Meter(() => this.url);
  #options: ServerOptions;
  #runtime: Runtime | undefined;
  #dataDir: string | undefined;
  #problems: string[] = [];
  #tolerated: RegExp[] = [];
  #users = 0;

  constructor(options: ServerOptions) {
    this.#options = { ...options, vars: { ...DEFAULT_VARS, ...options.vars } };
  }

  get name(): string {
    return this.#options.vars?.SERVER_NAME ?? "";
  }

  get url(): string {
    return this.#running().url;
  }

  /** For bindings as the product sees them, unmetered: `getKVNamespace`, `getR2Bucket`, ... */
  get miniflare(): Miniflare {
    return this.#running().miniflare;
  }

  #running(): Runtime {
    if (!this.#runtime) throw new Error("The server is not running: use it in a test or a hook");
    return this.#runtime;
  }

  async start(port?: number): Promise<void> {
    const { bundle = inject("bundle"), worker } = this.#options;
    const set = Object.entries(this.#options.vars ?? {}).filter(([, value]) => value !== undefined);
    const vars = Object.fromEntries(set) as Record<string, string>;
    runningServers.add(this);
    this.#dataDir ??= await mkdtemp(join(tmpdir(), "myelin-test-"));
    this.#runtime = await startRuntime({ bundle, worker, vars, port, dataDir: this.#dataDir });
  }

  /** Starts afresh on the same data and port, so existing clients carry on. */
  async restart({ vars }: Pick<ServerOptions, "vars"> = {}): Promise<void> {
    const port = Number(new URL(this.url).port);
    await this.#halt();
    this.#options.vars = { ...this.#options.vars, ...vars };
    await this.start(port);
  }

  async stop(): Promise<void> {
    runningServers.delete(this);
    try {
      await this.#halt();
    } finally {
      if (this.#dataDir) await rm(this.#dataDir, { recursive: true, force: true });
    }
    await this.check();
  }

  async #halt(): Promise<void> {
    if (!this.#runtime) return;
    const { miniflare } = this.#runtime;
    try {
      this.report(await this.meter.command("takeProblems"));
    } finally {
      this.#runtime = undefined;
      await miniflare.dispose();
    }
  }

  /** Registers `name` with a suffix that makes it unique. `fields` go into the request. */
  async register(name = "user", fields: object = {}): Promise<User> {
    const username = `${name}-${++this.#users}`;
    const password = `correct horse battery ${this.#users}`;
    const request = { username, password, auth: { type: "m.login.dummy" }, ...fields };
    return new User(this, await ok(this.anonymous.post("/register", request)), request.password);
  }

  /** A client that sends this token, valid or not. */
  withToken(accessToken: string): Client {
    return new Client(this, accessToken);
  }

  /** Runs one statement on the main D1 database, unmetered, and returns its rows. */
  query(sql: string, ...parameters: unknown[]): Promise<Json[]> {
    return this.meter.command("query", "DB", sql, parameters);
  }

  kv(): ReturnType<Miniflare["getKVNamespace"]> {
    return this.miniflare.getKVNamespace("KV");
  }

  r2(): ReturnType<Miniflare["getR2Bucket"]> {
    return this.miniflare.getR2Bucket("MEDIA");
  }

  runScheduled(cron = "* * * * *"): Promise<void> {
    return this.meter.command("runScheduled", cron);
  }

  object(className: string, name: string) {
    const { meter } = this;
    return {
      /** Runs one statement on the object's own SQLite storage. */
      query: (sql: string, ...parameters: unknown[]): Promise<Json[]> =>
        meter.command("queryObject", className, name, sql, parameters),
      status: async () =>
        (await meter.objects()).find((each) => each.className === className && each.name === name),
      alarmTime: () => meter.command("alarmTime", className, name),
      /** Runs the pending alarm now, and returns whether there was one. */
      runAlarm: () => meter.command("runAlarm", className, name),
      /** Drops its memory as hibernation does, keeping its sockets. */
      evict: () =>
        this.miniflare.unsafeEvictDurableObject(WORKER_NAME, className, {
          name,
          webSockets: "hibernate",
        }),
      /** Resets it as a crash does: requests fail and sockets drop. */
      abort: () => meter.command("abort", className, name),
    };
  }

  /** Declares that problems which match are expected, until the test ends. */
  tolerate(problem: RegExp): void {
    this.#tolerated.push(problem);
  }

  report(problems: string[]): void {
    this.#problems.push(...problems);
  }

  /** Ends faults and delay, and throws if there was a 500, a passed limit or a reply against the spec. */
  async check(): Promise<void> {
    if (this.#runtime) this.report(await this.meter.command("reset"));
    const tolerated = this.#tolerated.splice(0);
    const problems = new Set(
      this.#problems.splice(0).filter((problem) => !tolerated.some((each) => each.test(problem))),
    );
    if (problems.size > 0) throw new Error([...problems].join("\n"));
  }
}

/** Starts a server that stops when the test ends or, outside a test, when the file does. */
export async function startServer(options: ServerOptions = {}): Promise<Server> {
  const server = new Server(options);
  await server.start();
  return server;
}

/** One server for all the tests in a file. */
export function useServer(options: ServerOptions = {}): Server {
  const server = new Server(options);
  beforeAll(() => server.start());
  return server;
}
