import { beforeAll, expect, test } from "vitest";
import { type Client, useServer } from "../../support/index.ts";
import { listRoutes, type Route } from "../../support/routes.ts";
import { csrfOf, signIn } from "../oauth/browser.ts";

const server = useServer();

/** All that may be called with no credentials. A `*` stands for one path parameter. */
const PUBLIC = new Set([
  "GET /.well-known/matrix/client",
  "GET /.well-known/matrix/server",
  "GET /.well-known/matrix/support",
  "GET /",
  // These ask for the set-up token in a form.
  "GET /setup",
  "POST /setup",
  // It only repeats what it was sent.
  "GET /_matrix/federation/unstable/myelin/echo/*",
  "GET /_matrix/client/versions",
  "GET /_matrix/client/v3/login",
  "POST /_matrix/client/v3/login",
  "POST /_matrix/client/v3/refresh",
  "POST /_matrix/client/v3/register",
  "GET /_matrix/client/v3/register/available",
  "GET /_matrix/client/v1/register/m.login.registration_token/validity",
  "GET /_matrix/client/v3/profile/*",
  "GET /_matrix/client/v3/profile/*/*",
  "GET /_matrix/client/v3/directory/room/*",
  "GET /_matrix/client/v3/directory/list/room/*",
  "GET /_matrix/client/v3/publicRooms",
  "GET /_matrix/client/v1/room_summary/*",
  "GET /_matrix/media/v3/download/*/*",
  "GET /_matrix/media/v3/download/*/*/*",
  "GET /_matrix/media/v3/thumbnail/*/*",
  "GET /_matrix/key/v2/server",
  "GET /_matrix/key/v2/query/*",
  "POST /_matrix/key/v2/query",
  "GET /_matrix/federation/v1/version",
  "GET /_matrix/federation/v1/openid/userinfo",
  "GET /_matrix/client/v1/auth_metadata",
  "GET /_matrix/client/unstable/org.matrix.msc2965/auth_issuer",
  "GET /.well-known/jwks.json",
  "GET /.well-known/change-password",
  "GET /oauth/authorize",
  "POST /oauth/register",
  "POST /oauth/device",
  "POST /oauth/token",
  "POST /oauth/revoke",
  "GET /account/sign-in",
  "POST /account/sign-in",
  "GET /account/sign-up",
  "POST /account/sign-up",
  "POST /account/sign-out",
  "GET /account/forgot-password",
  "POST /account/forgot-password",
  ...["register", "account/3pid", "account/password"].flatMap((use) =>
    ["email", "msisdn"].map((medium) => `POST /_matrix/client/v3/${use}/${medium}/requestToken`),
  ),
  // These need a link from an email, or an identity server's signature.
  "GET /account/email/confirm",
  "POST /account/email/confirm",
  "POST /_matrix/client/v3/account/password",
  "PUT /_matrix/federation/v1/3pid/onbind",
  "POST /_matrix/federation/v1/3pid/onbind",
  "GET /_matrix/client/v3/login/sso/redirect",
  "GET /_matrix/client/v3/login/sso/redirect/*",
  "GET /_matrix/client/v3/auth/*/fallback/web",
  "POST /_matrix/client/v3/auth/*/fallback/web",
  "GET /_matrix/static/client/login/",
  "GET /_matrix/static/client/login",
  "GET /sign-on/start/*",
  "GET /sign-on/callback/*",
  "GET /sign-on/welcome",
  "POST /sign-on/welcome",
  // These have an OpenID token in their body.
  "POST /livekit/jwt/get_token",
  "POST /livekit/jwt/sfu/get",
  // A delay's ID is its own credential.
  "POST /_matrix/client/unstable/org.matrix.msc4140/delayed_events/*",
  "POST /_matrix/client/unstable/org.matrix.msc4140/delayed_events/*/cancel",
  "POST /_matrix/client/unstable/org.matrix.msc4140/delayed_events/*/restart",
  "POST /_matrix/client/unstable/org.matrix.msc4140/delayed_events/*/send",
  // These prove knowledge of the shared secret in their body.
  "GET /_synapse/admin/v1/register",
  "POST /_synapse/admin/v1/register",
]);

let routes: Route[];

beforeAll(async () => {
  routes = await listRoutes();
});

const PARAMETER = /:(\w+)[^/]*/g;
const SAMPLES: Record<string, string> = {
  userId: "@someone:example.org",
  roomId: "!room:example.org",
  eventId: "$event",
  roomAlias: "#alias:example.org",
  serverName: "example.org",
};

const nameOf = ({ method, path }: Route) => `${method} ${path.replaceAll(PARAMETER, "*")}`;

/** Calls each route by each of its paths, and returns those that were not refused with `status`. */
async function notRefused(client: Client, chosen: Route[], status: number) {
  const calls = chosen.flatMap(({ method, path, aliases }) =>
    [
      ...new Set(
        [path, ...aliases].flatMap((each) => [each, each.replace("/client/v3/", "/client/r0/")]),
      ),
    ].map(async (pattern) => {
      const target = pattern.replaceAll(PARAMETER, (_, name) =>
        encodeURIComponent(SAMPLES[name] ?? "x"),
      );
      const body = method === "GET" ? undefined : {};
      const reply = await client.request(method, server.url + target, body);
      return reply.status === status ? [] : `${method} ${pattern}: ${reply.status}`;
    }),
  );
  expect(calls.length).toBeGreaterThan(0);
  return (await Promise.all(calls)).flat();
}

const guarded = () => routes.filter((route) => !PUBLIC.has(nameOf(route)));
const isPage = ({ access }: Route) => access === "browser" || access === "console";
const guardedApi = () => guarded().filter((route) => !isPage(route));

test("no route outside the public list is declared public", () => {
  expect(guarded().map(nameOf)).toContain("GET /_matrix/client/v3/sync");
  const open = ["public", "optional", "visitor"];
  expect(guarded().filter(({ access }) => open.includes(access))).toEqual([]);
});

test("every other route refuses a request with no credentials", async () => {
  expect(await notRefused(server.anonymous, guardedApi(), 401)).toEqual([]);
});

test("every other route refuses a token that was never issued", async () => {
  expect(await notRefused(server.withToken("made-up"), guardedApi(), 401)).toEqual([]);
});

test("every other page sends a browser to sign in, even one with an access token", async () => {
  const user = await server.register("holder");
  const pages = guarded().filter(isPage);
  expect(pages.length).toBeGreaterThan(0);
  for (const { method, path } of pages) {
    const { headers } = await user.request(method, server.url + path);
    expect(headers.get("location")).toBe(`/account/sign-in?next=${encodeURIComponent(path)}`);
  }
});

const forAdmins = () =>
  guarded().filter(
    ({ access, path }) => access === "admin" || access === "console" || /\/admin(\/|$)/.test(path),
  );

test("every admin route and page refuses an ordinary user", async () => {
  const user = await server.register("ordinary");
  const api = forAdmins().filter((route) => !isPage(route));
  expect(await notRefused(user, api, 403)).toEqual([]);

  const browser = await signIn(server, user);
  const csrf = csrfOf(await browser.open("/account"));
  const pages = forAdmins().filter(isPage);
  expect(pages.map(nameOf)).toContain("POST /admin/setting");
  for (const { method, path } of pages) {
    const { status, html } = await browser.request(path, method === "POST" ? { csrf } : undefined);
    expect([status, html], path).toEqual([403, expect.stringContaining("not a server admin")]);
  }
});

test("no two routes claim the same method and path", () => {
  const names = routes.flatMap((route) =>
    [route.path, ...route.aliases].map(
      (path) => `${nameOf({ ...route, path })}?${route.onlyWithQuery ?? ""}`,
    ),
  );
  expect(names.filter((name, index) => names.indexOf(name) !== index)).toEqual([]);
});
