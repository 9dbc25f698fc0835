// The ways in which Synapse and matrix-authentication-service hashed the passwords that an import brought.
import { argon2id } from "@noble/hashes/argon2.js";
import { pbkdf2 } from "@noble/hashes/pbkdf2.js";
import { sha256 } from "@noble/hashes/sha2.js";
import { hashSync as bcrypt } from "bcryptjs";
import * as z from "zod";

const MAX_SCHEMES = 4;

const preparation = { pepper: z.base64(), nfkc: z.boolean() };

/** The most that each may cost is a few times its default there, and fits in an isolate's memory. */
const scheme = z.discriminatedUnion("algorithm", [
  z.strictObject({ algorithm: z.literal("bcrypt"), cost: z.int().min(4).max(14), ...preparation }),
  z.strictObject({
    algorithm: z.literal("argon2id"),
    kib: z.int().min(32).max(32_768),
    passes: z.int().min(1).max(4),
    lanes: z.int().min(1).max(4),
    ...preparation,
  }),
  z.strictObject({
    algorithm: z.literal("pbkdf2"),
    rounds: z.int().min(1).max(1_000_000),
    ...preparation,
  }),
]);

export type PasswordScheme = z.output<typeof scheme>;

/** The setting, as JSON. A stored hash names its scheme by its place in this list. */
export const passwordSchemes = z.string().transform((text, context): PasswordScheme[] => {
  try {
    return z
      .array(scheme)
      .max(MAX_SCHEMES)
      .parse(JSON.parse(text || "[]"));
  } catch {
    context.addIssue("Expected what an import stored, or []");
    return z.NEVER;
  }
});

/** `salt` and `output` are spelt as in the hash that was imported. */
export const importedHash = (place: number, salt: string, output: string): string =>
  `imported:${place}$${salt}$${output}`;

const BCRYPT_OUTPUT_LENGTH = 31;

const unpadded = (bytes: Uint8Array): string =>
  Buffer.from(bytes).toString("base64").replace(/=+$/, "");

/**
 * Hashes a password as the other program did. These libraries are plain JavaScript, since Workers
 * have no bcrypt or Argon2, and stop PBKDF2 at 100,000 rounds.
 */
export function hashWith(using: PasswordScheme, typed: string, salt: string): string {
  const password = using.nfkc ? typed.normalize("NFKC") : typed;
  const pepper = Buffer.from(using.pepper, "base64");
  if (using.algorithm === "bcrypt") {
    const cost = String(using.cost).padStart(2, "0");
    const setting = `$2b$${cost}$${salt}`;
    return bcrypt(password + pepper.toString(), setting).slice(-BCRYPT_OUTPUT_LENGTH);
  }
  const [bytes, saltBytes] = [Buffer.from(password), Buffer.from(salt, "base64")];
  if (using.algorithm === "pbkdf2")
    return unpadded(pbkdf2(sha256, Buffer.concat([bytes, pepper]), saltBytes, { c: using.rounds }));
  const { kib: m, passes: t, lanes: p } = using;
  return unpadded(argon2id(bytes, saltBytes, { m, t, p, key: pepper }));
}
