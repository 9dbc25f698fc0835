import { beforeAll, describe, expect, test } from "vitest";
import { type Client, type Reply, slow, type User, useServer } from "../../support/index.ts";
import { listRoutes, type Route } from "../../support/routes.ts";
import { launchedWith, MockBridge } from "../appservices/bridge.ts";
import { csrfOf, signIn } from "../oauth/browser.ts";
import { askAsServer, askAsUser, type Cast, gatherCast, SECRET } from "./cast.ts";
import {
  ANY_SERVER,
  FOR_ADMINS,
  IN_A_ROOM,
  OWN_ACCOUNT,
  OWN_PAGE,
  PUBLIC,
  type Row,
  SERVERS,
} from "./permissions.ts";

const bridge = await MockBridge.start("irc");
const server = useServer({
  vars: {
    ...launchedWith(bridge.file({ protocols: ["irc"] })),
    GUEST_ACCESS: "true",
    LIVEKIT_URL: "ws://localhost",
    LIVEKIT_KEY: "key",
    LIVEKIT_SECRET: "secret",
    ALLOW_PRIVATE_ADDRESSES: "true",
  },
});

let routes: Route[];
let cast: Cast;

beforeAll(async () => {
  [routes, cast] = await Promise.all([listRoutes(), gatherCast(server, bridge)]);
});

const PARAMETER = /:(\w+)[^/]*/g;
const SAMPLES: Record<string, string> = {
  userId: "@someone:localhost",
  roomId: "!room:localhost",
  eventId: "$event",
  roomAlias: "#alias:localhost",
  serverName: "localhost",
};

const nameOf = ({ method, path }: Route) => `${method} ${path.replaceAll(PARAMETER, "*")}`;

const targetOf = (pattern: string, samples = {}) =>
  server.url +
  pattern.replaceAll(PARAMETER, (_, name) =>
    encodeURIComponent(samples[name] ?? SAMPLES[name] ?? "x"),
  );

/** Calls each route by each of its paths, and returns those that were not refused with `status`. */
async function notRefused(client: Client, chosen: Route[], status: number) {
  const calls = chosen.flatMap(({ method, path, aliases }) =>
    [
      ...new Set(
        [path, ...aliases].flatMap((each) => [each, each.replace("/client/v3/", "/client/r0/")]),
      ),
    ].map(async (pattern) => {
      const body = method === "GET" ? undefined : {};
      const reply = await client.request(method, targetOf(pattern), body);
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
  const user = cast.users.member;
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

test("every admin route and page refuses all but admins", async () => {
  const { member: user, guest, bridge: bot } = cast.users;
  const api = forAdmins().filter((route) => !isPage(route));
  for (const caller of [user, guest, bot]) expect(await notRefused(caller, api, 403)).toEqual([]);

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

describe("who may call what", () => {
  const namesIn = (...tables: Row[][]) => tables.flat().map(({ name }) => name);
  const routesNamed = (names: string[]) => routes.filter((route) => names.includes(nameOf(route)));
  const forServers = [...namesIn(SERVERS), ...ANY_SERVER];
  const forUsers = namesIn(IN_A_ROOM, OWN_ACCOUNT);

  test("every route has a row, and every row a route", () => {
    const [names, rows] = [routes.map(nameOf), [...PUBLIC, ...forUsers, ...forServers]];
    const hasRow = (name: string) =>
      rows.includes(name) || OWN_PAGE.test(name) || FOR_ADMINS.test(name);
    const [unlisted, unknown] = [
      names.filter((name) => !hasRow(name)),
      rows.filter((name) => !names.includes(name)),
    ];
    expect(unlisted, "Add a row for each route to permissions.ts").toEqual([]);
    expect(unknown, "Remove each row from permissions.ts, or add its route to ROUTES").toEqual([]);
  });

  test(
    "a token opens nothing that is for servers, and a signature nothing that is for users",
    slow,
    async () => {
      expect(await notRefused(cast.users.admin, routesNamed(forServers), 401)).toEqual([]);
      const api = guardedApi().filter((route) => !forServers.includes(nameOf(route)));
      const peer = cast.peers.joined.to(server);
      for (const { method, path } of api) {
        expect(await peer.request(method, targetOf(path)), path).toHaveProperty("status", 401);
      }
    },
  );

  test("a locked user's browser opens no page of their account", async () => {
    for (const { method, path } of guarded().filter((route) => OWN_PAGE.test(nameOf(route)))) {
      const { location } = await cast.lockedBrowser.request(
        path,
        method === "POST" ? {} : undefined,
      );
      expect(location, path).toMatch(/^\/account\/sign-in/);
    }
  });

  const describeReply = ({ status, body }: Reply) => `${status} ${body.errcode}`;

  /** A refusal must be for the right reason: a 400 would mean that the request was unsound. */
  function cellFor(who: string, reply: Reply): string {
    const refusal =
      { locked: /^401 M_USER_LOCKED$/, suspended: /^403 M_USER_SUSPENDED$/ }[who] ?? /^40[34] M_/;
    if (reply.status === 200) return "Y";
    return refusal.test(describeReply(reply)) ? "." : describeReply(reply);
  }

  const latestEvent = async ({ room = "private" }: Row) =>
    (await cast.users.moderator.messages(cast.rooms[room].id, { limit: 1 })).chunk[0].event_id;

  /** Those to be refused go first, and must leave the room as it was. */
  async function tryRow(row: Row, ask: (who: string) => Promise<Reply>) {
    const cells = { ...row.cells };
    const tryAll = (expected: string) =>
      Promise.all(
        Object.keys(cells)
          .filter((who) => row.cells[who] === expected)
          .map(async (who) => void (cells[who] = cellFor(who, await ask(who)))),
      );
    const isRead = row.name.startsWith("GET");
    const before = isRead || (await latestEvent(row));
    await tryAll(".");
    const after = isRead || (await latestEvent(row));
    await tryAll("Y");
    const label = `${row.name} in the ${row.room ?? "private"} room`;
    expect.soft(cells, label).toEqual(row.cells);
    expect.soft(after, label).toBe(before);
  }

  test("those outside a room learn nothing that was said without them", slow, async () => {
    const search = { search_categories: { room_events: { search_term: SECRET } } };
    const filter = { room: { include_leave: true } };
    const hears = async (user: User) => {
      const reads = IN_A_ROOM.filter(({ name }) => name.startsWith("GET"));
      const replies = await Promise.all([
        ...reads.map((row) => askAsUser(cast, row, user)),
        user.get("/sync", { filter }),
        user.get("/initialSync", { archived: true }),
        user.get("/notifications"),
      ]);
      const found = (await user.post("/search", search)).body.search_categories.room_events.results;
      return JSON.stringify([replies.map(({ body }) => body), found]).includes(SECRET);
    };
    const { member, left, banned, stranger, admin } = cast.users;
    const heard = await Promise.all([member, left, banned, stranger, admin].map(hears));
    expect(heard).toEqual([true, false, false, false, false]);
  });

  test("other servers", slow, async () => {
    for (const row of SERVERS) await tryRow(row, (who) => askAsServer(cast, row, cast.peers[who]));
  });

  test("users, in a room", slow, async () => {
    for (const row of IN_A_ROOM) await tryRow(row, (who) => askAsUser(cast, row, cast.users[who]));
  });

  const ownRoutes = () => routesNamed(namesIn(OWN_ACCOUNT));

  test("nobody else reaches what is kept under a user's ID", async () => {
    const { stranger, admin, bridge: bot } = cast.users;
    const personal = ownRoutes().filter(
      ({ method, path }) =>
        path.includes("/v3/user/:") || (method !== "GET" && /profile|presence/.test(path)),
    );
    expect(personal.length).toBeGreaterThan(10);
    const samples = { userId: cast.users.member.userId, keyName: "displayname" };
    for (const { method, path } of personal) {
      const fields = path.includes("presence") ? { presence: "online" } : { displayname: "Other" };
      const body = method === "GET" ? undefined : fields;
      for (const caller of [stranger, admin, bot]) {
        const reply = await caller.request(method, targetOf(path, samples), body);
        expect.soft(reply, `${method} ${path}`).toBeRefused(403, "M_FORBIDDEN");
      }
    }
  });

  // A body that is not JSON is refused only after the access check, and changes nothing.
  test("users, on their own account", slow, async () => {
    for (const { name, cells: expected } of OWN_ACCOUNT) {
      const [{ method, path }] = routesNamed([name]);
      const callers = name.endsWith("/logout") ? cast.otherDevices : cast.users;
      const tryAs = async ([who, cell]: string[]) => {
        if (cell === "?") return [who, cell];
        const target = targetOf(path, { userId: callers[who].userId, keyName: "displayname" });
        const raw = method === "GET" ? undefined : name.endsWith("/ping") ? "{}" : "{";
        const reply = await callers[who].request(method, target, undefined, { raw });
        return [who, [401, 403].includes(reply.status) ? cellFor(who, reply) : "Y"];
      };
      const cells = Object.fromEntries(await Promise.all(Object.entries(expected).map(tryAs)));
      expect.soft(cells, name).toEqual(expected);
    }
  });
});
