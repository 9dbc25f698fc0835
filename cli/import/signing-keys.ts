// Synapse's key file: one line for each key, with its algorithm, its version and its seed.
import { readText, type SynapseConfig } from "./frame/config.ts";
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
      const plain = Buffer.from(seed, "base64").toString("base64").replace("=", "");
      return { keyId: `ed25519:${version}`, seed: plain };
    });
  if (!first) throw new Error(`${origin} holds no signing key`);
  return [first, ...others];
}

function readKeys(config: SynapseConfig): KeyLine[] {
  const { signing_key: inline, signing_key_path: written } = config.options;
  if (typeof inline === "string") return parseKeyFile(inline, "signing_key");
  const file = config.require("signing_key_path", written ?? `${config.serverName}.signing.key`);
  return parseKeyFile(readText(file), file);
}

export const signingKeys: Converter = {
  name: "Keys",
  async convert({ config, draft }) {
    const now = Date.now();
    for (const [index, { keyId, seed }] of readKeys(config).entries()) {
      const row = { key_id: keyId, seed, created_at: 0, expired_at: index > 0 ? now : null };
      draft.insert("signing_keys", row, "IGNORE");
    }
  },
};
