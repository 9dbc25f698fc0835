import type { JsonObject } from "../../protocol/json.ts";
import { buildKeyDocument, type ServerKey } from "../../protocol/server-keys.ts";
import { type Query, together } from "../../store/database/sql.ts";
import { findFirstKeyTime, findServerKeys } from "../../store/federation/server-keys.ts";
import { listOldKeys } from "../../store/server/server.ts";
import type { Server } from "../server/server.ts";

/** How far ahead our key document's `valid_until_ts` lies. */
const KEY_VALIDITY_MS = 86_400_000;

export const currentOwnKey = ({ signingKey: { keyId, publicKey } }: Server): ServerKey => ({
  keyId,
  publicKey,
  validUntil: Infinity,
  retired: false,
});

export const readRetiredOwnKeys = (): Query<ServerKey[]> =>
  listOldKeys().map((keys) =>
    keys.map(({ expiredAt, ...key }) => ({ ...key, validUntil: expiredAt, retired: true })),
  );

/** What notaries have told us of the keys of a former server that had this one's name. */
export interface FormerKeys {
  keys: ServerKey[];
  /** When this server began. None of the keys is valid after that, whatever a notary says. */
  until: number;
}

export const readFormerKeys = ({ name }: Server): Query<FormerKeys> =>
  together([findServerKeys([name]), findFirstKeyTime()]).map(([stored, until]) => ({
    keys: (stored.get(name)?.keys ?? []).map((key) => ({
      ...key,
      validUntil: Math.min(key.validUntil, until),
      retired: true,
    })),
    until,
  }));

/** https://spec.matrix.org/v1.19/server-server-api/#publishing-keys */
export async function publishKeys(server: Server): Promise<JsonObject> {
  const retired = await server.db.run(readRetiredOwnKeys());
  return buildKeyDocument(server.signingKey, retired, Date.now() + KEY_VALIDITY_MS);
}
