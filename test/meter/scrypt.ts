// Hashing a password costs more than most tests do, so a test server hashes each one only once.
import { env } from "cloudflare:workers";
import crypto from "node:crypto";
import { intercept } from "./own-storage.ts";
import { production } from "./production.ts";

/** Results by their arguments, starting with those that the harness worked out. */
const known: string | undefined = Reflect.get(env, "METER_SCRYPT_RESULTS");
const results = new Map<string, string>(JSON.parse(known ?? "[]"));

export const scrypt = { runs: 0 };

// The benchmarks leave the variable unset, and pay for every hash.
if (known) {
  intercept(crypto, "scryptSync", (run, args) => {
    const { scrypt: difference } = production.differences;
    if (difference === "capped") throw new Error("Scrypt failed: the cost is above the limit");
    if (difference === "wrong") return Buffer.alloc(32);
    const key = JSON.stringify(args);
    if (!results.has(key)) {
      scrypt.runs++;
      results.set(key, (run(...args) as Buffer).toString("base64url"));
    }
    return Buffer.from(results.get(key)!, "base64url");
  });
}
