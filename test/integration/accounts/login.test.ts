import { expect, test } from "vitest";
import { notified, ok, useServer } from "../../support/index.ts";
import { passwordAuth, registerAs } from "./requests.ts";

const server = useServer();

const logIn = (body) => server.anonymous.post("/login", { type: "m.login.password", ...body });
const whoami = (token) => server.withToken(token).get("/account/whoami");

test("password login is on offer", async () => {
  expect(await ok(server.anonymous.get("/login"))).toEqual({
    flows: expect.arrayContaining([
      { type: "m.login.password" },
      { type: "m.login.token", get_login_token: true },
    ]),
  });
});

test.each([
  ["a localpart in capitals", "Alice", { identifier: { type: "m.id.user", user: "Alice" } }],
  ["a full ID", "bob", { identifier: { type: "m.id.user", user: "@bob:localhost" } }],
  ["a full ID in capitals", "eve", { identifier: { type: "m.id.user", user: "@EVE:LocalHost" } }],
  ["a top-level localpart", "carol", { user: "Carol" }],
  ["a top-level full ID", "dan", { user: "@dan:localhost", identifier: null, device_id: "" }],
])("logging in by %s binds the token and device to the stored ID", async (_, username, body) => {
  const userId = `@${username.toLowerCase()}:localhost`;
  const first = await ok(registerAs(server, { username, password: "pw" }));
  const second = await ok(logIn({ ...body, password: "pw" }));

  expect([first.user_id, second.user_id]).toEqual([userId, userId]);
  expect(await ok(whoami(second.access_token))).toEqual({
    user_id: userId,
    device_id: second.device_id,
    is_guest: false,
  });
  await ok(server.withToken(first.access_token).get(`/devices/${second.device_id}`));
});

test("a login needs no Content-Type", async () => {
  const user = await server.register("bare");
  const raw = new TextEncoder().encode(JSON.stringify(passwordAuth(user)));
  const options = { raw, headers: { "Content-Type": null } };
  expect((await ok(server.anonymous.post("/login", undefined, options))).user_id).toBe(user.userId);
});

test("a password matches however its accents are encoded", async () => {
  await ok(registerAs(server, { username: "accent", password: "caf\u00e9" }));
  expect((await logIn({ user: "accent", password: "cafe\u0301" })).status).toBe(200);
});

test("a wrong password, an unknown user and an account with no password look alike", async () => {
  const user = await server.register("known");
  await ok(registerAs(server, { username: "passwordless" }));
  const wrong = await logIn({ user: user.userId, password: "wrong" });

  expect(wrong).toBeRefused(403, "M_FORBIDDEN");
  for (const name of ["nobody", "passwordless"]) {
    const reply = await logIn({ user: name, password: "" });
    expect([reply.body, reply.meter.calls]).toEqual([wrong.body, wrong.meter.calls]);
  }
  const elsewhere = user.userId.replace("localhost", "example.com");
  expect(await logIn({ user: elsewhere, password: user.password })).toBeRefused(403, "M_FORBIDDEN");
});

test.each([
  [{ type: "m.login.magic" }, 400, "M_UNKNOWN"],
  [{ type: undefined }, 400, "M_MISSING_PARAM"],
  [{ user: "a" }, 400, "M_MISSING_PARAM"],
  [{ password: "a" }, 400, "M_MISSING_PARAM"],
  [{ user: "a", password: 1 }, 400, "M_BAD_JSON"],
  [{ identifier: "a", password: "a" }, 400, "M_BAD_JSON"],
  [{ identifier: { type: "constructor" }, password: "a" }, 400, "M_UNKNOWN"],
  [{ identifier: { type: "m.id.thirdparty" }, password: "a" }, 403, "M_FORBIDDEN"],
  [{ user: "a\0b", password: "a" }, 403, "M_FORBIDDEN"],
  [{ user: "a", password: "a", device_id: "\ud800" }, 400, "M_BAD_JSON"],
])("the login %j is refused", async (body, status, errcode) => {
  expect(await logIn(body)).toBeRefused(status, errcode);
});

test("a login that is overtaken by a password change gets no device", async () => {
  const user = await server.register("overtaken");
  const fault = await server.meter.fault({ sql: /INSERT INTO devices/, effect: "hold" });
  const login = logIn(passwordAuth(user));
  await fault.untilHit();
  await ok(user.post("/account/password", { auth: passwordAuth(user), new_password: "new" }));
  await fault.release();

  expect(await login).toBeRefused(403, "M_FORBIDDEN");
  expect((await ok(user.get("/devices"))).devices).toHaveLength(1);
});

test("logout ends one device and logout/all ends the rest, of that user alone", async () => {
  const [first, other] = [await server.register("leaver"), await server.register("stayer")];
  const [second, third] = [await first.login(), await first.login()];

  await ok(first.post("/logout"));
  expect(await whoami(first.accessToken)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  expect((await ok(second.get("/devices"))).devices).toHaveLength(2);

  await third.sync();
  const { log } = await server.meter.measure(() => ok(second.post("/logout/all")));
  expect(notified(log, "wake")).toContain(first.userId);
  expect(await whoami(second.accessToken)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  expect(await whoami(third.accessToken)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  await ok(whoami(other.accessToken));
});

test("checking a token is one round trip that writes nothing", async () => {
  const user = await server.register("quick");
  expect((await whoami(user.accessToken)).meter).toMatchObject({ calls: 1, rowsWritten: 0 });
});
