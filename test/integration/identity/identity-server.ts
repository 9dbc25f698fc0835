import { createHash, randomUUID } from "node:crypto";
import { generateSeed, signingKeyFromSeed, signJson } from "../../../src/protocol/signing.ts";
import { refuse } from "../../support/index.ts";
import { type Handler, Listener } from "../../support/peer/listener.ts";

export const V2 = "/_matrix/identity/v2";
export const ACCOUNT = { id_server: "id.example", id_access_token: "token" };

/** An identity server, on which the session for an address has the address's local part as its ID. */
export class IdentityServer extends Listener {
  /** User IDs by email address. */
  readonly bindings = new Map<string, string>();
  /** Tokens by email address. */
  readonly invites = new Map<string, string>();
  readonly key = signingKeyFromSeed(ACCOUNT.id_server, "ed25519:0", generateSeed());

  constructor() {
    super();
    const hashOf = (address: string) =>
      createHash("sha256").update(`${address} email pepper`).digest("base64url");
    this.#forUsers("GET", "/hash_details", () => ({
      algorithms: ["none", "sha256"],
      lookup_pepper: "pepper",
    }));
    this.#forUsers("POST", "/lookup", ({ body }) => ({
      mappings: Object.fromEntries(
        [...this.bindings]
          .map(([address, userId]) => [hashOf(address), userId])
          .filter(([hash]) => body.addresses.includes(hash)),
      ),
    }));
    this.#forUsers("POST", "/store-invite", ({ body }) => {
      const token = randomUUID();
      this.invites.set(body.address, token);
      const key_validity_url = `https://${ACCOUNT.id_server}${V2}/pubkey/isvalid`;
      const public_keys = [{ public_key: this.key.publicKey, key_validity_url }];
      return { token, public_keys, display_name: "s...@e..." };
    });
    this.#forUsers("POST", "/3pid/bind", ({ body: { sid, client_secret, mxid } }) => {
      if (client_secret !== "secret") return refuse(404, "M_NO_VALID_SESSION");
      this.bindings.set(`${sid}@example.net`, mxid);
      return { medium: "email", address: `${sid}@example.net`, mxid };
    });
    this.on("POST", `${V2}/3pid/unbind`, ({ body }) => {
      this.bindings.delete(body.threepid.address);
      return {};
    });
    this.on("GET", `${V2}/pubkey/isvalid`, ({ query }) => ({
      valid: query.get("public_key") === this.key.publicKey,
    }));
  }

  /** Its word that a user has the address which an invite was left for. */
  vouch(address: string, mxid: string, fields: object = {}) {
    return signJson({ mxid, token: this.invites.get(address), ...fields }, this.key);
  }

  #forUsers(method: string, path: string, handler: Handler): void {
    this.on(method, V2 + path, (request) =>
      request.headers.authorization === `Bearer ${ACCOUNT.id_access_token}`
        ? handler(request)
        : refuse(401, "M_UNAUTHORIZED"),
    );
  }
}
