// Gives a server on this machine its public sockets, and puts gateway-worker.js behind them.
//
// Miniflare's own socket is meant for a developer. It serves /cdn-cgi/ tools, and believes what a
// client's headers say about its address and URL. Its direct sockets believe the client too, and
// have no TLS. So this file is a Miniflare plugin that opens sockets of its own.
import fs from "node:fs";
import path from "node:path";
import type { Socket, V4ModuleDefinition, V4WorkerOptions } from "miniflare";

export type Listener = {
  /** As `host:port`. */
  address: string;
  /** PEM text. */
  tls?: { cert: string; key: string };
};

interface Sockets {
  worker: string;
  listeners: Listener[];
}

type UnsafeBinding = NonNullable<V4WorkerOptions["unsafeBindings"]>[number];

const NAME = "gateway";

/**
 * The modules that give a Worker the gateway as a second entrypoint, the main one first. A Worker of
 * its own would add a hop to every request.
 */
export function gatewayModules(main: string): V4ModuleDefinition[] {
  const server = JSON.stringify(`./${path.basename(main)}`);
  const files = {
    "launched.js": `
      import { gatewayTo } from "./gateway-worker.js";
      import server from ${server};
      export * from ${server};
      export default server;
      export const ${NAME} = gatewayTo(server);`,
    "gateway-worker.js": fs.readFileSync(new URL("gateway-worker.js", import.meta.url), "utf8"),
  };
  return Object.entries(files).map(([name, contents]) => ({
    type: "ESModule",
    path: path.join(path.dirname(main), name),
    contents,
  }));
}

/** The binding by which Miniflare loads this plugin, and has it open sockets to a Worker's gateway. */
export const gatewayBinding = (options: Sockets): UnsafeBinding => ({
  name: "LISTENERS",
  type: "listeners",
  plugin: { package: import.meta.filename, name: NAME },
  options: { ...options },
});

function toSocket(worker: string, { address, tls }: Listener): Socket {
  const service = { name: `core:user:${worker}`, entrypoint: NAME };
  const socket = { name: address, address, service };
  if (!tls) return { ...socket, http: {} };
  const keypair = { privateKey: tls.key, certificateChain: tls.cert };
  return { ...socket, https: { tlsOptions: { keypair } } };
}

interface PluginContext {
  options: { config: { env?: { LISTENERS?: { dev: { options: Sockets } } } } };
}

/**
 * Miniflare imports this file by its path and looks for this name.
 * @public
 */
export const plugins = {
  [NAME]: {
    getBindings: (): [] => [],
    getNodeBindings: (): object => ({}),
    getServices({ options }: PluginContext): object {
      const wanted = options.config.env?.LISTENERS?.dev.options;
      const sockets = wanted?.listeners.map((listener) => toSocket(wanted.worker, listener));
      return { services: [], extensions: [], sockets };
    },
  },
};
