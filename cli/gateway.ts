/**
 * Stands where Cloudflare's edge does: it owns the public sockets and tells the Worker who called.
 *
 * Miniflare's own socket is meant for a developer. It serves /cdn-cgi/ tools, and believes what a
 * client's headers say about its address and URL. Its direct sockets believe the client too, and
 * have no TLS. So the sockets come from a plugin, and lead to a small Worker in the same process.
 */
import type { Socket, V4WorkerOptions } from "miniflare";

export type Listener = {
  /** As `host:port`. */
  address: string;
  /** PEM text. */
  tls?: { cert: string; key: string };
};

const NAME = "gateway";

// workerd gives the peer as "192.0.2.1:port", "[2001:db8::1]:port" or "[::ffff:192.0.2.1]:port".
const script = String.raw`
export default {
  fetch(incoming, env) {
    const request = new Request(incoming);
    const address = incoming.cf.clientIp.replace(/^\[(::ffff:(?=\d+\.))?|\]?:\d+$/g, "");
    request.headers.set("CF-Connecting-IP", address);
    return env.SERVER.fetch(request);
  },
};`;

export function gatewayWorker(server: string, listeners: Listener[]): V4WorkerOptions {
  return {
    name: NAME,
    compatibilityDate: "2026-12-01",
    modules: true,
    script,
    serviceBindings: { SERVER: server },
    unsafeBindings: [
      {
        name: "LISTENERS",
        type: "listeners",
        plugin: { package: import.meta.filename, name: NAME },
        options: { listeners },
      },
    ],
  };
}

function toSocket({ address, tls }: Listener): Socket {
  const socket = { name: address, address, service: { name: `core:user:${NAME}` } };
  if (!tls) return { ...socket, http: {} };
  const keypair = { privateKey: tls.key, certificateChain: tls.cert };
  return { ...socket, https: { tlsOptions: { keypair } } };
}

interface PluginContext {
  options: { config: { env?: { LISTENERS?: { dev: { options: { listeners: Listener[] } } } } } };
}

/**
 * Miniflare imports this file by its path and looks for this name.
 * @public
 */
export const plugins = {
  [NAME]: {
    getBindings: (): [] => [],
    getNodeBindings: (): object => ({}),
    getServices: ({ options }: PluginContext): object => ({
      services: [],
      extensions: [],
      sockets: options.config.env?.LISTENERS?.dev.options.listeners.map(toSocket),
    }),
  },
};
