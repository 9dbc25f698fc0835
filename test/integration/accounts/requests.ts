import { createHmac } from "node:crypto";
import { ok } from "../../support/index.ts";

export const SECRET = "shared secret";
export const TOKENS = "/_synapse/admin/v1/registration_tokens";
export const ADMIN_REGISTER = "/_synapse/admin/v1/register";

export const registerAs = (server, body) =>
  server.anonymous.post("/register", { auth: { type: "m.login.dummy" }, ...body });

/** Serves as the body of a login and as the `auth` of a request. */
export const passwordAuth = (user, overrides = {}) => ({
  type: "m.login.password",
  identifier: { type: "m.id.user", user: user.userId },
  password: user.password,
  ...overrides,
});

/** The body of a shared-secret registration, on a fresh nonce unless given one. */
export async function signedApplication(server, fields, secret = SECRET) {
  const nonce = fields.nonce ?? (await ok(server.anonymous.get(ADMIN_REGISTER))).nonce;
  const signed = [nonce, fields.username, "pw", fields.admin ? "admin" : "notadmin"].join("\0");
  const mac = createHmac("sha1", secret).update(signed).digest("hex");
  return { ...fields, nonce, password: "pw", mac };
}

export async function registerWithSecret(server, fields) {
  const body = await signedApplication(server, fields);
  return server.withToken((await ok(server.anonymous.post(ADMIN_REGISTER, body))).access_token);
}

export const countStatus = (replies, status) =>
  replies.filter((reply) => reply.status === status).length;
