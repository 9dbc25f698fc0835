// The public keys that users publish.
// https://spec.matrix.org/v1.19/client-server-api/#end-to-end-encryption
import { decodeBase64 } from "./base64.ts";
import { canonicalJson } from "./canonical-json.ts";
import { badJson, invalidParam } from "./errors.ts";
import type { UserId } from "./identifiers.ts";
import { isJsonObject, type Json, type JsonObject, parseJsonObject } from "./json.ts";

/** By signer, then by key ID. */
export type KeySignatures = Record<string, Record<string, string>>;

export interface SignedKey {
  /** The canonical JSON that the signatures cover. Two keys are the same if this is. */
  content: string;
  signatures: KeySignatures;
}

export const KEY_USAGES = ["master", "self_signing", "user_signing"] as const;

export type KeyUsage = (typeof KEY_USAGES)[number];

export interface CrossSigningKey extends SignedKey {
  usage: KeyUsage;
  publicKey: string;
}

const PUBLIC_KEY_BYTES = 32;

const isStrings = (value: unknown): value is Record<string, string> =>
  isJsonObject(value) && Object.values(value).every((item) => typeof item === "string");

export const isSignatures = (value: unknown): value is KeySignatures =>
  isJsonObject(value) && Object.values(value).every(isStrings);

export const signedContent = (key: JsonObject): string =>
  canonicalJson({ ...key, signatures: undefined, unsigned: undefined });

export const formatSignedKey = ({ content, signatures }: SignedKey): JsonObject => ({
  ...parseJsonObject(content),
  signatures: Object.keys(signatures).length > 0 ? signatures : undefined,
});

export function mergeSignatures(stored: KeySignatures, added: KeySignatures): KeySignatures {
  const merged = new Map(Object.entries(stored));
  for (const [signer, signatures] of Object.entries(added)) {
    merged.set(signer, { ...merged.get(signer), ...signatures });
  }
  return Object.fromEntries(merged);
}

/** https://spec.matrix.org/v1.19/client-server-api/#device-keys */
export function parseDeviceKeys(
  json: Json | undefined,
  owner: { userId: UserId; deviceId: string },
): SignedKey {
  if (
    !isJsonObject(json) ||
    !Array.isArray(json.algorithms) ||
    !json.algorithms.every((algorithm) => typeof algorithm === "string") ||
    !isStrings(json.keys) ||
    !isSignatures(json.signatures)
  ) {
    throw badJson("device_keys needs well-formed algorithms, keys and signatures");
  }
  if (json.user_id !== owner.userId || json.device_id !== owner.deviceId) {
    throw badJson("device_keys must name the user and the device that they belong to");
  }
  return { content: signedContent(json), signatures: json.signatures };
}

/** https://spec.matrix.org/v1.19/client-server-api/#cross-signing */
export function parseCrossSigningKey(json: Json, userId: UserId, usage: KeyUsage): CrossSigningKey {
  const signatures = isJsonObject(json) && (json.signatures ?? {});
  if (!isJsonObject(json) || !isStrings(json.keys) || !isSignatures(signatures)) {
    throw badJson(`${usage}_key needs well-formed keys and signatures`);
  }
  if (json.user_id !== userId) throw invalidParam(`${usage}_key belongs to another user`);
  const usages = Array.isArray(json.usage) ? json.usage : [];
  if (!usages.includes(usage) || !usages.every((each) => typeof each === "string")) {
    throw invalidParam(`${usage}_key must have the usage ${usage}`);
  }
  const [[keyId, publicKey] = ["", ""], ...others] = Object.entries(json.keys);
  if (
    others.length > 0 ||
    keyId !== `ed25519:${publicKey}` ||
    decodeBase64(publicKey)?.length !== PUBLIC_KEY_BYTES
  ) {
    throw invalidParam(`${usage}_key must hold one Ed25519 key, named after itself`);
  }
  return { usage, publicKey, content: signedContent(json), signatures };
}
