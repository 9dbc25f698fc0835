import crypto, { createHash, randomBytes, timingSafeEqual } from "node:crypto";
import { hashWith, importedHash, type PasswordScheme } from "./password-schemes.ts";

/** A fixed-length stand-in for a token, or for any other text that should not be stored. */
export const digest = (text: string): string =>
  createHash("sha256").update(text).digest("base64url");

/** Compares in constant time, whatever the lengths. */
export const isSameSecret = (left: string, right: string): boolean =>
  timingSafeEqual(Buffer.from(digest(left)), Buffer.from(digest(right)));

/** One of OWASP's settings for scrypt, and within what Workers allow in production. */
const COST = { N: 2 ** 14, r: 8, p: 5 };
const SCHEME = `scrypt:${COST.N}:${COST.r}:${COST.p}`;

// Keyboards differ in how they encode the same accented letter, hence the normalisation.
// `scryptSync` is called through its module, where the tests' meter can cache its results.
const derive = (password: string, salt: string): string =>
  `${SCHEME}$${salt}$${crypto.scryptSync(password.normalize("NFKC"), salt, 32, COST).toString("base64url")}`;

export const hashPassword = (password: string): string =>
  derive(password, randomBytes(16).toString("base64url"));

/** A salt that every scheme can read. */
const DECOY_SALT = "A".repeat(22);

/**
 * If the password is right, returns the hash to keep, which is a new one in place of an imported
 * one. It has the same salt, so that two logins at once agree on it.
 *
 * A wrong password goes through every scheme, whatever the hash is or if there is none, so that
 * timing does not reveal who has an account.
 */
export function verifyPassword(
  password: string,
  hash = "",
  imported: readonly PasswordScheme[] = [],
): string | undefined {
  const [, salt = ""] = hash.split("$");
  const own = derive(password, salt);
  if (isSameSecret(own, hash)) return own;
  const isRight = imported.some((scheme, place) => {
    const isItsHash = hash.startsWith(importedHash(place, salt, ""));
    const output = hashWith(scheme, password, isItsHash ? salt : DECOY_SALT);
    return isSameSecret(importedHash(place, salt, output), hash);
  });
  return isRight ? own : undefined;
}
