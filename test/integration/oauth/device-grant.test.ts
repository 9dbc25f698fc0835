import { beforeAll, expect, test } from "vitest";
import { ok, type User, useServer } from "../../support/index.ts";
import { DEVICE_GRANT, newApp, oauthError, postForm, scopeFor, whoami } from "./app.ts";
import { type Browser, signIn } from "./browser.ts";

const server = useServer();

let alice: User;
let browser: Browser;

beforeAll(async () => {
  alice = await server.register("alice");
  browser = await signIn(server, alice);
});

async function start() {
  const app = await newApp(server, { grant_types: [DEVICE_GRANT], redirect_uris: undefined });
  const request = { client_id: app.clientId, scope: scopeFor(app.deviceId) };
  const codes = await ok(postForm(server, "/oauth/device", request));
  const poll = (fields = {}) =>
    app.token({ grant_type: DEVICE_GRANT, device_code: codes.device_code, ...fields });
  return { app, codes, poll };
}

test("a device polls until the user types its code and agrees, and gets tokens once", async () => {
  const { app, codes, poll } = await start();
  expect(await poll()).toMatchObject(oauthError("authorization_pending"));
  expect(await poll()).toMatchObject(oauthError("slow_down"));

  const typed = codes.user_code.toLowerCase().replace("-", "+");
  const consent = await browser.open(`${codes.verification_uri}?code=${typed}`);
  expect(consent.html).toContain(codes.user_code);
  expect((await browser.submit(consent, { decision: "allow" })).title).toBe("Device linked");

  expect(await poll({ client_id: "other" })).toMatchObject(oauthError("invalid_grant"));
  const replies = await Promise.all([poll(), poll(), poll()]);
  const [tokens, ...extra] = replies.filter(({ status }) => status === 200).map(({ body }) => body);
  expect(extra).toEqual([]);
  expect(await ok(whoami(server, await ok(app.refresh(tokens))))).toMatchObject({
    user_id: alice.userId,
    device_id: app.deviceId,
  });
});

test("a refusal reaches the device, and is final", async () => {
  const { codes, poll } = await start();
  const consent = await browser.open(codes.verification_uri_complete);
  await browser.submit(consent, { decision: "deny" });
  expect((await browser.submit(consent, { decision: "allow" })).status).toBe(404);
  expect(await poll()).toMatchObject(oauthError("access_denied"));
});

test("an expired code works for neither side", async () => {
  const { codes, poll } = await start();
  await server.query("UPDATE oauth_device_codes SET expires_at = 1");
  expect((await browser.open(codes.verification_uri_complete)).status).toBe(404);
  expect(await poll()).toMatchObject(oauthError("expired_token"));
});

test("a client needs the grant and a proper scope", async () => {
  const web = await newApp(server, { grant_types: ["authorization_code"] });
  const ask = (client_id: string, scope?: string) =>
    postForm(server, "/oauth/device", { client_id, scope });
  expect(await ask(web.clientId, scopeFor("A"))).toMatchObject(oauthError("unauthorized_client"));
  expect(await ask((await newApp(server)).clientId)).toMatchObject(oauthError("invalid_scope"));
});

test("old codes make way for new ones", async () => {
  const { poll } = await start();
  await server.query(
    `INSERT INTO oauth_device_codes (request_key, code_hash, client_id, scope, expires_at)
     VALUES (20000, '', '', '', 0)`,
  );
  await start();
  expect(await poll()).toMatchObject(oauthError("invalid_grant"));
});
