// The server is named example.localhost and lives at matrix.example.localhost. Both lead to one local proxy.
import { beforeAll, beforeEach, expect, test } from "vitest";
import type { Finding } from "../../../src/features/operations/doctor/findings.ts";
import { buildKeyDocument } from "../../../src/protocol/server-keys.ts";
import { generateSeed, signingKeyFromSeed } from "../../../src/protocol/signing.ts";
import { ok, startServer, type User, useServer } from "../../support/index.ts";
import { signIn } from "../oauth/browser.ts";
import { normalise, type Rule, startEdge } from "./edge.ts";

const HOME = "https://matrix.example.localhost";
const server = useServer({
  vars: { SERVER_NAME: "example.localhost", PUBLIC_URL: HOME, ALLOW_PRIVATE_ADDRESSES: "true" },
  worker: { serviceBindings: { PUBLIC_NETWORK: { network: { allow: ["local"] } } } },
});
let edge: Awaited<ReturnType<typeof startEdge>>;
let admin: User;

beforeAll(async () => {
  edge = await startEdge(() => server.url);
  for (const host of ["example.localhost", "matrix.example.localhost"])
    await server.standIn(host, edge);
  admin = await server.register("admin");
  await server.query("UPDATE users SET admin = 1");
  return () => edge[Symbol.asyncDispose]();
});

beforeEach(() => void (edge.rule = () => undefined));

async function examine(asker = admin): Promise<Record<string, Finding>> {
  const { findings } = await ok(asker.get("/_myelin/admin/v1/doctor"));
  return Object.fromEntries(findings.map((finding: Finding) => [finding.check, finding]));
}

/** Expects these checks to fail and no other, each with words that match its pattern. */
async function expectFailures(expected: Record<string, RegExp>) {
  const failures = Object.values(await examine())
    .filter(({ status }) => status === "failed")
    .map(({ check, detail, fix }) => [check, `${detail} Fix: ${fix}`]);
  const patterns = Object.entries(expected).map(([check, words]) => [
    check,
    expect.stringMatching(words),
  ]);
  expect(Object.fromEntries(failures)).toEqual(Object.fromEntries(patterns));
}

const CORS = { "Access-Control-Allow-Origin": "*" };
const at =
  (part: string, reply: (asked: Parameters<Rule>[0]) => Promise<Response> | Response): Rule =>
  (asked) =>
    asked.url.includes(part) ? reply(asked) : undefined;

const redirect = (headers: object) =>
  at("//example.localhost/", ({ url }) => {
    const Location = HOME + new URL(url).pathname;
    return new Response(null, { status: 301, headers: { ...headers, Location } });
  });

const keysOf = (name: string, keyId: string, seed: string, validUntil: number) =>
  Response.json(buildKeyDocument(signingKeyFromSeed(name, keyId, seed), [], validUntil));

test("a sound server passes, and the Worker does not guess at the handshake", async () => {
  const statuses = Object.values(await examine()).map(({ check, status }) => `${check} ${status}`);
  expect(statuses).toEqual([
    "bindings ok",
    "migrations ok",
    "client_discovery ok",
    "server_discovery ok",
    "keys ok",
    "signed_request ok",
    "post_quantum unknown",
  ]);
});

test.each([
  ["X25519MLKEM768", "ok"],
  ["X25519", "unknown"],
])("where Cloudflare's edge reports %s, the handshake is %s", async (group, status) => {
  edge.rule = at("/cdn-cgi/trace", () => new Response(`tls=TLSv1.3\nkex=${group}\n`));
  expect((await examine()).post_quantum?.status).toBe(status);
});

test.each<[string, Rule, Record<string, RegExp>]>([
  ["delegation by redirect", redirect(CORS), {}],
  ["a redirect that browsers may not follow", redirect({}), { client_discovery: /Allow-Origin/ }],
  [
    "no delegation",
    at("//example.localhost/", () => new Response("Not found", { status: 404 })),
    {
      client_discovery: /status 404.*"base_url":"https:\/\/matrix.example.localhost"/,
      server_discovery: /status 404.*"m.server":"matrix.example.localhost:443"/,
    },
  ],
  [
    "a web page in place of a file",
    at("matrix/server", () => new Response("<html>")),
    { server_discovery: /answered with "<html>"/ },
  ],
  [
    "delegation with no port",
    at("matrix/server", () => Response.json({ "m.server": "matrix.example.localhost" })),
    { server_discovery: /8448, which Cloudflare does not serve/ },
  ],
  [
    "apps sent to a dead host",
    at("matrix/client", () =>
      Response.json({ "m.homeserver": { base_url: "https://gone.example" } }, { headers: CORS }),
    ),
    { client_discovery: /sent to https:\/\/gone.example.*no answer/ },
  ],
  [
    "a bot check",
    at(
      "/federation/",
      () => new Response("", { status: 403, headers: { "CF-Mitigated": "challenge" } }),
    ),
    { server_discovery: /Bot Fight Mode/, signed_request: /Bot Fight Mode/ },
  ],
  ["URL normalisation", normalise, { signed_request: /arrived as .*b~c-d%3Ae.*normalisation/ }],
  [
    "a proxy that drops the signature",
    ({ forward }) => forward({ authorization: "" }),
    { signed_request: /Authorization header/ },
  ],
  [
    "another server's keys",
    at("/key/", () => keysOf("example.net", "ed25519:a", generateSeed(), Date.now() + 1e7)),
    { client_discovery: /another server/, keys: /named "example.net".*Point/ },
  ],
  [
    "an older deployment of the same name",
    at("/key/", () => keysOf("example.localhost", "ed25519:a", generateSeed(), Date.now() + 1e7)),
    { client_discovery: /other keys/, keys: /other keys.*Point/ },
  ],
  [
    "altered keys",
    at("/key/", async ({ forward }) =>
      Response.json({ ...((await (await forward()).json()) as object), valid_until_ts: 2e12 }),
    ),
    { client_discovery: /signature/, keys: /signature.*rewrites/ },
  ],
  [
    "keys from a stale cache",
    at("/key/", async () => {
      const [{ key_id, seed }] = await server.query("SELECT * FROM signing_keys");
      return keysOf("example.localhost", key_id, seed, Date.now() - 1000);
    }),
    { client_discovery: /expired/, keys: /expired.*caches/ },
  ],
])("%s", async (_, rule, expected) => {
  edge.rule = rule;
  await expectFailures(expected);
});

test("what the server may not call is unknown, and not a failure", async () => {
  const guarded = await startServer({ vars: { SERVER_NAME: new URL(edge.url).host } });
  const operator = await guarded.register("admin");
  await guarded.query("UPDATE users SET admin = 1");
  expect((await examine(operator)).server_discovery).toMatchObject({
    status: "unknown",
    detail: expect.stringContaining("private addresses"),
  });
});

test.each(["SEARCH", "KV", "MEDIA"])("a broken %s binding", async (binding) => {
  await server.meter.fault({ binding, effect: "fail-before", times: "always" });
  await expectFailures({ bindings: new RegExp(`^${binding} does not work. Fix: .*wrangler.toml`) });
});

test.each([
  [
    "UPDATE d1_migrations SET name = 'x' WHERE name = '0001_server.sql'",
    "UPDATE d1_migrations SET name = '0001_server.sql' WHERE name = 'x'",
    /lacks 0001_server.sql.*Deploy again/,
  ],
  [
    "INSERT INTO d1_migrations (name) VALUES ('9999_later.sql')",
    "DELETE FROM d1_migrations WHERE name = '9999_later.sql'",
    /9999_later.sql.*Deploy the later version/,
  ],
  [
    "ALTER TABLE pushers RENAME TO lost",
    "ALTER TABLE lost RENAME TO pushers",
    /gone: pushers.*Time Travel/,
  ],
])("after %s", async (damage, repair, words) => {
  await server.query(damage);
  try {
    await expectFailures({ migrations: words });
  } finally {
    await server.query(repair);
  }
});

test("the console shows each failure with its fix, and another host's words as text", async () => {
  edge.rule = at("matrix/server", () => new Response("<script>"));
  const { html } = await (await signIn(server, admin)).open("/admin/doctor");
  expect(html).toContain("1 of 7 checks failed");
  expect(html).toContain("add that domain to the Worker");
  expect(html).toContain("&lt;script&gt;");
});

test("missing bindings are named", async () => {
  const bare = await startServer({
    vars: { LAUNCHER_TOKEN: "myl_token" },
    worker: { kvNamespaces: {}, r2Buckets: {} },
  });
  const { findings } = await ok(bare.withToken("myl_token").get("/_myelin/admin/v1/doctor/inside"));
  expect(findings[0]).toMatchObject({
    status: "failed",
    detail: "KV is missing. MEDIA is missing.",
  });
});
