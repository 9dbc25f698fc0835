import { resolve } from "node:path";
import project from "../package.json" with { type: "json" };
import { freePort, type Homeserver, startHomeserver } from "../test/peers/process.ts";
import { startSynapse, synapseVersion } from "../test/peers/synapse.ts";

export interface Contender {
  name: "myelin" | "synapse";
  title: string;
  describe(): Promise<string>;
  start(): Promise<Homeserver>;
}

const SYNAPSE_CONFIG = {
  // The workloads use no presence, so Synapse should not pay for it.
  presence: { enabled: false },
  // Otherwise it answers a repeated /sync with its earlier reply, however old that has become.
  caches: { sync_response_cache_duration: 0 },
};

export const contenders: Contender[] = [
  {
    name: "myelin",
    title: "Myelin",
    describe: () => Promise.resolve(`Myelin ${project.version} on local workerd`),
    start: startMyelin,
  },
  {
    name: "synapse",
    title: "Synapse",
    describe: async () => `Synapse ${await synapseVersion()} on SQLite`,
    start: () => startSynapse({ config: SYNAPSE_CONFIG }),
  },
];

async function startMyelin(): Promise<Homeserver> {
  const port = await freePort();
  return startHomeserver(port, (directory) =>
    Promise.resolve({
      program: process.execPath,
      args: [
        resolve(import.meta.dirname, "../cli/main.ts"),
        "start",
        `--port=${port}`,
        `--data=${resolve(directory, "data")}`,
        "--var=REGISTRATION=open",
        "--var=RATE_LIMITS=off",
      ],
    }),
  );
}
