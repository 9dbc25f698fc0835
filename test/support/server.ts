import { mkdtemp, rm } from "node:fs/promises";
import { join } from "node:path";
import type { Miniflare } from "miniflare";
import { beforeAll, inject, vi } from "vitest";
import { availablePort } from "../../cli/launcher/ports.ts";
import {
  type Runtime,
  type RuntimeOptions,
  startRuntime,
  WORKER_NAME,
} from "../../cli/launcher/runtime.ts";
import type { Routes } from "../meter/records.ts";
import { Client, type Json, ok } from "./client.ts";
import { Inspector } from "./inspector.ts";
import { withHeapCap } from "./memory.ts";
import { Meter } from "./meter.ts";
import { toScryptResult } from "./passwords.ts";
import { User } from "./user.ts";

export interface ServerOptions extends Partial<
  Pick<RuntimeOptions, "bundle" | "worker" | "miniflare">
> {
  /** Laid over the defaults; `undefined` leaves a variable unset. */
  vars?: Record<string, string | undefined>;
  /** Also serves HTTPS, is named `localhost:PORT` after that port, and may reach loopback. */
  federate?: boolean;
  /** Caps the heap at production's 128 MB, and lets `liveMemory` and `peakMemory` be read. */
  capHeap?: boolean;
}

const DEFAULT_VARS = {
  SERVER_NAME: "localhost",
  REGISTRATION: "open",
  RATE_LIMITS: "off",
  SNAPSHOT_RETENTION_DAYS: "0",
  TRUSTED_KEY_SERVERS: "",
};

export const runningServers = new Set<Server>();

/** The metered Worker in workerd, with storage of its own. */
export class Server {
  readonly anonymous = new Client(this);
  readonly meter = new Meter(() => this.url);
  /** The `verify_keys` that a federating server published when it started. */
  publicKeys: Record<string, { key: string }> = {};
  #options: ServerOptions;
  #httpsPort: number | undefined;
  #routes: Routes = {};
  #routing: Promise<unknown> = Promise.resolve();
  #runtime: Runtime | undefined;
  #dataDir: string | undefined;
  #problems: string[] = [];
  #tolerated: RegExp[] = [];
  #users = 0;
  #crashed = false;
  #inspector: Promise<Inspector> | undefined;

  constructor(options: ServerOptions) {
    const reach = options.federate ? { ALLOW_PRIVATE_ADDRESSES: "true" } : {};
    this.#options = { ...options, vars: { ...DEFAULT_VARS, ...reach, ...options.vars } };
  }

  get name(): string {
    if (!this.#options.federate) return this.#options.vars?.SERVER_NAME ?? "";
    if (!this.#httpsPort) throw new Error("The server has no name yet: use it in a test or a hook");
    return `localhost:${this.#httpsPort}`;
  }

  get httpsUrl(): string | undefined {
    return this.#options.federate ? `https://${this.name}` : undefined;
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
    const { bundle = inject("bundle"), worker, miniflare } = this.#options;
    const set = Object.entries(this.#options.vars ?? {}).filter(([, value]) => value !== undefined);
    const vars = Object.fromEntries(set) as Record<string, string>;
    runningServers.add(this);
    this.#dataDir ??= await mkdtemp(join(inject("dataRoot"), "server-"));
    vars.METER_ROUTES = JSON.stringify(this.#routes);
    vars.METER_SCRYPT_RESULTS = JSON.stringify(inject("passwords").map(toScryptResult));
    const options = { bundle, worker, miniflare, vars, port, dataDir: this.#dataDir };
    if (this.#options.capHeap) await withHeapCap(() => this.#launch(this.#watched(options)));
    else await this.#launch(options);
  }

  #watched(options: RuntimeOptions): RuntimeOptions {
    const unsafeHandleRuntimeRestart = () => void (this.#crashed = true);
    const miniflare = { ...options.miniflare, inspectorPort: 0, unsafeHandleRuntimeRestart };
    return { ...options, miniflare };
  }

  async #launch(options: RuntimeOptions): Promise<void> {
    if (this.#options.federate) await this.#startFederating(options);
    else this.#runtime = await startRuntime(options);
  }

  async #startFederating(options: RuntimeOptions): Promise<void> {
    const named = this.#httpsPort !== undefined;
    const port = (this.#httpsPort ??= await availablePort("127.0.0.1", 0));
    const { cert, key } = inject("tls");
    const vars = { ...options.vars, SERVER_NAME: this.name };
    try {
      this.#runtime = await startRuntime({ ...options, vars, https: { port, cert, key } });
    } catch (error) {
      // The name must be chosen before workerd binds the port, which can be taken meanwhile.
      if (named || !/already in use/i.test(String(error))) throw error;
      this.#httpsPort = undefined;
      return this.#startFederating(options);
    }
    this.publicKeys = (await ok(this.anonymous.get("/_matrix/key/v2/server"))).verify_keys;
  }

  /** Sends the requests that this server makes for `host` to a peer. `undefined` ends that. */
  standIn(host: string, peer: { url: string } | undefined): Promise<void> {
    return this.#setRoute(host, peer?.url);
  }

  /** Makes `host` look unreachable to this server, until the test ends or the result is called. */
  async cutOff(host: string): Promise<() => Promise<void>> {
    await this.#setRoute(host, null);
    return () => this.#setRoute(host, undefined);
  }

  async #setRoute(host: string, route: Routes[string] | undefined): Promise<void> {
    if (route === undefined) delete this.#routes[host];
    else this.#routes[host] = route;
    // One at a time, or an older set of routes could arrive last.
    const send = () => this.#runtime && this.meter.command("setRoutes", this.#routes);
    await (this.#routing = this.#routing.then(send, send));
  }

  /** Kills the process, and starts afresh on the same data and ports, so existing clients carry on. */
  async restart({
    vars,
    whileDown,
  }: Pick<ServerOptions, "vars"> & { whileDown?: () => Promise<unknown> } = {}): Promise<void> {
    const port = Number(new URL(this.url).port);
    await this.#halt();
    await whileDown?.();
    this.#options.vars = { ...this.#options.vars, ...vars };
    await this.start(port);
  }

  async stop(): Promise<void> {
    runningServers.delete(this);
    try {
      await this.#reportCrash().finally(() => this.#halt());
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
      this.#inspector = undefined;
      await miniflare.dispose();
    }
  }

  /** Registers `name` with a suffix that makes it unique. `fields` go into the request. */
  async register(name = "user", fields: Json = {}): Promise<User> {
    const number = ++this.#users;
    const request = { username: `${name}-${number}`, auth: { type: "m.login.dummy" }, ...fields };
    const login = await ok(this.anonymous.post("/register", request));
    if ("password" in fields) return new User(this, login, fields.password);
    // Users who register one after the other get different passwords.
    const stock = inject("passwords");
    const { password, hash } = stock[number % stock.length];
    await this.query("UPDATE users SET password_hash = ? WHERE user_id = ?", hash, login.user_id);
    return new User(this, login, password);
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

  /** Waits until every wake that a write has recorded has arrived. */
  untilWoken(): Promise<void> {
    return vi.waitFor(
      async () => {
        const due = await this.query("SELECT kind, subject FROM due_wakes");
        if (due.length > 0) throw new Error(`Wakes are still due: ${JSON.stringify(due)}`);
      },
      { timeout: 20_000, interval: 20 },
    );
  }

  /** The notifier of the first 256 users, who are all that most tests have. */
  get notifier() {
    return this.object("NotifierObject", "0");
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
      /** Starts a second instance. The first goes on with its work until it touches its storage. */
      replace: () => meter.command("replace", className, name),
    };
  }

  /** The bytes of heap and buffers that the isolate holds now, once garbage has been collected. */
  async liveMemory(): Promise<number> {
    return (await this.#inspect()).live();
  }

  /** The most by which `liveMemory` was seen to rise during `action`. It can miss a short peak. */
  async peakMemory<T>(action: () => Promise<T>): Promise<{ result: T; bytes: number }> {
    const inspector = await this.#inspect();
    const before = await inspector.live();
    const over = new AbortController();
    const [peak, result] = await Promise.all([
      inspector.peak("live", over.signal),
      action().finally(() => over.abort()),
    ]);
    return { result, bytes: peak - before };
  }

  #inspect(): Promise<Inspector> {
    return (this.#inspector ??= Inspector.attach(this.#running(), `core:user:${WORKER_NAME}`));
  }

  /** Miniflare starts workerd again after a crash, but without the cap. */
  async #reportCrash(): Promise<void> {
    if (!this.#options.capHeap || !this.#runtime) return;
    await vi.waitFor(() => this.meter.command("totals"), { timeout: 20_000 });
    await this.miniflare.ready;
    if (!this.#crashed) return;
    this.#crashed = false;
    this.report(["The server crashed, most likely because its heap passed 128 MB"]);
    await this.restart();
  }

  /** Declares that problems which match are expected, until the test ends. */
  tolerate(problem: RegExp): void {
    this.#tolerated.push(problem);
  }

  report(problems: string[]): void {
    this.#problems.push(...problems);
  }

  /** Ends faults, delay and cuts, and throws if there was a 500, a passed limit or a reply against the spec. */
  async check(): Promise<void> {
    await this.#reportCrash();
    if (this.#runtime) this.report(await this.meter.command("reset"));
    for (const [host, route] of Object.entries(this.#routes)) {
      if (route === null) await this.#setRoute(host, undefined);
    }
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

/**
 * Cuts the network between two servers in both directions, until the test ends or the result is
 * called.
 */
export async function cutLink(a: Server, b: Server): Promise<() => Promise<void>> {
  const heals = await Promise.all([a.cutOff(b.name), b.cutOff(a.name)]);
  return async () => {
    await Promise.all(heals.map((heal) => heal()));
  };
}

/** One server for all the tests in a file. */
export function useServer(options: ServerOptions = {}): Server {
  const server = new Server(options);
  beforeAll(() => server.start());
  return server;
}
