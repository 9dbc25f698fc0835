// An OpenID Connect provider that says what it is told to. test/interop has a real one.
import { createHash, randomUUID } from "node:crypto";
import { exportJWK, generateKeyPair, type JWTPayload, SignJWT } from "jose";
import { startService } from "../../support/mock-service.ts";

export interface Script {
  claims: JWTPayload;
  userinfo?: object;
  sign?: (claims: JWTPayload) => Promise<string> | string;
}

export async function startProvider() {
  const { privateKey, publicKey } = await generateKeyPair("ES256");
  const sign = (claims: JWTPayload) =>
    new SignJWT(claims).setProtectedHeader({ alg: "ES256" }).sign(privateKey);
  const codes = new Map<string, Script & { asked: URLSearchParams }>();
  const metadata: Record<string, unknown> = {};

  const service = await startService(async ({ path, headers, body }): Promise<object | number> => {
    const [, tenant, endpoint] = path.split("/");
    const issuer = `${service.url}/${tenant}/`;
    if (endpoint === "keys") return { keys: [await exportJWK(publicKey)] };
    if (endpoint === ".well-known") {
      return {
        issuer,
        authorization_endpoint: `${issuer}authorize?kept=1`,
        token_endpoint: `${issuer}token`,
        userinfo_endpoint: `${issuer}userinfo`,
        jwks_uri: `${issuer}keys`,
        ...metadata,
      };
    }
    const form = new URLSearchParams(body);
    const code = form.get("code") ?? headers.authorization?.replace("Bearer ", "") ?? "";
    const script = codes.get(code);
    if (!script) return 400;
    if (endpoint === "userinfo") return { sub: script.claims.sub, ...script.userinfo };

    const { asked } = script;
    const challenge = createHash("sha256").update(form.get("code_verifier") ?? "");
    if (challenge.digest("base64url") !== asked.get("code_challenge")) return 400;
    const iat = Math.floor(Date.now() / 1000);
    const usual = { iss: issuer, aud: asked.get("client_id")!, nonce: asked.get("nonce") };
    const claims = { ...usual, iat, exp: iat + 60, ...script.claims };
    return { access_token: code, id_token: await (script.sign ?? sign)(claims) };
  });

  return {
    ...service,
    /** Laid over the discovery document. */
    metadata,
    sign,
    /** Takes the URL that a browser was sent to, and returns the one that it is sent back to. */
    approve(location: string, script: Script): string {
      const asked = new URL(location).searchParams;
      const code = randomUUID();
      codes.set(code, { ...script, asked });
      return `${asked.get("redirect_uri")}?code=${code}&state=${asked.get("state")}`;
    },
  };
}
