// Synapse's key file: one line for each key, with its algorithm, its version and its seed.
import { encodeBase64 } from "../../src/protocol/base64.ts";
import { isKeyId } from "../../src/protocol/server-keys.ts";
import "../toolchain/base64-polyfill.ts";
import { readText, sectionOf, type SynapseConfig } from "./frame/config.ts";
import type { Converter } from "./frame/converter.ts";

export interface KeyLine {
  keyId: string;
  /** Unpadded base64. */
  seed: string;
}

/** The first key is the one to sign with. `origin` names the text in an error, which never quotes it. */
export function parseKeyFile(text: string, origin: string): [KeyLine, ...KeyLine[]] {
  const [first, ...others] = text
    .split(/[\r\n]/)
    .filter((line) => line.trim())
    .map((line) => {
      const [, version, seed] = /^\s*ed25519\s+(\S+)\s+([\w+/-]{43})=*\s*$/.exec(line) ?? [];
      if (!seed) throw new Error(`${origin} is not a signing key. Expected "ed25519 VERSION KEY"`);
      return { keyId: `ed25519:${version}`, seed: encodeBase64(Buffer.from(seed, "base64")) };
    });
  if (!first) throw new Error(`${origin} holds no signing key`);
  return [first, ...others];
}

export const formatKeyFile = ({ keyId, seed }: KeyLine): string =>
  `${keyId.replace(":", " ")} ${seed}\n`;

function readKeys(config: SynapseConfig): KeyLine[] {
  const { signing_key: inline, signing_key_path: written } = config.options;
  if (typeof inline === "string") return parseKeyFile(inline, "signing_key");
  const file = config.require("signing_key_path", written ?? `${config.serverName}.signing.key`);
  return parseKeyFile(readText(file), file);
}

export const signingKeys: Converter = {
  name: "Keys",
  options: ["signing_key", "signing_key_path", "old_signing_keys"],
  async convert({ config, draft }) {
    const now = Date.now();
    for (const [index, { keyId, seed }] of readKeys(config).entries()) {
      const row = { key_id: keyId, seed, created_at: now, expired_at: index > 0 ? now : null };
      draft.insert("signing_keys", row, "IGNORE");
    }
    for (const [keyId, old] of Object.entries(sectionOf(config.options.old_signing_keys))) {
      const { key, expired_ts: expiredAt } = sectionOf(old);
      const bytes = Buffer.from(String(key), "base64");
      if (!isKeyId(keyId) || bytes.length !== 32 || !Number.isSafeInteger(expiredAt))
        throw new Error(`${keyId} in old_signing_keys needs an ed25519 key and its expired_ts`);
      if (draft.get("SELECT 1 FROM signing_keys WHERE key_id = ?", keyId)) continue;
      const row = { key_id: keyId, public_key: encodeBase64(bytes), expired_at: Number(expiredAt) };
      draft.insert("old_verify_keys", row);
    }
  },
};
