import { expect, test } from "vitest";
import { checkSetting } from "../../../src/platform/settings.ts";
import { ok, useServer } from "../../support/index.ts";
import { Browser } from "../oauth/browser.ts";

const server = useServer();
const wellKnown = (name: string) => server.anonymous.get(`/.well-known/matrix/${name}`);

async function store(settings: Record<string, string>) {
  await ok(wellKnown("client"));
  await server.query("DELETE FROM settings");
  for (const entry of Object.entries(settings)) {
    await server.query("INSERT INTO settings (name, value) VALUES (?, ?)", ...entry);
  }
  await server.query("UPDATE server SET version = hex(randomblob(8))");
}

test("a server on another host than its name sends everybody to that host", async () => {
  await store({});
  expect(await ok(wellKnown("client"))).toMatchObject({ "m.homeserver": { base_url: server.url } });
  expect(await ok(wellKnown("server"))).toEqual({ "m.server": new URL(server.url).host });
  const { issuer } = await ok(server.anonymous.get("/_matrix/client/v1/auth_metadata"));
  expect(issuer).toBe(`${server.url}/`);
  const home = await new Browser(server).open("/");
  expect(home.title).toBe("Chat on localhost");
  expect(home.html).toContain(`title="${server.url}"`);
});

test("PUBLIC_URL says where to go, wherever the question came", async () => {
  await store({ PUBLIC_URL: "https://Matrix.example.org/" });
  const base_url = "https://matrix.example.org";
  expect(await ok(wellKnown("client"))).toEqual({
    "m.homeserver": { base_url },
    "org.matrix.msc2965.authentication": { issuer: `${base_url}/`, account: `${base_url}/account` },
  });
  expect(await ok(wellKnown("server"))).toEqual({ "m.server": "matrix.example.org:443" });
  expect((await new Browser(server).open("/")).html).toContain(`title="${base_url}"`);
});

test("WELL_KNOWN_CLIENT adds keys, but cannot name another issuer", async () => {
  const added = {
    "m.tile_server": { map_style_url: "https://maps.example.org/style.json" },
    "io.element.e2ee": { default: false },
  };
  const former = { "org.matrix.msc2965.authentication": { issuer: "https://auth.example.org/" } };
  const WELL_KNOWN_CLIENT = JSON.stringify({ ...added, ...former });

  await store({ WELL_KNOWN_CLIENT });
  expect(await ok(wellKnown("client"))).toMatchObject({
    ...added,
    "org.matrix.msc2965.authentication": { issuer: `${server.url}/` },
  });

  // OAuth is not offered at this address.
  const base_url = "http://matrix.example.org";
  await store({ WELL_KNOWN_CLIENT, PUBLIC_URL: base_url });
  expect(await ok(wellKnown("client"))).toEqual({ ...added, "m.homeserver": { base_url } });
});

test("support contacts are published once there are any", async () => {
  await store({});
  expect(await wellKnown("support")).toBeRefused(404, "M_NOT_FOUND");

  await store({ SUPPORT_PAGE: "https://example.org/help" });
  expect(await ok(wellKnown("support"))).toEqual({ support_page: "https://example.org/help" });

  await store({
    SUPPORT_CONTACTS: "@admin:localhost, admin@example.org",
    SECURITY_CONTACTS: "security@example.org",
  });
  expect(await ok(wellKnown("support"))).toEqual({
    contacts: [
      { role: "m.role.admin", matrix_id: "@admin:localhost" },
      { role: "m.role.admin", email_address: "admin@example.org" },
      { role: "m.role.security", email_address: "security@example.org" },
    ],
  });
});

test.each([
  ["PUBLIC_URL", "matrix.example.org"],
  ["PUBLIC_URL", "https://example.org/matrix"],
  ["SUPPORT_PAGE", "javascript:alert(1)"],
  ["SUPPORT_CONTACTS", "@admin"],
  ["WELL_KNOWN_CLIENT", "m.tile_server: {}"],
  ["WELL_KNOWN_CLIENT", "[]"],
  ["WELL_KNOWN_CLIENT", `{"a":${"[".repeat(20)}${"]".repeat(20)}}`],
  ["WELL_KNOWN_CLIENT", '{"m.homeserver":{}}'],
])("%s cannot be %s", (name, value) => {
  expect(checkSetting(name, value)).toContain("Expected");
});
