import { expect, test } from "vitest";
import { ok, useServer } from "../../support/index.ts";
import { registerAs } from "./requests.ts";

const server = useServer();

const start = () => ok(registerAs(server, { refresh_token: true }));
const refresh = ({ refresh_token }) => server.anonymous.post("/refresh", { refresh_token });
const whoami = ({ access_token }) => server.withToken(access_token).get("/account/whoami");

test("only a client that asks gets a token that expires", async () => {
  expect(await ok(registerAs(server, {}))).not.toHaveProperty("expires_in_ms");
  const user = await server.register("asker");
  const login = { type: "m.login.password", user: user.userId, password: user.password };
  expect(await ok(user.post("/login", { ...login, refresh_token: true }))).toMatchObject({
    refresh_token: expect.any(String),
    expires_in_ms: 3_600_000,
  });
});

test("an expired token is a soft logout, and a refresh restores the same device", async () => {
  const first = await start();
  await server.query("UPDATE access_tokens SET expires_at = 1 WHERE expires_at IS NOT NULL");
  const expired = await whoami(first);
  expect(expired).toBeRefused(401, "M_UNKNOWN_TOKEN");
  expect(expired.body.soft_logout).toBe(true);

  const restored = await whoami(await ok(refresh(first)));
  expect(restored.body).toMatchObject({ user_id: first.user_id, device_id: first.device_id });
  expect(restored.meter.calls).toBe(1);
});

test("a lost reply can be retried, until the new access token is used", async () => {
  const first = await start();
  const lost = await ok(refresh(first));
  const kept = await ok(refresh(first));
  expect(await whoami(lost)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  expect(await refresh(lost)).toBeRefused(401, "M_UNKNOWN_TOKEN");

  await ok(whoami(kept));
  expect(await refresh(first)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  expect((await whoami(kept)).meter.rowsWritten).toBe(0);
  await ok(whoami(first));
  await ok(refresh(kept));
});

test("using the new refresh token revokes the old pair", async () => {
  const first = await start();
  const third = await ok(refresh(await ok(refresh(first))));
  expect(await refresh(first)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  expect(await whoami(first)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  await ok(whoami(third));
});

test("racing refreshes leave one working successor", async () => {
  const first = await start();
  const successors = await Promise.all(Array.from({ length: 6 }, () => ok(refresh(first))));
  const replies = await Promise.all(successors.map(whoami));
  expect(replies.filter((reply) => reply.status === 200)).toHaveLength(1);
});

test("neither token does the other's work, and logout revokes both", async () => {
  const first = await start();
  expect(await refresh({ refresh_token: first.access_token })).toBeRefused(401, "M_UNKNOWN_TOKEN");
  expect(await whoami({ access_token: first.refresh_token })).toBeRefused(401, "M_UNKNOWN_TOKEN");
  await ok(server.withToken(first.access_token).post("/logout"));
  expect(await refresh(first)).toBeRefused(401, "M_UNKNOWN_TOKEN");
});
