// Keeps the hashes that another program made, and lists in IMPORTED_PASSWORDS how to check them.
import { isUtf8 } from "node:buffer";
import {
  importedHash,
  type PasswordScheme,
  passwordSchemes,
} from "../../../src/platform/password-schemes.ts";
import { sectionOf } from "../frame/config.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { tally, tallyCount } from "./counting.ts";
import { delegatesSignIn, REPLACED_BY_MAS } from "./mas-config.ts";
import { findActiveOwner } from "./owners.ts";

/** What a program does to a password before it hashes it, which the hash does not show. */
export interface Preparation {
  pepper: Buffer;
  nfkc: boolean;
}

const BCRYPT = /^\$2[aby]\$(\d\d)\$([./\w]{22})([./\w]{31})$/;
const ARGON2ID = /^\$argon2id\$v=19\$m=(\d+),t=(\d+),p=(\d+)\$([+/\w]{11,64})\$([+/\w]{43})$/;
const PBKDF2 = /^\$pbkdf2-sha256\$i=(\d+)(?:,l=32)?\$([+/\w]{11,64})\$([+/\w]{43})$/;

function parseHash(
  hash: string,
  { pepper, nfkc }: Preparation,
): { scheme: PasswordScheme; salt: string; output: string } | undefined {
  const [, ...parts] = BCRYPT.exec(hash) ?? ARGON2ID.exec(hash) ?? PBKDF2.exec(hash) ?? [];
  const [salt, output] = parts.splice(-2);
  if (!salt || !output) return undefined;
  const [first = 0, passes = 0, lanes = 0] = parts.map(Number);
  const common = { pepper: pepper.toString("base64"), nfkc };
  if (ARGON2ID.test(hash))
    return {
      scheme: { algorithm: "argon2id", kib: first, passes, lanes, ...common },
      salt,
      output,
    };
  if (PBKDF2.test(hash))
    return { scheme: { algorithm: "pbkdf2", rounds: first, ...common }, salt, output };
  // The bcrypt library takes only text.
  if (!isUtf8(pepper)) return undefined;
  return { scheme: { algorithm: "bcrypt", cost: first, ...common }, salt, output };
}

/** The place of a scheme in the setting, unless the setting could not hold it. */
function listScheme({ draft }: Import, scheme: PasswordScheme): number | undefined {
  const name = "IMPORTED_PASSWORDS";
  const stored = draft.get<{ value: string }>("SELECT value FROM settings WHERE name = ?", name);
  const listed = JSON.parse(stored?.value ?? "[]") as PasswordScheme[];
  const place = listed.findIndex((other) => JSON.stringify(other) === JSON.stringify(scheme));
  if (place >= 0) return place;
  const value = JSON.stringify([...listed, scheme]);
  if (!passwordSchemes.safeParse(value).success) return undefined;
  draft.insert("settings", { name, value }, "REPLACE");
  return listed.length;
}

export function addPassword(
  run: Import,
  subject: string,
  { userId, hash, ...preparation }: { userId: string; hash: string } & Preparation,
): void {
  const { draft, report } = run;
  const userKey = findActiveOwner(run, subject, userId);
  if (!userKey) return;
  const parsed = parseHash(hash, preparation);
  const place = parsed && listScheme(run, parsed.scheme);
  if (!parsed || place === undefined) {
    const reason = "their hashes are of an unknown kind or too costly to check. Set new ones";
    return report.leaveOut(subject, reason, userId);
  }
  const stored = importedHash(place, parsed.salt, parsed.output);
  draft.run("UPDATE users SET password_hash = ? WHERE user_key = ?", stored, userKey);
  tally(run, subject);
}

/** Carries over that the other program lets nobody sign in with a password. */
export function turnPasswordsOff({ draft, report }: Import): void {
  draft.insert("settings", { name: "PASSWORDS", value: "false" }, "REPLACE");
  report.note(
    "Passwords stay off (PASSWORDS=false). An admin who has no provider gets in with ADMIN_RESET_TOKEN.",
  );
}

const HASHES = "users WHERE password_hash <> ''";

export const passwords: Converter = {
  name: "Passwords",
  options: ["password_config", "bcrypt_rounds"],
  async convert(run) {
    const { config, source, report } = run;
    const {
      enabled = true,
      localdb_enabled = true,
      pepper,
    } = sectionOf(config.options.password_config);
    const isOn = enabled && enabled !== "only_for_reauth";
    if (!isOn && !delegatesSignIn(config)) turnPasswordsOff(run);
    if (!isOn || !localdb_enabled || delegatesSignIn(config)) {
      const reason = delegatesSignIn(config) ? REPLACED_BY_MAS : "password_config turns them off";
      const total = await source.count(`SELECT count(*) FROM ${HASHES}`);
      return report.leaveOut("passwords", reason, undefined, total);
    }
    const preparation = {
      pepper: Buffer.from(typeof pepper === "string" ? pepper : ""),
      nfkc: true,
    };
    // The newest come first, so that the scheme in use is sure of a place.
    const rows = source.rows<{ name: string; password_hash: string }>(
      `SELECT name, password_hash FROM ${HASHES} ORDER BY coalesce(creation_ts, 0) DESC`,
    );
    for await (const { name, password_hash } of rows)
      addPassword(run, "passwords", { userId: name, hash: password_hash, ...preparation });
  },
  counts: [tallyCount("passwords", HASHES)],
};
