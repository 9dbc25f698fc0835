import { expect, test } from "vitest";
import { ok, startServer, useSharedServer } from "../../support/index.ts";

const server = useSharedServer();

test("/versions lists old and new versions, with or without a token", async () => {
  const body = await ok(server.anonymous.get("/_matrix/client/versions"));

  expect(body.versions).toEqual(expect.arrayContaining(["r0.6.1", "v1.1", "v1.13", "v1.19"]));
  expect(body.versions).toHaveLength(20);
  expect(body.unstable_features).toMatchObject({ "uk.tcpip.msc4133.stable": true });
  expect(await ok(server.withToken("expired").get("/_matrix/client/versions"))).toEqual(body);
});

test(".well-known names the origin that the client reached", async () => {
  const metadata = await ok(server.anonymous.get("/_matrix/client/v1/auth_metadata"));

  expect(await ok(server.anonymous.get("/.well-known/matrix/client"))).toEqual({
    "m.homeserver": { base_url: new URL(server.url).origin },
    "org.matrix.msc2965.authentication": {
      issuer: metadata.issuer,
      account: metadata.account_management_uri,
    },
  });
});

test("/capabilities needs a token and follows the default room version", async () => {
  const configured = await startServer({ vars: { DEFAULT_ROOM_VERSION: "11" } });
  const alice = await configured.register("alice");

  const { capabilities } = await ok(alice.get("/capabilities"));

  expect(capabilities).toMatchObject({
    "m.room_versions": { default: "11", available: { 3: "stable", 11: "stable", 12: "stable" } },
    "m.profile_fields": { enabled: true },
    "m.3pid_changes": { enabled: false },
    "io.element.msc4452.preview_url": { enabled: false },
  });
  expect(await configured.anonymous.get("/capabilities")).toBeRefused(401, "M_MISSING_TOKEN");
});

test("r0 is an alias of v3", async () => {
  const alice = await server.register("alice");

  expect(await ok(alice.get("/_matrix/client/r0/pushrules/"))).toEqual(
    await ok(alice.get("/pushrules/")),
  );
});

test.each(["/_matrix/client/v3/unknown", "/_matrix/unknown", "/.well-known/matrix/unknown"])(
  "L6: %s is a 404 in JSON",
  async (target) => {
    const reply = await server.anonymous.get(target);

    expect(reply).toBeRefused(404, "M_UNRECOGNIZED");
    expect(reply.headers.get("Content-Type")).toBe("application/json");
  },
);

test.each(["/_matrix/client/versions", "/capabilities", "/_matrix/client/r0/capabilities"])(
  "the wrong method for %s is a 405",
  async (target) => {
    expect(await server.anonymous.put(target, {})).toBeRefused(405, "M_UNRECOGNIZED");
  },
);

test.each(["/.well-known/matrix/client", "/_matrix/client/versions", "/capabilities", "/unknown"])(
  "a browser may read the reply to %s",
  async (target) => {
    const { headers } = await server.anonymous.get(target);

    expect(headers.get("Access-Control-Allow-Origin")).toBe("*");
  },
);

test.each(["capabilities", "unknown"])("a preflight for /%s needs no token", async (name) => {
  const reply = await fetch(new URL(`/_matrix/client/v3/${name}`, server.url), {
    method: "OPTIONS",
  });

  expect(reply.status).toBe(204);
  expect(reply.headers.get("Access-Control-Allow-Origin")).toBe("*");
  expect(reply.headers.get("Access-Control-Allow-Methods")).toMatch(/GET.*POST.*PUT.*DELETE/);
  expect(reply.headers.get("Access-Control-Allow-Headers")).toMatch(/Content-Type.*Authorization/);
});
