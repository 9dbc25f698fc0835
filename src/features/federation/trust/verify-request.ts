// https://spec.matrix.org/v1.19/server-server-api/#request-authentication
import { TRUST_LIMITS } from "../../../platform/limits/trust.ts";
import { badJson, type MatrixError, matrixError } from "../../../protocol/errors.ts";
import { parseJson } from "../../../protocol/json.ts";
import { isKeyId, satisfies } from "../../../protocol/server-keys.ts";
import { signedBytes, verifyBytes } from "../../../protocol/signing.ts";
import { parseXMatrix, type SignedRequest } from "../../../protocol/x-matrix.ts";
import { notFederating } from "../../../remote/errors.ts";
import { federatesWith } from "../../../remote/server-lists.ts";
import type { Server } from "../../server.ts";
import { KeyRing } from "../keys/key-ring.ts";
import { gatherKeys } from "../keys/search.ts";

export interface ReceivedRequest {
  method: string;
  /** The path and query, with their escapes untouched. */
  uri: string;
  authorization: string;
  /** Empty if there is none. */
  body: string;
  /** Called before a search for a key, which any stranger can set off. It may throw. */
  beforeSearch: () => void;
}

const unauthorised = (error: string): MatrixError => matrixError(401, "M_UNAUTHORIZED", error);

/** Returns the name of the server that signed a request. */
export async function verifyRequest(server: Server, request: ReceivedRequest): Promise<string> {
  const claims = parseXMatrix(request.authorization)
    .filter(({ keyId }) => isKeyId(keyId))
    .slice(0, TRUST_LIMITS.signaturesPerServer);
  const origin = claims[0]?.origin;
  if (origin === undefined || claims.some((claim) => claim.origin !== origin)) {
    throw unauthorised("Missing or malformed X-Matrix authorisation");
  }
  if (claims.some(({ destination = server.name }) => destination !== server.name)) {
    throw unauthorised("The request is meant for another server");
  }
  if (!federatesWith(server, origin)) throw notFederating(origin);
  const { method, uri, body } = request;
  const bytes = coveredBytes({ method, uri, origin, destination: server.name }, body);

  const keyIds = claims.map((claim) => claim.keyId);
  const want = { serverName: origin, keyIds, validAt: Date.now(), current: true };
  const ring = new KeyRing(server);
  if (ring.unmet([want]).length > 0) {
    request.beforeSearch();
    await gatherKeys(ring, [want]);
  }
  const keys = ring.keysOf(origin).filter((key) => satisfies(key, want));
  if (keys.length === 0) throw unauthorised(`Found no valid key of ${origin} with that ID`);

  const verified = claims.some(({ keyId, signature }) =>
    keys.some((key) => key.keyId === keyId && verifyBytes(bytes, signature, key.publicKey)),
  );
  if (!verified) throw unauthorised("The request's signature is wrong");
  return origin;
}

/** The signature covers even the parts of a body that are too deep to be handled afterwards. */
function coveredBytes(request: SignedRequest, body: string): Uint8Array {
  try {
    return signedBytes({ ...request, content: body === "" ? undefined : parseJson(body) });
  } catch (error) {
    throw error instanceof RangeError
      ? badJson("The content is nested too deeply")
      : matrixError(400, "M_NOT_JSON", "The content is not valid JSON");
  }
}
