// @module-tag slow
// The numbers here are those in docs/, on purpose not the constants that the server uses.
import { once } from "node:events";
import http from "node:http";
import { beforeAll, describe, expect, test } from "vitest";
import {
  ok,
  path,
  type Peer,
  type Reply,
  startPeer,
  type User,
  useServer,
} from "../../support/index.ts";
import { newDeviceKeys } from "../e2ee/keys.ts";
import { ADMIN, registerAdmin } from "../moderation/admin.ts";

const server = useServer({
  vars: { MAX_UPLOAD_MB: "1", URL_PREVIEWS: "true", ALLOW_PRIVATE_ADDRESSES: "true" },
});

const CLIENT = "/_matrix/client/v3";
const MB = 1_000_000;
const BACKUP = { algorithm: "m.megolm_backup.v1.curve25519-aes-sha2", auth_data: {} };

let user: User;
let peer: Peer;
let room: string;
let event: string;
let version: string;

beforeAll(async () => {
  [user, peer] = [await registerAdmin(server), await startPeer()];
  room = await user.createRoom();
  event = await user.send(room, "Hello");
  ({ version } = await ok(user.post("/room_keys/version", BACKUP)));
});

/** Sends the start of a body, and never its end. A server that waited for all of it would hang. */
async function statusOfUnfinished(route: string, { declared = 0, sent = 0 }) {
  const [method, target] = route.split(" ");
  const length = declared ? { "content-length": declared } : { "transfer-encoding": "chunked" };
  // A server's body is read only if the header names a key that could have signed it.
  const authorization = route.includes("/federation/")
    ? `X-Matrix origin="${peer.name}",key="${peer.key.keyId}",sig="unchecked"`
    : `Bearer ${user.accessToken}`;
  const headers = { authorization, ...length };
  const request = http.request(server.url + target, { method, headers, agent: false });
  request.flushHeaders();
  if (sent) request.write(Buffer.alloc(sent, " "));
  const [response] = await once(request, "response", { signal: AbortSignal.timeout(20_000) });
  request.on("error", () => {}).destroy();
  return response.statusCode;
}

const BODIES: [route: string, limit: number][] = [
  [`POST ${CLIENT}/login`, MB],
  [`POST ${CLIENT}/createRoom`, MB],
  [`PUT ${CLIENT}/rooms/!a:localhost/send/a/1?org.matrix.msc4140.delay=1`, MB],
  [`PUT ${CLIENT}/rooms/!a:localhost/send/a/1`, MB],
  ["POST /_matrix/client/unstable/org.matrix.simplified_msc3575/sync", MB],
  ["POST /_matrix/client/v4/sync", MB],
  [`POST ${CLIENT}/user/@a:localhost/filter`, 65_536],
  [`PUT ${CLIENT}/room_keys/keys?version=1`, 8 * MB],
  [`PUT ${ADMIN}/v2/users/@a:localhost`, MB],
  ["POST /oauth/register", 8192],
  ["POST /oauth/token", 32_768],
  ["POST /account/sign-in", 32_768],
  ["POST /_matrix/key/v2/query", MB],
  ["PUT /_matrix/federation/v2/invite/!a:localhost/$a", MB],
  ["PUT /_matrix/federation/v1/send/1", 20 * MB],
  ["POST /_matrix/media/v3/upload", MB],
];

/** The largest goes last and alone, since it would have other large bodies told to wait. */
async function eachRoute(status: (route: string, limit: number) => Promise<number>) {
  const { together = [], alone = [] } = Object.groupBy(BODIES, ([, limit]) =>
    limit < 20 * MB ? "together" : "alone",
  );
  const ask = (routes: typeof BODIES) =>
    Promise.all(routes.map(async ([route, limit]) => [route, await status(route, limit)]));
  return Object.fromEntries([...(await ask(together)), ...(await ask(alone))]);
}

describe("a body that is too large is refused", () => {
  const refused = Object.fromEntries(BODIES.map(([route]) => [route, 413]));

  test("on its declared length alone", async () => {
    const [justOver, farOver] = await Promise.all([
      eachRoute((route, limit) => statusOfUnfinished(route, { declared: limit + 1 })),
      eachRoute((route) => statusOfUnfinished(route, { declared: 10 ** 12 })),
    ]);
    expect({ justOver, farOver }).toEqual({ justOver: refused, farOver: refused });
  });

  test("when it comes in chunks and never ends", async () => {
    // An upload is read 256 KiB at a time.
    const statuses = await eachRoute((route, limit) =>
      statusOfUnfinished(route, { sent: route.endsWith("upload") ? 4 * 2 ** 18 : limit + 1 }),
    );
    expect(statuses).toEqual(refused);
  });
});

const text = (length: number) => "a".repeat(length);
const list = <Item>(length: number, make: (index: number) => Item) =>
  Array.from({ length }, (_, index) => make(index));
const keyed = (length: number, key: (index: number) => string, value: unknown) =>
  Object.fromEntries(list(length, (index) => [key(index), value]));
const nested = (depth: number) => JSON.parse(`${'{"a":'.repeat(depth)}1${"}".repeat(depth)}`);
const someone = (index: number) => `@nobody${index}:localhost`;

const own = (rest: string) => path`/user/${user.userId}/` + rest;
const inRoom = (rest: string) => path`/rooms/${room}/` + rest;
const slide = (body: object) =>
  user.post("/_matrix/client/unstable/org.matrix.simplified_msc3575/sync", body);
const RULE = { timeline_limit: 0, required_state: [] };
const session = (session_data: object) => ({
  first_message_index: 0,
  forwarded_count: 0,
  is_verified: true,
  session_data,
});
const backUp = (sessions: object) =>
  user.put(path`/room_keys/keys/${room}`, { sessions }, { query: { version } });
const register = (fields: object) =>
  server.anonymous.post("/register", { ...fields, auth: { type: "m.login.dummy" } });
const gateway = () => `${peer.url}/_matrix/push/v1/notify`;
const setPusher = (fields: object) =>
  user.post("/pushers/set", {
    kind: "http",
    app_id: "a",
    pushkey: "a",
    lang: "en",
    data: { url: gateway() },
    app_display_name: "App",
    device_display_name: "Phone",
    ...fields,
  });
const profile = (field: string, value: string) =>
  user.put(path`/profile/${user.userId}/${field}`, { [field]: value });

/** With `allowed`, a request of that size must succeed, which shows that only its size is at fault. */
const LIMITS: [
  what: string,
  limit: number,
  ask: (size: number) => Promise<Reply>,
  allowed?: number,
][] = [
  ["the depth of JSON", 100, (n) => user.put(own("account_data/a"), nested(n))],
  ["a segment of a path", 512, (n) => user.put(own(`account_data/${text(n)}`), {})],
  ["an event", 65_536, (n) => user.put(inRoom(`send/a/${n}`), { a: text(n) }), 60_000],
  ["an event's type", 255, (n) => user.put(inRoom(`send/${text(n)}/1`), {})],
  ["a state key", 255, (n) => user.put(inRoom(`state/a/${text(n)}`), {})],
  [
    "invites in a new room",
    200,
    (n) => user.post("/createRoom", { invite: list(n, (i) => peer.userId(`u${i}`)) }),
    1,
  ],
  [
    "initial state",
    200,
    (n) =>
      user.post("/createRoom", { initial_state: list(n, (i) => ({ type: `a${i}`, content: {} })) }),
    1,
  ],
  [
    "a filter's patterns",
    100,
    (n) => user.post(own("filter"), { presence: { types: list(n, String) } }),
  ],
  [
    "a filter's IDs",
    1000,
    (n) => user.post(own("filter"), { presence: { senders: list(n, someone) } }),
  ],
  ["a password", 512, (n) => register({ password: text(n) })],
  ["a display name", 256, (n) => profile("displayname", text(n))],
  ["a profile", 65_535, (n) => profile("org.example.a", text(n)), 60_000],
  [
    "push rules' keywords",
    5000,
    (n) => user.put("/pushrules/global/content/a", { pattern: text(n), actions: [] }),
    100,
  ],
  [
    "a file's name",
    1024,
    (n) => user.post("/_matrix/media/v3/upload", {}, { query: { filename: text(n) } }),
  ],
  ["sessions in one backup upload", 10_000, (n) => backUp(keyed(n, String, session({}))), 1],
  ["a backed-up session", 8192, (n) => backUp({ a: session({ a: text(n) }) }), 8000],
  [
    "one-time keys",
    1000,
    (n) => user.post("/keys/upload", { one_time_keys: keyed(n, (i) => `a:${i}`, "k") }),
    1,
  ],
  [
    "fallback keys",
    16,
    (n) => user.post("/keys/upload", { fallback_keys: keyed(n, (i) => `a${i}:1`, "k") }),
  ],
  [
    "a one-time key",
    4096,
    (n) => user.post("/keys/upload", { one_time_keys: { "b:1": text(n) } }),
    4000,
  ],
  [
    "a to-device message",
    250_000,
    (n) =>
      user.put(`/sendToDevice/a/${n}`, { messages: { [user.userId]: { "*": { a: text(n) } } } }),
    249_000,
  ],
  ["sliding-sync lists", 100, (n) => slide({ lists: keyed(n, String, RULE) })],
  [
    "sliding-sync subscriptions",
    1000,
    (n) => slide({ room_subscriptions: keyed(n, (i) => `!${i}:localhost`, RULE) }),
  ],
  [
    "required state",
    100,
    (n) => slide({ lists: { a: { ...RULE, required_state: list(n, (i) => [`a${i}`, ""]) } } }),
  ],
  [
    "a search",
    1000,
    (n) => user.post("/search", { search_categories: { room_events: { search_term: text(n) } } }),
  ],
  ["a report's reason", 4000, (n) => user.post(inRoom(path`report/${event}`), { reason: text(n) })],
  [
    "a URL to preview",
    4096,
    (n) =>
      user.get("/_matrix/client/v1/media/preview_url", { url: `${peer.url}/page?`.padEnd(n, "a") }),
  ],
  ["a device's ID", 128, (n) => register({ device_id: text(n) })],
  [
    "a device's name",
    1000,
    (n) => user.put(path`/devices/${user.deviceId}`, { display_name: text(n) }),
  ],
  ["a profile's key", 255, (n) => profile(text(n), "a")],
  ["an avatar's URL", 1000, (n) => profile("avatar_url", "mxc://localhost/".padEnd(n, "a")), 200],
  ["a tag's name", 255, (n) => user.put(own(path`rooms/${room}/tags/${text(n)}`), {})],
  [
    "a status message",
    1000,
    (n) =>
      user.put(path`/presence/${user.userId}/status`, { presence: "online", status_msg: text(n) }),
  ],
  ["a push key", 512, (n) => setPusher({ pushkey: text(n) })],
  ["a pusher's app ID", 64, (n) => setPusher({ app_id: text(n) })],
  ["a pusher", 16_384, (n) => setPusher({ data: { url: gateway(), a: text(n) } }), 16_000],
  [
    "a backup's description",
    65_536,
    (n) => user.put(path`/room_keys/version/${version}`, { ...BACKUP, auth_data: { a: text(n) } }),
    65_000,
  ],
  [
    "recipients of to-device messages",
    5000,
    (n) => user.put(`/sendToDevice/b/${n}`, { messages: keyed(n, someone, { "*": {} }) }),
    1,
  ],
  [
    "users in a claim",
    5000,
    (n) => user.post("/keys/claim", { one_time_keys: keyed(n, someone, { A: "a" }) }),
    1,
  ],
  [
    "a sliding-sync list's ranges",
    100,
    (n) => slide({ lists: { a: { ...RULE, ranges: list(n, (i) => [i, i]) } } }),
  ],
  [
    "a sliding-sync filter",
    100,
    (n) => slide({ lists: { a: { ...RULE, filters: { room_types: list(n, String) } } } }),
  ],
  [
    "a device's keys",
    32_768,
    (n) => user.post("/keys/upload", { device_keys: { ...newDeviceKeys(user).json, a: text(n) } }),
    30_000,
  ],
  [
    "signed keys in one upload",
    1000,
    (n) => user.post("/keys/signatures/upload", { [user.userId]: keyed(n, String, {}) }),
  ],
  ["a sliding-sync connection's ID", 64, (n) => slide({ conn_id: text(n) })],
  [
    "a delay",
    7 * 86_400_000,
    (n) => user.put(inRoom(`delayed_event/a/${n}`), { delay_ms: n, content: {} }),
  ],
  [
    "a registration token",
    64,
    (n) => user.post(`${ADMIN}/v1/registration_tokens/new`, { token: text(n) }),
  ],
  [
    "servers in a key query",
    500,
    (n) =>
      server.anonymous.post("/_matrix/key/v2/query", {
        server_keys: keyed(n, (i) => `s${i}.invalid`, {}),
      }),
    0,
  ],
  [
    "PDUs in a transaction",
    50,
    (n) =>
      peer.send(
        server,
        list(n, () => ({})),
      ),
  ],
  [
    "EDUs in a transaction",
    100,
    (n) =>
      peer.send(
        server,
        [],
        list(n, () => ({ edu_type: "a", content: {} })),
      ),
  ],
];

test.for(LIMITS)(
  "past the limit on %s, nothing is written",
  async ([, limit, ask, allowed = limit]) => {
    peer.on("GET", "/page", () => new Response("", { headers: { "content-type": "text/html" } }));
    await ok(ask(allowed));
    const { status, body, meter } = await ask(limit + 1);
    expect([400, 413], body.error).toContain(status);
    expect(meter.rowsWritten).toBe(0);
  },
);
