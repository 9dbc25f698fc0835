// https://spec.matrix.org/v1.19/client-server-api/#post_matrixclientv3keysupload
import type { Requester } from "../../core/requester/authenticate.ts";
import { requireDeviceId } from "../../core/requester/identity-assertion.ts";
import type { Server } from "../../core/server/server.ts";
import { KEY_LIMITS } from "../../platform/limits/e2ee.ts";
import { canonicalJson } from "../../protocol/canonical-json.ts";
import { tooLarge } from "../../protocol/errors.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { mergeSignatures, parseDeviceKeys, type SignedKey } from "../../protocol/signed-keys.ts";
import { together } from "../../store/database/sql.ts";
import { listDeviceKeys, saveDeviceKeys } from "../../store/e2ee/device-keys.ts";
import { recordChanges } from "../../store/e2ee/device-list-changes.ts";
import { changeDeviceList } from "./device-lists.ts";
import { storeOneTimeKeys } from "./one-time-keys.ts";
import { parseKeyUpload } from "./parse-key-upload.ts";

/** Returns the device's counts of one-time keys. Every refusal comes before the first write. */
export async function uploadKeys(
  server: Server,
  device: Requester,
  body: JsonObject,
): Promise<Record<string, number>> {
  requireDeviceId(device);
  const { userId, deviceId } = device;
  const upload = parseKeyUpload(body);
  const sent = body.device_keys ?? undefined;
  const keys = sent === undefined ? undefined : parseDeviceKeys(sent, device);
  const hasChanged = keys && (await addsToStoredKeys(server, device, keys));
  const counts = await storeOneTimeKeys(server, device, upload);
  if (hasChanged) {
    const write = together([
      saveDeviceKeys(userId, deviceId, keys),
      recordChanges(userId, [{ kind: "device", subject: deviceId }]),
    ]);
    await changeDeviceList(server, userId, write);
  }
  return counts;
}

/**
 * Whether an upload changes a device's stored keys or adds a signature. Some clients upload the
 * same keys at every start, without their cross-signing signature.
 */
async function addsToStoredKeys(
  { db }: Server,
  { userId, deviceId }: Requester,
  keys: SignedKey,
): Promise<boolean> {
  const [stored] = await db.run(listDeviceKeys([[userId, [deviceId]]]));
  const kept = stored?.content === keys.content ? stored.signatures : undefined;
  const signatures = mergeSignatures(kept ?? {}, keys.signatures);
  checkKeySize({ content: keys.content, signatures });
  return !kept || canonicalJson(signatures) !== canonicalJson(kept);
}

export function checkKeySize({ content, signatures }: SignedKey): void {
  if (Buffer.byteLength(content + JSON.stringify(signatures)) > KEY_LIMITS.signedKeyBytes) {
    throw tooLarge(`A key and its signatures may take ${KEY_LIMITS.signedKeyBytes} bytes`);
  }
}
