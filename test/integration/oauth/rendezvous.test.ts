import { once } from "node:events";
import { get, type IncomingMessage } from "node:http";
import { describe, expect, onTestFinished, test } from "vitest";
import { type Json, ok, slow, startServer, useServer } from "../../support/index.ts";

const MSC4108 = "/_matrix/client/unstable/org.matrix.msc4108/rendezvous";
const MSC4388 = "/_matrix/client/unstable/io.element.msc4388/rendezvous";

const server = useServer({ vars: { LAUNCHER_PROXIES: "127.0.0.1,::1" } });
const sessions = () => server.object("RendezvousObject", "sessions");

const text = (raw: string, headers: Record<string, string | null> = {}) => ({
  raw,
  headers: { "Content-Type": "text/plain", ...headers },
});

async function open(data = "") {
  const reply = await server.anonymous.post(MSC4108, undefined, text(data));
  expect(reply.status).toBe(201);
  return { url: reply.body.url as string, etag: reply.headers.get("ETag")!, reply };
}

const send = (url: string, etag: string | null, data: string) =>
  server.anonymous.put(url, undefined, text(data, { "If-Match": etag }));

const poll = (url: string, etag: string | null = null) =>
  server.anonymous.get(url, {}, { headers: { "If-None-Match": etag } });

const payloadAt = async (url: string) => Buffer.from((await poll(url)).bytes).toString();

async function create(data = "", address = "192.0.2.1") {
  const headers = { "X-Forwarded-For": address };
  const made = await ok(server.anonymous.post(MSC4388, { data }, { headers }));
  return { ...made, url: `${MSC4388}/${made.id}` };
}

test("clients find what they need to offer QR sign-in", async () => {
  const { unstable_features } = await ok(server.anonymous.get("/_matrix/client/versions"));
  const metadata = await ok(server.anonymous.get("/_matrix/client/v1/auth_metadata"));

  expect(unstable_features["org.matrix.msc4108"]).toBe(true);
  expect(metadata.grant_types_supported).toContain("urn:ietf:params:oauth:grant-type:device_code");
  expect(await ok(server.anonymous.get(MSC4388))).toEqual({ create_available: true });
});

describe("MSC4108", () => {
  test("two devices take turns, and each write has a new ETag", async () => {
    const { url, etag, reply: created } = await open();
    const unchanged = await poll(url, etag);
    const sent = await send(url, etag, "Grüße");
    const received = await poll(url, etag);
    const repeated = await send(url, sent.headers.get("ETag"), "Grüße");

    expect([unchanged.status, sent.status, received.status]).toEqual([304, 202, 200]);
    expect(Buffer.from(received.bytes).toString()).toBe("Grüße");
    expect(received.headers.get("Content-Type")).toBe("text/plain");
    expect(received.headers.get("ETag")).toBe(sent.headers.get("ETag"));
    expect(new Set([created, sent, repeated].map((it) => it.headers.get("ETag"))).size).toBe(3);
    for (const { headers } of [created, unchanged, sent, received]) {
      const lifeMs =
        Date.parse(headers.get("Expires")!) - Date.parse(created.headers.get("Last-Modified")!);
      expect(lifeMs).toBe(300_000);
      expect(Object.fromEntries(headers)).toMatchObject({
        etag: expect.stringMatching(/^"[\w-]+"$/),
        "last-modified": expect.stringMatching(/ GMT$/),
        "cache-control": "no-store, no-transform",
        "access-control-allow-origin": "*",
        "access-control-expose-headers": "ETag",
      });
    }

    expect((await server.anonymous.delete(url)).status).toBe(204);
    expect(await poll(url)).toBeRefused(404, "M_NOT_FOUND");
  });

  test("matrix-js-sdk offers QR sign-in, and passes messages both ways", slow, async () => {
    const { createClient } = await import("matrix-js-sdk");
    const sdk = await import("matrix-js-sdk/lib/rendezvous/index.js");
    const { logger } = await import("matrix-js-sdk/lib/logger.js");
    (logger as Json).disableAll();
    const client = createClient({ baseUrl: server.url });
    expect(await sdk.isSignInWithQRAvailable(client)).toBe(true);

    const shower = new sdk.MSC4108RendezvousSession({ client });
    onTestFinished(() => shower.close());
    await shower.send("");
    const scanner = new sdk.MSC4108RendezvousSession({ url: shower.url! });
    await scanner.send("Hello");
    expect(await shower.receive()).toBe("Hello");
    const answer = scanner.receive();
    await shower.send("Hi");
    expect(await answer).toBe("Hi");
  });

  test("of two writes at once, one wins and the other learns the ETag", async () => {
    const { url, etag } = await open();
    const replies = await Promise.all(["0", "1"].map((data) => send(url, etag, data)));
    const winner = replies.findIndex(({ status }) => status === 202);
    const loser = replies[1 - winner]!;

    expect(loser).toBeRefused(412, "M_UNKNOWN");
    expect(loser.body["org.matrix.msc4108.errcode"]).toBe("M_CONCURRENT_WRITE");
    expect(loser.headers.get("ETag")).toBe(replies[winner]!.headers.get("ETag"));
    expect(await payloadAt(url)).toBe(String(winner));
  });

  test("an ETag that a proxy has made weak still matches", async () => {
    const { url, etag } = await open();

    expect((await poll(url, `W/${etag}`)).status).toBe(304);
    expect((await send(url, `W/${etag}`, "Hello")).status).toBe(202);
  });

  test("a browser may send the conditional headers", async () => {
    const { headers } = await fetch((await open()).url, { method: "OPTIONS" });

    expect(headers.get("Access-Control-Allow-Headers")).toMatch(
      /Content-Type.*If-Match, If-None-Match/,
    );
  });

  test("a malformed or large write changes nothing", async () => {
    const largest = "é".repeat(2048);
    const { url, etag } = await open(largest);
    const html = text("<p>", { "If-Match": etag, "Content-Type": "text/html" });

    expect(await send(url, null, "a")).toBeRefused(400, "M_MISSING_PARAM");
    expect(await send(url, "*", "a")).toBeRefused(400, "M_INVALID_PARAM");
    expect(await send(url, `${etag}, "b"`, "a")).toBeRefused(400, "M_INVALID_PARAM");
    expect(await server.anonymous.put(url, undefined, html)).toBeRefused(400, "M_INVALID_PARAM");
    expect(await send(url, etag, `${largest}a`)).toBeRefused(413, "M_TOO_LARGE");
    expect(await payloadAt(url)).toBe(largest);
  });
});

describe("MSC4388", () => {
  test("two devices take turns, and a write may be retried", async () => {
    const { url, sequence_token, expires_in_ms } = await create("Hello");
    expect(expires_in_ms).toBeGreaterThan(120_000);
    expect(expires_in_ms).toBeLessThanOrEqual(300_000);
    expect(await ok(server.anonymous.get(url))).toMatchObject({ data: "Hello", sequence_token });

    const write = (data: string) => server.anonymous.put(url, { sequence_token, data });
    const sent = await ok(write("Hi"));
    expect(sent.sequence_token).not.toBe(sequence_token);
    expect(await ok(write("Hi"))).toEqual(sent);
    expect(await write("Late")).toBeRefused(409, "IO_ELEMENT_MSC4388_CONCURRENT_WRITE");
    await sessions().evict();
    expect(await ok(server.anonymous.get(url))).toMatchObject({ data: "Hi", ...sent });

    await ok(server.anonymous.delete(url));
    expect(await server.anonymous.delete(url)).toBeRefused(404, "M_NOT_FOUND");
  });

  test("a payload may be 4,096 bytes of any text", async () => {
    const largest = "\0".repeat(4096);
    const { url, sequence_token } = await create(largest);
    const data = "é".repeat(2049);

    expect(await server.anonymous.post(MSC4388, { data })).toBeRefused(413, "M_TOO_LARGE");
    expect(await server.anonymous.put(url, { sequence_token, data })).toBeRefused(
      413,
      "M_TOO_LARGE",
    );
    expect((await ok(server.anonymous.get(url))).data).toBe(largest);
  });
});

test("a link to a session does not show its payload", async () => {
  const { id } = await create("Call this number");
  for (const form of [MSC4108, MSC4388]) {
    // `fetch` would replace the header.
    const asked = get(new URL(`${form}/${id}`, server.url), {
      headers: { "Sec-Fetch-Mode": "navigate" },
    });
    const [reply] = (await once(asked, "response")) as [IncomingMessage];
    expect(reply.resume().statusCode).toBe(403);
  }
});

test("an expired session is refused, and the alarm deletes it and then stops", async () => {
  const { url, sequence_token } = await create();
  await sessions().runAlarm();
  expect(await sessions().alarmTime()).toBeGreaterThan(Date.now());
  await sessions().query("UPDATE sessions SET expires_at = expires_at - 300000");

  expect(await server.anonymous.get(url)).toBeRefused(404, "M_NOT_FOUND");
  expect(await server.anonymous.put(url, { sequence_token, data: "" })).toBeRefused(
    404,
    "M_NOT_FOUND",
  );
  await sessions().runAlarm();
  expect(await sessions().query("SELECT id FROM sessions")).toEqual([]);
  expect(await sessions().alarmTime()).toBeNull();
});

test("at 1,000 sessions, the address that holds the most loses its oldest", async () => {
  const early = await create("", "192.0.2.7");
  await sessions().query(`DELETE FROM sessions WHERE id != '${early.id}'`);
  const [first, second] = [await create("", "2001:db8::1"), await create("", "2001:db8::2")];
  await sessions().query(
    `WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 996)
     INSERT INTO sessions SELECT n, n, '', 0, ${Date.now() + 300_000}, '' FROM numbers`,
  );
  await create("", "192.0.2.8");
  await ok(server.anonymous.get(first.url));

  const late = await create("", "192.0.2.9");

  expect(await server.anonymous.get(first.url)).toBeRefused(404, "M_NOT_FOUND");
  for (const { url } of [early, second, late]) await ok(server.anonymous.get(url));
  expect(await sessions().query("SELECT count(*) AS count FROM sessions")).toEqual([
    { count: 1000 },
  ]);
});

test("an address's writes are rate-limited, and it can still poll", slow, async () => {
  const { anonymous } = await startServer({ vars: { RATE_LIMITS: "on" } });
  const { id } = await ok(anonymous.post(MSC4388, { data: "" }));

  let accepted = 1;
  while (accepted < 500 && (await anonymous.post(MSC4108, undefined, text(""))).status === 201)
    accepted += 1;

  expect(accepted).toBeGreaterThanOrEqual(200);
  expect(accepted).toBeLessThan(500);
  await ok(anonymous.get(`${MSC4388}/${id}`));
});
