// Myelin, through its real launcher, and Synapse, federating over TLS on loopback.
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, expect } from "vitest";
import { ServerProcess, temporaryFolder } from "../launcher/process.ts";
import { makeAuthority } from "../support/authority.ts";
import type { Home } from "./account.ts";
import { Link } from "./link.ts";
import { freePort } from "./process.ts";
import { startSynapse } from "./synapse.ts";

export interface Side extends Home {
  link: Link;
  /** Myelin's alone. */
  dataDir?: string;
  /** Synapse's SQLite file. */
  database?: string;
  kill(): Promise<void>;
  restart(): Promise<void>;
}

/** Who makes the room, and who comes to it. */
export const DIRECTIONS = [
  { host: "myelin", guest: "synapse" },
  { host: "synapse", guest: "myelin" },
] as const;

/** How Synapse words it when it will not take an event as it was sent. */
export const SYNAPSE_COMPLAINT =
  /reject|denying|tampered|redacting|soft.fail|signature check failed|invalid (event|pdu)|dropping|failed to handle pdu/i;

/** By default Synapse leaves a server that was down alone for ten minutes. Milliseconds. */
export const QUICK_RETRIES = {
  destination_min_retry_interval: 100,
  destination_max_retry_interval: 100,
  max_short_retry_delay: 200,
  max_long_retry_delay: 500,
  max_long_retries: 500,
};

interface PairOptions {
  /** The complaints that are expected, in every test or in the one of this name. */
  expected?: RegExp | ((testName: string) => RegExp | undefined);
  /** Myelin first runs from this copy of the project. A restart runs the present code. */
  firstCheckout?: () => string;
  /** More flags for Myelin's launcher. */
  flags?: string[];
}

/** One pair for a file. A test fails if Synapse refuses an event or Myelin logs an error, unless `expected`. */
export function usePair({ expected, firstCheckout, flags = [] }: PairOptions = {}) {
  const pair = {} as Record<"myelin" | "synapse", Side>;
  const stack = new AsyncDisposableStack();
  const logs: Record<string, { read(): Promise<string> | string; complaint: RegExp }> = {};
  const reported = new Set<string>();

  beforeAll(async () => {
    const folder = stack.adopt(temporaryFolder(), (path) => rm(path, { recursive: true }));
    const { caFile } = makeAuthority(folder);
    const [cert, key] = [join(folder, "server.crt"), join(folder, "server.key")];
    async function wire() {
      const port = await freePort();
      return { port, link: stack.adopt(await Link.to(port), (link) => link.close()) };
    }

    async function startOurs() {
      const { port, link } = await wire();
      const name = link.serverName;
      const server = stack.use(
        await ServerProcess.start(
          [
            `--server-name=${name}`,
            `--federation-port=${port}`,
            `--tls-cert=${cert}`,
            `--tls-key=${key}`,
            `--ca=${caFile}`,
            "--var=RATE_LIMITS=off",
            "--var=TRUSTED_KEY_SERVERS=",
            "--var=ALLOW_PRIVATE_ADDRESSES=true",
            ...flags,
          ],
          firstCheckout?.(),
        ),
      );
      server.checkout = undefined;
      pair.myelin = {
        name,
        link,
        url: server.url,
        kill: () => server.kill(),
        restart: () => server.restart(),
        dataDir: server.dataDir,
      };
      logs.myelin = {
        read: () => server.output.stdout + server.output.stderr,
        complaint: /"level":"error"/,
      };
    }

    async function startTheirs() {
      const { port, link } = await wire();
      const name = link.serverName;
      const resources = [{ names: ["federation"] }];
      const config = {
        listeners: [{ port, bind_addresses: ["127.0.0.1"], type: "http", tls: true, resources }],
        tls_certificate_path: cert,
        tls_private_key_path: key,
        federation_custom_ca_list: [caFile],
        federation: QUICK_RETRIES,
        experimental_features: { msc4293_enabled: true, msc4354_enabled: true },
        caches: { sync_response_cache_duration: 0 },
      };
      const server = stack.adopt(await startSynapse({ serverName: name, config }), (each) =>
        each.stop(),
      );
      pair.synapse = {
        name,
        link,
        url: server.url,
        kill: () => server.kill(),
        restart: () => server.restart(),
        database: join(server.directory, "homeserver.db"),
      };
      logs.synapse = { read: () => server.log(), complaint: SYNAPSE_COMPLAINT };
    }

    // Both are waited for, so that one which starts late is still stopped.
    for (const outcome of await Promise.allSettled([startOurs(), startTheirs()])) {
      if (outcome.status === "rejected") throw outcome.reason;
    }
  });

  afterEach(async ({ task }) => {
    for (const side of Object.values(pair)) side.link.heal();
    const complaints: string[] = [];
    const allowed = typeof expected === "function" ? expected(task.name) : expected;
    for (const [name, log] of Object.entries(logs)) {
      const fresh = (await log.read()).split("\n").filter((line) => !reported.has(line));
      for (const line of fresh) reported.add(line);
      if (task.result?.state === "fail") console.error(`${name} logged:\n${fresh.join("\n")}`);
      complaints.push(...fresh.filter((line) => log.complaint.test(line) && !allowed?.test(line)));
    }
    expect(complaints).toEqual([]);
  });

  afterAll(() => stack.disposeAsync());
  return pair;
}
