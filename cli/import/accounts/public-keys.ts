// Local users' device keys and cross-signing keys, with their signatures. Other servers' are fetched again.
import { KEY_LIMITS } from "../../../src/platform/limits/e2ee.ts";
import type { UserId } from "../../../src/protocol/identifiers.ts";
import {
  type KeyUsage,
  parseCrossSigningKey,
  parseDeviceKeys,
  type SignedKey,
} from "../../../src/protocol/signed-keys.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { readObject, readOrLeaveOut, rowCount, tally, tallyCount } from "./counting.ts";
import { findDevice, findOwner } from "./owners.ts";

const [DEVICE_KEYS, SIGNING_KEYS, SIGNATURES] = ["device keys", "cross-signing keys", "signatures"];

function withinLimit<Key extends SignedKey>(key: Key): Key {
  const bytes = Buffer.byteLength(key.content + JSON.stringify(key.signatures));
  if (bytes > KEY_LIMITS.signedKeyBytes) throw new RangeError("The key is too large");
  return key;
}

async function addDeviceKeys(run: Import): Promise<void> {
  const rows = run.source.rows<{ user_id: UserId; device_id: string; key_json: string }>(
    "SELECT user_id, device_id, key_json FROM e2e_device_keys_json",
  );
  for await (const row of rows) {
    const deviceKey = findDevice(run, DEVICE_KEYS, row);
    if (!deviceKey) continue;
    const owner = { userId: row.user_id, deviceId: row.device_id };
    const keys = readOrLeaveOut(run, { subject: DEVICE_KEYS, example: row.user_id }, () =>
      withinLimit(parseDeviceKeys(readObject(row.key_json), owner)),
    );
    if (!keys) continue;
    const signatures = JSON.stringify(keys.signatures);
    run.draft.insert("device_keys", { device_key: deviceKey, content: keys.content, signatures });
  }
}

/** Synapse keeps the keys that were replaced too, and those of other servers' users. */
const LATEST_KEYS = `e2e_cross_signing_keys k JOIN users ON name = user_id WHERE stream_id = (
  SELECT max(stream_id) FROM e2e_cross_signing_keys WHERE user_id = k.user_id AND keytype = k.keytype)`;

async function addCrossSigningKeys(run: Import): Promise<void> {
  const rows = run.source.rows<{ user_id: UserId; keytype: KeyUsage; keydata: string }>(
    `SELECT user_id, keytype, keydata FROM ${LATEST_KEYS}`,
  );
  for await (const { user_id, keytype, keydata } of rows) {
    if (!findOwner(run, SIGNING_KEYS, user_id)) continue;
    const key = readOrLeaveOut(run, { subject: SIGNING_KEYS, example: user_id }, () =>
      withinLimit(parseCrossSigningKey(readObject(keydata), user_id, keytype)),
    );
    if (!key) continue;
    run.draft.insert("cross_signing_keys", {
      user_id,
      usage: keytype,
      public_key: key.publicKey,
      content: key.content,
      signatures: JSON.stringify(key.signatures),
    });
  }
}

interface SignatureRow {
  user_id: string;
  key_id: string;
  target_user_id: string;
  /** A device's ID, or a master key's public key. */
  target_device_id: string;
  signature: string;
  /** The latest master key of the user who was signed. */
  master: string | null;
}

/** Stores a signature, unless what it signs has been deleted or replaced. */
function addSignature({ draft }: Import, row: SignatureRow): boolean {
  const { user_id: signer, target_user_id: userId, target_device_id: target } = row;
  const added = JSON.stringify({ [signer]: { [row.key_id]: row.signature } });
  const merge = "SET signatures = json_patch(signatures, ?)";
  if (signer === userId) {
    const deviceKey = draft.deviceKey(userId, target);
    const master = "user_id = ? AND usage = 'master' AND public_key = ?";
    const changes = deviceKey
      ? draft.run(`UPDATE device_keys ${merge} WHERE device_key = ?`, added, deviceKey)
      : draft.run(`UPDATE cross_signing_keys ${merge} WHERE ${master}`, added, userId, target);
    return changes > 0;
  }
  if (row.master !== null && !row.master.includes(`"ed25519:${target}"`)) return false;
  const upsert = `INSERT INTO user_signatures (signer, user_id, master_key, signatures)
    VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE ${merge} WHERE master_key = excluded.master_key`;
  return draft.run(upsert, signer, userId, target, added, added) > 0;
}

async function addSignatures(run: Import): Promise<void> {
  const rows = run.source.rows<SignatureRow>(`SELECT s.*, (
      SELECT keydata FROM e2e_cross_signing_keys
      WHERE user_id = s.target_user_id AND keytype = 'master' ORDER BY stream_id DESC LIMIT 1
    ) AS master FROM e2e_cross_signing_signatures s`);
  for await (const row of rows) {
    if (!findOwner(run, SIGNATURES, row.user_id)) continue;
    if (addSignature(run, row)) tally(run, SIGNATURES);
    else run.report.leaveOut(SIGNATURES, "the keys that they sign are gone", row.user_id);
  }
}

/**
 * After the restore, other servers are made to fetch the devices of each user who has or had one.
 * This records the users whose last device went before Synapse could tell them.
 */
async function addUntoldChanges({ source, draft }: Import): Promise<void> {
  const rows = source.rows<{ user_id: string; device_id: string }>(`
    SELECT user_id, max(device_id) AS device_id FROM (
      SELECT user_id, device_id FROM device_lists_outbound_pokes
      UNION SELECT user_id, device_id FROM device_lists_changes_in_room
        WHERE NOT converted_to_destinations
          AND stream_id >= (SELECT min(stream_id) FROM device_lists_changes_converted_stream_position)
    ) AS untold JOIN users ON name = user_id GROUP BY user_id`);
  for await (const { user_id, device_id } of rows) {
    const change = { user_id, stream_id: 1, kind: "device", subject: device_id, announced: true };
    draft.insert("device_list_changes", { ...change, position: draft.nextPosition() });
  }
}

export const publicKeys: Converter = {
  name: "Encryption keys",
  async convert(run) {
    await addDeviceKeys(run);
    await addCrossSigningKeys(run);
    await addSignatures(run);
    await addUntoldChanges(run);
  },
  counts: [
    rowCount(DEVICE_KEYS, "e2e_device_keys_json", "device_keys"),
    rowCount(SIGNING_KEYS, LATEST_KEYS, "cross_signing_keys"),
    tallyCount(SIGNATURES, "e2e_cross_signing_signatures"),
  ],
};
