// https://spec.matrix.org/v1.19/client-server-api/#one-time-and-fallback-keys
import { KEY_LIMITS } from "../../platform/limits/e2ee.ts";
import { digest } from "../../platform/secrets.ts";
import { badJson, tooLarge } from "../../protocol/errors.ts";
import { isJsonObject, type Json, type JsonObject } from "../../protocol/json.ts";
import { signedContent } from "../../protocol/signed-keys.ts";
import type { KeyUpload, OneTimeKey } from "../../store/e2ee/one-time-keys.ts";

/** Reads the `one_time_keys` and `fallback_keys` of a request. */
export function parseKeyUpload(body: JsonObject): KeyUpload {
  const fallback = body.fallback_keys ?? body["org.matrix.msc2732.fallback_keys"];
  return {
    oneTime: parseKeys(body.one_time_keys, KEY_LIMITS.oneTimeKeysPerDevice),
    fallback: parseKeys(fallback, KEY_LIMITS.fallbackKeysPerDevice),
  };
}

function parseKeys(keys: Json | undefined, limit: number): OneTimeKey[] {
  if (keys === undefined || keys === null) return [];
  if (!isJsonObject(keys)) throw badJson("One-time and fallback keys come in an object");
  const entries = Object.entries(keys);
  if (entries.length > limit) throw tooLarge(`A device may hold ${limit} such keys`);
  return entries.map(([name, key]) => parseKey(name, key));
}

function parseKey(name: string, key: Json | undefined): OneTimeKey {
  const [, algorithm] = /^([^:\0]+):[^\0]+$/.exec(name) ?? [];
  if (!algorithm) throw badJson("A key's name has the form <algorithm>:<key_id>");
  const json = JSON.stringify(key);
  if (Buffer.byteLength(name + json) > KEY_LIMITS.oneTimeKeyBytes) {
    throw tooLarge(`A one-time or fallback key may take ${KEY_LIMITS.oneTimeKeyBytes} bytes`);
  }
  if (typeof key === "string") return { name, algorithm, json, fingerprint: digest(json) };
  if (!isJsonObject(key) || typeof key.key !== "string") {
    throw badJson("A one-time or fallback key is a string, or an object with a key");
  }
  return { name, algorithm, json, fingerprint: digest(signedContent(key)) };
}
