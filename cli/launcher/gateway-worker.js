// The handler in front of a server that the launcher runs. It does what Cloudflare's edge would: it
// tells the server the client's address, lets an upload finish before it is refused, and compresses
// JSON. workerd loads this file as it is, so it is JavaScript and imports nothing.

/** A smaller reply fits one packet as it is. */
const COMPRESS_FROM_BYTES = 1400;
/** workerd discards a smaller unread body by itself. */
const RELAY_FROM_BYTES = 65_536;
/** How long a refusal waits for the rest of its request. */
const DISCARD_FOR_MS = 2000;

/**
 * @param {Required<Pick<ExportedHandler, "fetch">>} server
 * @returns {ExportedHandler}
 */
export const gatewayTo = (server) => ({
  async fetch(incoming, env, context) {
    const { body, headers } = incoming;
    // A body of unknown length is not relayed, since it would look whole to the server if it broke off.
    const length = Number(headers.get("Content-Length"));
    const upload = body && length > RELAY_FROM_BYTES ? relay(body, length, context) : undefined;
    const changes = { headers: new Headers(headers), ...(upload && { body: upload.body }) };
    changes.headers.set("CF-Connecting-IP", withoutPort(String(incoming.cf?.clientIp)));
    const response = await server.fetch(new Request(incoming, changes), env, context);
    if (upload && response.status >= 400) await upload.discardRest();
    return acceptsGzip(headers) && isJson(response) && response.body
      ? compress(response, response.body)
      : response;
  },
});

/**
 * workerd gives the peer as "192.0.2.1:port", "[2001:db8::1]:port" or "[::ffff:192.0.2.1]:port".
 * @param {string} peer
 */
const withoutPort = (peer) => peer.replace(/^\[(::ffff:(?=\d+\.))?|\]?:\d+$/g, "");

/**
 * Passes a request's body on, and can read the rest of it if the server stops reading. workerd drops
 * a connection whose body was left unread, and a client that is still sending would then get a reset
 * in place of the refusal.
 * @param {ReadableStream} body
 * @param {number} length
 * @param {ExecutionContext} context
 * @returns {{ body: ReadableStream, discardRest: () => Promise<void> }}
 */
function relay(body, length, context) {
  const { readable, writable } = new FixedLengthStream(length);
  const writer = writable.getWriter();
  const reader = body.getReader({ mode: "byob" });
  let isWanted = true;
  /** @type {((value?: unknown) => void) | undefined} */
  let stopWaiting;
  const discard = () => {
    isWanted = false;
    stopWaiting?.();
  };
  async function pump() {
    for (;;) {
      const { done, value } = await reader.read(new Uint8Array(RELAY_FROM_BYTES));
      if (done) break;
      if (!isWanted) continue;
      await new Promise((resolve) => {
        stopWaiting = resolve;
        writer.write(value).then(resolve, discard);
      });
    }
    if (isWanted) writer.close().catch(() => {});
  }
  const pumped = pump().catch((error) => void writer.abort(error).catch(() => {}));
  // If the client goes away, the server must still be told that the body broke off.
  context.waitUntil(pumped);
  return {
    body: readable,
    discardRest() {
      discard();
      return Promise.race([pumped, scheduler.wait(DISCARD_FOR_MS)]);
    },
  };
}

/**
 * A Response does not give its length, so this reads far enough to tell whether one is small.
 * @param {Response} response
 * @param {ReadableStream} body
 * @returns {Promise<Response>}
 */
async function compress(response, body) {
  const reader = body.getReader();
  let start = Buffer.alloc(0);
  while (start.length < COMPRESS_FROM_BYTES) {
    const { done, value } = await reader.read();
    if (done) return new Response(start, response);
    start = Buffer.concat([start, value]);
  }

  reader.releaseLock();
  const { readable, writable } = new IdentityTransformStream();
  const writer = writable.getWriter();
  writer
    .write(start)
    .then(() => {
      writer.releaseLock();
      return body.pipeTo(writable);
    })
    // A failure on either side of the pipe has already ended the other.
    .catch(() => {});
  // workerd does the compressing, when it sees the header.
  const compressed = new Response(readable, response);
  compressed.headers.set("Content-Encoding", "gzip");
  compressed.headers.append("Vary", "Accept-Encoding");
  return compressed;
}

/**
 * A download does not count, even of a JSON file, since its length and ranges are those of the file.
 * @param {Response} response
 */
const isJson = ({ headers }) =>
  headers.get("Content-Type") === "application/json" &&
  !headers.has("Content-Encoding") &&
  !headers.has("Content-Disposition");

/** @param {Headers} headers */
const acceptsGzip = (headers) =>
  /(^|,)\s*gzip\s*(;\s*q=(1|0\.0*[1-9])[\d.]*\s*)?(,|$)/i.test(
    headers.get("Accept-Encoding") ?? "",
  );
