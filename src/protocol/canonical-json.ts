import { isJsonObject, type Json, type JsonObject } from "./json.ts";

/**
 * https://spec.matrix.org/v1.19/appendices/#canonical-json
 *
 * A number that kept its source text is written as it came, since events of old room versions were
 * hashed that way. Use `hasOnlyCanonicalNumbers` where such numbers must be refused.
 */
export function canonicalJson(value: Json): string {
  if (Array.isArray(value)) return `[${value.map(canonicalJson).join(",")}]`;
  // For everything else JSON.stringify already gives the shortest form, and writes -0 as 0.
  return isJsonObject(value) ? canonicalObject(value) : JSON.stringify(value);
}

function canonicalObject(object: JsonObject): string {
  let members = "";
  for (const key of Object.keys(object).toSorted(byCodePoint)) {
    const value = object[key];
    if (value === undefined) continue;
    members += `${members && ","}${JSON.stringify(key)}:${canonicalJson(value)}`;
  }
  return `{${members}}`;
}

/** JavaScript's own order is by UTF-16 unit, which puts U+10000 before U+FFFF. */
export function byCodePoint(left: string, right: string): number {
  for (let index = 0; ; index++) {
    const a = left.codePointAt(index) ?? -1;
    const b = right.codePointAt(index) ?? -1;
    if (a !== b || a === -1) return a - b;
  }
}

/** Whether every number is an integer within ±(2^53 - 1), with no fraction or exponent written. */
export function hasOnlyCanonicalNumbers(value: Json | undefined): boolean {
  if (typeof value === "number") return Number.isSafeInteger(value);
  if (typeof value !== "object" || value === null) return true;
  if (JSON.isRawJSON(value)) return false;
  return Object.values(value).every(hasOnlyCanonicalNumbers);
}
