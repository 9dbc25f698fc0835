// An OAuth client, as far as the server can tell.
import { createHash, randomBytes } from "node:crypto";
import { expect } from "vitest";
import type { Json, Server } from "../../support/index.ts";
import { type Browser, buttonOf, type Page } from "./browser.ts";

export const DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code";

export const METADATA = {
  client_name: "Example Chat",
  client_uri: "https://example.com/",
  redirect_uris: ["https://app.example.com/callback"],
  grant_types: ["authorization_code", "refresh_token", DEVICE_GRANT],
};

type Fields = Record<string, string | undefined>;

const encode = (fields: Fields) =>
  new URLSearchParams(Object.entries(fields).filter(([, value]) => value !== undefined) as Json);

export const scopeFor = (deviceId: string) =>
  `urn:matrix:client:api:* urn:matrix:client:device:${deviceId}`;

export const postForm = (server: Server, path: string, fields: Fields) =>
  server.anonymous.post(server.url + path, undefined, {
    raw: encode(fields).toString(),
    headers: { "content-type": "application/x-www-form-urlencoded" },
  });

export const register = (server: Server, metadata: object = {}) =>
  server.anonymous.post(`${server.url}/oauth/register`, { ...METADATA, ...metadata });

export const oauthError = (error: string, status = 400) => ({ status, body: { error } });

/** What the server told the client, by a redirect or by a link. */
export function answerOf(page: Page): Record<string, string> {
  const { hash, search } = new URL(page.location || buttonOf(page));
  return Object.fromEntries(new URLSearchParams(hash.slice(1) || search));
}

export async function newApp(server: Server, metadata: object = {}) {
  const registered = await register(server, metadata);
  expect(registered.status).toBe(201);
  const { client_id, redirect_uris } = registered.body;
  const verifier = randomBytes(32).toString("base64url");
  const deviceId = randomBytes(5).toString("hex");
  const common = { client_id, redirect_uri: redirect_uris[0] };
  const token = (fields: Fields) => postForm(server, "/oauth/token", { client_id, ...fields });
  const app = {
    clientId: client_id as string,
    deviceId,
    token,
    url: (fields: Fields = {}) =>
      `/oauth/authorize?${encode({
        ...common,
        response_type: "code",
        scope: scopeFor(deviceId),
        state: "some state",
        code_challenge: createHash("sha256").update(verifier).digest("base64url"),
        code_challenge_method: "S256",
        ...fields,
      }).toString()}`,
    allow: async (browser: Browser, fields?: Fields) =>
      browser.submit(await browser.open(app.url(fields)), { decision: "allow" }),
    code: async (browser: Browser, fields?: Fields) =>
      answerOf(await app.allow(browser, fields)).code,
    exchange: (code?: string, fields?: Fields) =>
      token({
        ...common,
        grant_type: "authorization_code",
        code,
        code_verifier: verifier,
        ...fields,
      }),
    async logIn(browser: Browser, fields?: Fields): Promise<Json> {
      const reply = await app.exchange(await app.code(browser, fields));
      expect(reply.status).toBe(200);
      return reply.body;
    },
    refresh: ({ refresh_token }: Json, fields?: Fields) =>
      token({ grant_type: "refresh_token", refresh_token, ...fields }),
  };
  return app;
}

export const whoami = (server: Server, { access_token }: Json) =>
  server.withToken(access_token).get("/account/whoami");
