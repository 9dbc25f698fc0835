import { TRUST_LIMITS } from "../../../platform/limits/trust.ts";
import type { JsonObject } from "../../../protocol/json.ts";
import { buildKeyDocument, type ServerKey } from "../../../protocol/server-keys.ts";
import { signingKeyFromSeed } from "../../../protocol/signing.ts";
import { listExpiredSigningKeys } from "../../../store/server.ts";
import type { Query } from "../../../store/sql.ts";
import type { Server } from "../../server.ts";

export const currentOwnKey = ({ signingKey: { keyId, publicKey } }: Server): ServerKey => ({
  keyId,
  publicKey,
  validUntil: Infinity,
  retired: false,
});

export const readRetiredOwnKeys = ({ name }: Server): Query<ServerKey[]> =>
  listExpiredSigningKeys().map((rows) =>
    rows.map(({ keyId, seed, expiredAt }) => ({
      keyId,
      publicKey: signingKeyFromSeed(name, keyId, seed).publicKey,
      validUntil: expiredAt,
      retired: true,
    })),
  );

/** https://spec.matrix.org/v1.19/server-server-api/#publishing-keys */
export async function publishKeys(server: Server): Promise<JsonObject> {
  const retired = await server.db.run(readRetiredOwnKeys(server));
  return buildKeyDocument(server.signingKey, retired, Date.now() + TRUST_LIMITS.publishedKeyMs);
}
