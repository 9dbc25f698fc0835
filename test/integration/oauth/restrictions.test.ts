// @module-tag slow
import { beforeAll, expect, test } from "vitest";
import { ok, type Reply, type User, useServer } from "../../support/index.ts";
import { oauthError, postForm } from "./app.ts";
import { Browser, isSignedIn, type Page, signIn } from "./browser.ts";

const server = useServer();

let alice: User;

beforeAll(async () => {
  alice = await server.register("alice");
  await server.restart({ vars: { RATE_LIMITS: "on", REGISTRATION: "token" } });
});

async function signUp(username: string, token: string) {
  const browser = new Browser(server);
  const password = "a long password";
  const fields = { username, token, password, confirmation: password };
  return browser.submit(await browser.open("/account/sign-in"), fields, "/account/sign-up");
}

/** How many wrong guesses are answered before the server says to wait. */
async function guessesAllowed(guess: () => Promise<Pick<Page, "status">>) {
  let count = 0;
  while (count < 20 && (await guess()).status !== 429) count++;
  return count;
}

test("sign-up spends a registration token, and shares the API's allowance of guesses", async () => {
  await server.query("INSERT INTO registration_tokens (token, uses_allowed) VALUES ('once', 1)");
  expect((await new Browser(server).open("/account/sign-up?token=once")).html).toContain('"once"');
  expect((await signUp("bad name", "once")).status).toBe(400);
  expect((await signUp("bob", "")).status).toBe(403);
  expect((await signUp("bob", "once")).title).toBe("Your account is ready");
  expect((await signUp("carol", "once")).status).toBe(403);
  // Only the empty token was a guess, since a spent one is not.
  const validity = "/_matrix/client/v1/register/m.login.registration_token/validity?token=x";
  expect(await guessesAllowed(() => server.anonymous.get(validity))).toBe(9);
  expect((await signUp("carol", "guess")).status).toBe(429);
});

test("guessed passwords lock the form and the API alike, but not a signed-in user", async () => {
  const own = await signIn(server, alice);
  const browser = new Browser(server);
  const form = await browser.open("/account/sign-in");
  const { userId: username, password } = alice;
  expect(await guessesAllowed(() => browser.submit(form, { username, password: "x" }))).toBe(10);
  expect((await browser.submit(form, { username, password })).html).toContain("Too many attempts");
  expect(await isSignedIn(browser)).toBe(false);
  const login = { type: "m.login.password", user: username, password };
  expect((await server.anonymous.post("/login", login)).status).toBe(429);

  const again = await own.submit(await own.open("/account/sign-in"), { username, password });
  expect(again.title).toBe("Your profile");
  expect(await guessesAllowed(() => own.open("/link?code=BCDF-GHJK"))).toBe(10);
});

test("too many requests for tokens get a 503, and never a 429", async () => {
  const fields = { grant_type: "refresh_token", client_id: "x", refresh_token: "x" };
  const refresh = () => postForm(server, "/oauth/token", fields);
  let reply: Reply | undefined;
  while (!reply) {
    const replies = await Promise.all(Array.from({ length: 40 }, refresh));
    reply = replies.find(({ status }) => status !== 400);
  }
  expect(reply).toMatchObject(oauthError("temporarily_unavailable", 503));
  expect(reply.headers.get("retry-after")).toBe("1");
});

test("a closed server offers no sign-up, and takes none", async () => {
  await server.restart({ vars: { REGISTRATION: "closed" } });
  const metadata = await ok(server.anonymous.get("/_matrix/client/v1/auth_metadata"));
  expect(metadata.prompt_values_supported).not.toContain("create");
  expect((await new Browser(server).open("/account/sign-in")).html).not.toContain("sign-up");
  expect((await signUp("dave", "")).title).toBe("Registration is closed");
  expect(await server.query("SELECT 1 FROM users WHERE user_id LIKE '@dave%'")).toEqual([]);
});
