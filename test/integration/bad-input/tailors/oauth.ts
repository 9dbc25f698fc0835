import { DEVICE_GRANT, METADATA, postForm } from "../../oauth/app.ts";
import type { Tailors } from "./draft.ts";

export const OAUTH: Tailors = [
  [
    /\/link$/,
    async ({ server, app, known }) => {
      const fields = { client_id: app.clientId, scope: known("scope")[0] };
      return {
        query: { code: (await postForm(server, "/oauth/device", fields)).body.user_code },
        body: { decision: "allow" },
      };
    },
  ],
  [
    /msc4388\/rendezvous\//,
    async ({ server }) => {
      const created = "/_matrix/client/unstable/io.element.msc4388/rendezvous";
      const { id, sequence_token } = (await server.anonymous.post(created, { data: "" })).body;
      return { params: { sessionId: id }, body: { sequence_token } };
    },
  ],
  [/oauth\/register/, ({ site }) => ({ body: { ...METADATA, ...site } })],
  [
    /oauth\/authorize/,
    ({ app }) => ({
      query: Object.fromEntries(new URLSearchParams(app.url().split("?")[1])),
      body: { decision: "allow" },
    }),
  ],
  [
    /POST \/oauth\/(token|revoke|device)/,
    async ({ app, browser, known, pick, plain, site }) => {
      const { refresh_token } = await app.logIn(browser);
      const grant_type = plain
        ? "refresh_token"
        : pick(["refresh_token", "authorization_code", DEVICE_GRANT]);
      const byCode = {
        code: await app.code(browser),
        code_verifier: "a".repeat(43),
        device_code: "a",
      };
      const client = {
        client_id: app.clientId,
        redirect_uri: site.redirect_uris[0],
        scope: known("scope")[0],
      };
      return {
        isForm: true,
        body: { ...client, ...byCode, grant_type, refresh_token, token: refresh_token },
      };
    },
  ],
  [
    /oauth\/userinfo/,
    async ({ app, browser, server, known }) => {
      const login = await app.logIn(browser, { scope: `openid ${known("scope")[0]}` });
      return { caller: server.withToken(login.access_token) };
    },
  ],
  [
    /fallback\/web/,
    async ({ alice }) => {
      const { session } = (await alice.post("/delete_devices", { devices: ["none"] })).body;
      return {
        params: { type: "m.login.password" },
        query: { session },
        body: { password: alice.password },
      };
    },
  ],
];
