// https://spec.matrix.org/v1.19/appendices/#signing-json
import { Buffer } from "node:buffer";
import {
  createPrivateKey,
  createPublicKey,
  type KeyObject,
  randomBytes,
  sign,
  verify,
} from "node:crypto";
import { decodeBase64, encodeBase64 } from "./base64.ts";
import { canonicalJson } from "./canonical-json.ts";
import type { Signatures } from "./events.ts";
import { isJsonObject, type Json, type JsonObject } from "./json.ts";

export interface SigningKey {
  serverName: string;
  /** With its algorithm, as in `ed25519:a1`. */
  keyId: string;
  /** Unpadded base64. */
  publicKey: string;
  privateKey: KeyObject;
}

const KEY_BYTES = 32;
const SIGNATURE_BYTES = 64;

// Matrix exchanges bare Ed25519 keys, and node:crypto wants them in DER (RFC 8410).
const PKCS8_PREFIX = Buffer.from("302e020100300506032b657004220420", "hex");
const SPKI_PREFIX = Buffer.from("302a300506032b6570032100", "hex");

/** A new private key, as unpadded base64. */
export const generateSeed = (): string => encodeBase64(randomBytes(KEY_BYTES));

export function signingKeyFromSeed(serverName: string, keyId: string, seed: string): SigningKey {
  const bytes = decodeBase64(seed);
  if (bytes?.length !== KEY_BYTES)
    throw new TypeError("A signing key's seed is 32 bytes of base64");
  const privateKey = createPrivateKey({
    key: Buffer.concat([PKCS8_PREFIX, bytes]),
    format: "der",
    type: "pkcs8",
  });
  const spki = createPublicKey(privateKey).export({ format: "der", type: "spki" });
  return { serverName, keyId, publicKey: encodeBase64(spki.subarray(-KEY_BYTES)), privateKey };
}

/** The bytes that a signature on `object` covers. */
export const signedBytes = (object: JsonObject): Uint8Array =>
  Buffer.from(canonicalJson({ ...object, signatures: undefined, unsigned: undefined }));

export const signBytes = (bytes: Uint8Array, key: SigningKey): string =>
  encodeBase64(sign(null, bytes, key.privateKey));

/** A copy of `object` with one more signature. */
export function signJson<T extends JsonObject>(
  object: T,
  key: SigningKey,
): T & { signatures: Signatures } {
  const existing = (isJsonObject(object.signatures) ? object.signatures : {}) as Signatures;
  const ours = { ...existing[key.serverName], [key.keyId]: signBytes(signedBytes(object), key) };
  return { ...object, signatures: { ...existing, [key.serverName]: ours } };
}

/** The signatures that `object` claims from `signer` in an algorithm that we know, by key ID. */
export function signaturesBy(object: JsonObject, signer: string): Map<string, string> {
  const claimed: Json | undefined = isJsonObject(object.signatures)
    ? object.signatures[signer]
    : undefined;
  const found = new Map<string, string>();
  for (const [keyId, signature] of isJsonObject(claimed) ? Object.entries(claimed) : []) {
    if (keyId.startsWith("ed25519:") && typeof signature === "string") found.set(keyId, signature);
  }
  return found;
}

/** Importing a key costs more than verifying with it, and a room's events share few keys. */
const importedKeys = new Map<string, KeyObject>();
const MAX_IMPORTED_KEYS = 2048;

function importPublicKey(publicKey: string): KeyObject | undefined {
  const imported = importedKeys.get(publicKey);
  if (imported) return imported;
  const bytes = decodeBase64(publicKey);
  if (bytes?.length !== KEY_BYTES) return undefined;
  const key = createPublicKey({
    key: Buffer.concat([SPKI_PREFIX, bytes]),
    format: "der",
    type: "spki",
  });
  if (importedKeys.size >= MAX_IMPORTED_KEYS) importedKeys.clear();
  // Base64 may hold any amount of white space, which is not worth keeping.
  if (publicKey.length < 2 * KEY_BYTES) importedKeys.set(publicKey, key);
  return key;
}

/** False, never an error, for a malformed signature or key. */
export function verifyBytes(bytes: Uint8Array, signature: string, publicKey: string): boolean {
  const signatureBytes = decodeBase64(signature);
  if (signatureBytes?.length !== SIGNATURE_BYTES) return false;
  const key = importPublicKey(publicKey);
  return key !== undefined && verify(null, bytes, key, signatureBytes);
}

/** https://spec.matrix.org/v1.19/appendices/#checking-for-a-signature */
export function verifyJson(
  object: JsonObject,
  signer: string,
  keyId: string,
  publicKey: string,
): boolean {
  const signature = signaturesBy(object, signer).get(keyId);
  return signature !== undefined && verifyBytes(signedBytes(object), signature, publicKey);
}
