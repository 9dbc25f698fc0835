// https://spec.matrix.org/v1.19/client-server-api/#one-time-and-fallback-keys
import type { Server } from "../../core/server/server.ts";
import { objectStub } from "../../platform/bindings.ts";
import { MatrixError } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import type { KeyUpload, UploadOutcome } from "../../store/e2ee/one-time-keys.ts";

/**
 * Stores a device's one-time and fallback keys. Returns its number of unclaimed one-time keys, by
 * algorithm.
 */
export async function storeOneTimeKeys(
  server: Server,
  { userId, deviceKey }: { userId: UserId; deviceKey: number },
  upload: KeyUpload,
): Promise<Record<string, number>> {
  const outcome: UploadOutcome = await objectStub(server, "USER_KEYS", userId).upload(
    deviceKey,
    upload,
  );
  if ("refusal" in outcome) throw new MatrixError(outcome.refusal);
  // Some clients read a missing count as unchanged, where the spec means zero.
  return { signed_curve25519: 0, ...outcome.counts };
}
