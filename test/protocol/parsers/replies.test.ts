// The parsers of what other servers answer. Their network is a function, so nothing is sent.
import * as fc from "fast-check";
import { expect, test, vi } from "vitest";
import { discover } from "../../../src/remote/discovery.ts";
import { RemoteError } from "../../../src/remote/errors.ts";
import { readSecondPart } from "../../../src/remote/media-multipart.ts";
import { textLike } from "../../support/odd-text.ts";
import { holds, jsonLike } from "./inputs.ts";

const HEAD = "--edge\r\nContent-Type: application/json\r\n\r\n{}\r\n--edge\r\nA: b:\r\n c\r\n\r\n";
const TAIL = "\r\n--edge--\r\n";

async function readInChunks(bytes: Buffer, size: number) {
  const chunks = Array.from({ length: Math.ceil(bytes.length / size) }, (_, index) =>
    bytes.subarray(index * size, (index + 1) * size),
  );
  const stream = new ReadableStream({
    pull: (queue) => (chunks.length > 0 ? queue.enqueue(chunks.shift()) : queue.close()),
  });
  const part = await readSecondPart(stream.getReader(), { boundary: "edge", destination: "a" });
  return { header: part.headers.get("a"), file: Buffer.concat(await Array.fromAsync(part.chunks)) };
}

const chunkSize = fc.integer({ min: 1, max: 40 });

test("a multipart reply gives back its file, however it is cut into chunks", () => {
  const nearMisses = fc.constantFrom("\r", "\n", "\r\n--", "\r\n--edg", "--edge", "é", "\0");
  const files = fc.string({ unit: nearMisses }).filter((file) => !file.includes("\r\n--edge"));
  return holds(fc.tuple(files, chunkSize), async ([file, size]) => {
    const read = await readInChunks(Buffer.from(HEAD + file + TAIL), size);
    expect(read).toEqual({ header: "b: c", file: Buffer.from(file) });
  });
});

test("a damaged multipart reply is read, or refused as malformed", () =>
  holds(fc.tuple(textLike([`${HEAD}file${TAIL}`]), chunkSize), ([reply, size]) =>
    readInChunks(Buffer.from(reply), size).catch((error: unknown) => {
      expect(error).toBeInstanceOf(RemoteError);
      expect(error).toHaveProperty("failure", "malformed");
    }),
  ));

let hosts = 0;

test("any well-known file and SRV answer lead to a host and a port, kept for a bounded time", () => {
  const asText = (example: object) => jsonLike(example).map((json) => JSON.stringify(json));
  const wellKnown = fc.oneof(
    textLike(["b.invalid", "b.invalid:443"]).map((name) => JSON.stringify({ "m.server": name })),
    asText({ "m.server": "b.invalid" }),
  );
  const srv = fc.oneof(
    textLike(["10 5 8443 c.invalid."]).map((data) =>
      JSON.stringify({ Answer: [{ type: 33, data }] }),
    ),
    asText({ Answer: [{ type: 33, data: "10 5 8443 c.invalid." }] }),
  );
  const header = fc.tuple(
    fc.constantFrom("Cache-Control", "Expires"),
    textLike(["public, max-age=3600", "Wed, 21 Oct 2099 07:28:00 GMT"]),
  );
  const leadsSomewhere = async ([file, answer, [name, value]]: [string, string, string[]]) => {
    const headers = { [name]: value.replaceAll(/[^ -~]/g, "") };
    const fetch = async (url: string) =>
      new Response(url.includes("well-known") ? file : answer, { headers });
    const put = vi.fn(async (_key, _value, _options) => {});
    const env = { PUBLIC_NETWORK: { fetch }, KV: { get: async () => null, put } };
    const authority = await discover({ settings: {}, env } as never, `a${++hosts}.invalid`);
    expect(authority).toMatch(/^[\w.:[\]-]+:\d+$/);
    expect(URL.canParse(`https://${authority}`)).toBe(true);
    const [[, , { expirationTtl }]] = put.mock.calls;
    expect(expirationTtl).toSatisfy((seconds) => seconds >= 60 && seconds <= 48 * 3600);
  };
  return holds(fc.tuple(wellKnown, srv, header), leadsSomewhere, 150);
});
