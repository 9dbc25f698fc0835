/**
 * Stands where Cloudflare's edge does: it owns the public sockets, tells the Worker who called, and
 * compresses JSON.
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

/** A smaller reply fits one packet as it is. */
const COMPRESS_FROM_BYTES = 1400;

/** workerd discards a smaller unread body by itself. */
const RELAY_FROM_BYTES = 65_536;
/** How long a refusal waits for the rest of its request. */
const DISCARD_FOR_MS = 2000;

// workerd gives the peer as "192.0.2.1:port", "[2001:db8::1]:port" or "[::ffff:192.0.2.1]:port".
const script = String.raw`
export default {
  async fetch(incoming, env, context) {
    const upload = isLarge(incoming) ? relay(incoming, context) : undefined;
    const request = new Request(incoming, upload && { body: upload.body });
    const address = incoming.cf.clientIp.replace(/^\[(::ffff:(?=\d+\.))?|\]?:\d+$/g, "");
    request.headers.set("CF-Connecting-IP", address);
    const response = await env.SERVER.fetch(request);
    if (upload && response.status >= 400) await upload.discardRest();
    return isJson(response) && acceptsGzip(incoming) ? compress(response) : response;
  },
};

// Only a body of known length is relayed: any other would look whole to the Worker if it broke off.
const isLarge = ({ body, headers }) =>
  body !== null && Number(headers.get("Content-Length")) > ${RELAY_FROM_BYTES};

// workerd drops a connection whose body was left unread, and a client that is still sending then
// gets a reset in place of the refusal.
function relay({ body, headers }, context) {
  const { readable, writable } = new FixedLengthStream(BigInt(headers.get("Content-Length")));
  const writer = writable.getWriter();
  const reader = body.getReader({ mode: "byob" });
  let wanted = true;
  let stopWaiting;
  const discard = () => {
    wanted = false;
    stopWaiting?.();
  };
  async function pump() {
    for (;;) {
      const { done, value } = await reader.read(new Uint8Array(${RELAY_FROM_BYTES}));
      if (done) return void (wanted && writer.close().catch(() => {}));
      if (!wanted) continue;
      await new Promise((resolve) => {
        stopWaiting = resolve;
        writer.write(value).then(resolve, discard);
      });
    }
  }
  const pumped = pump().catch((error) => void writer.abort(error).catch(() => {}));
  // If the client goes away, the Worker must still be told that the body broke off.
  context.waitUntil(pumped);
  return {
    body: readable,
    discardRest() {
      discard();
      return Promise.race([pumped, scheduler.wait(${DISCARD_FOR_MS})]);
    },
  };
}

// A reply's length does not reach this Worker, so it reads far enough to tell a small one.
async function compress(response) {
  const reader = response.body.getReader({ mode: "byob" });
  const { value: start } = await reader.readAtLeast(${COMPRESS_FROM_BYTES}, new Uint8Array(${COMPRESS_FROM_BYTES}));
  if (start.length < ${COMPRESS_FROM_BYTES}) return new Response(start, response);

  reader.releaseLock();
  const { readable, writable } = new IdentityTransformStream();
  const writer = writable.getWriter();
  // A failure on either side has already ended the other.
  writer
    .write(start)
    .then(() => (writer.releaseLock(), response.body.pipeTo(writable)))
    .catch(() => {});
  // workerd does the compressing, when it sees the header.
  const compressed = new Response(readable, response);
  compressed.headers.set("Content-Encoding", "gzip");
  compressed.headers.append("Vary", "Accept-Encoding");
  return compressed;
}

// A download is left alone, since its length and ranges are those of the file.
const isJson = ({ headers, body }) =>
  body !== null &&
  headers.get("Content-Type") === "application/json" &&
  !headers.has("Content-Encoding") &&
  !headers.has("Content-Disposition");

const acceptsGzip = ({ headers }) =>
  /(^|,)\s*gzip\s*(;\s*q=(1|0\.0*[1-9])[\d.]*\s*)?(,|$)/i.test(headers.get("Accept-Encoding") ?? "");`;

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
