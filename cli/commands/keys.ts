import fs from "node:fs/promises";
import path from "node:path";
import { stringify } from "yaml";
import type { KeyExport } from "../../src/platform/archive.ts";
import {
  connect,
  type Connection,
  connectionHelp,
  connectionOptions,
} from "../client/connection.ts";
import { readText } from "../import/frame/config.ts";
import { formatKeyFile, parseKeyFile } from "../import/signing-keys.ts";
import { parseArguments, printable } from "./command.ts";

export const help = `Usage: myelin keys rotate [flags]
       myelin keys export FILE [flags]
       myelin keys import FILE [flags]

FILE is a signing key file as Synapse keeps it, such as example.org.signing.key. Keep it secret.

rotate makes the server sign with a new key. The key that it had stays published as an old one.
export writes a new file, and prints any earlier keys as Synapse's old_signing_keys option.
import makes the server sign with the file's key. The key that it had stays published too.

${connectionHelp}`;

const SIGNING_KEY = "/_myelin/admin/v1/signing_key";

async function rotateKey(connection: Connection): Promise<void> {
  const reply = await connection.json<{ key_id: string }>("POST", `${SIGNING_KEY}/rotate`);
  console.log(`The server signs with ${printable(reply.key_id)}.`);
}

async function exportKey(connection: Connection, file: string): Promise<void> {
  const keys = await connection.json<KeyExport>("POST", `${SIGNING_KEY}/export`);
  const text = formatKeyFile({ keyId: keys.key_id, seed: keys.seed });
  await fs
    .writeFile(file, text, { flag: "wx", mode: 0o600 })
    .catch((cause: NodeJS.ErrnoException) => {
      const reason = cause.code === "EEXIST" ? "it exists, and may hold another key" : cause.code;
      throw new Error(`Cannot write ${file}: ${reason}`, { cause });
    });
  console.log(`# Wrote ${printable(keys.key_id)} to ${file}.`);
  if (Object.keys(keys.old_verify_keys).length === 0) return;
  const option = stringify({ old_signing_keys: keys.old_verify_keys });
  console.log("# Add this to Synapse's configuration, so that older events can still be verified:");
  for (const line of option.trimEnd().split("\n")) console.log(printable(line));
}

async function importKey(connection: Connection, file: string): Promise<void> {
  const [{ keyId, seed }, ...others] = parseKeyFile(readText(file), file);
  await connection.json("PUT", SIGNING_KEY, { key_id: keyId, seed });
  console.log(`The server signs with ${keyId}.`);
  for (const other of others)
    console.log(`${printable(other.keyId)} was left out, since only a file's first key signs.`);
}

export async function run(args: string[], workingDir: string): Promise<void> {
  const { values, positionals } = parseArguments("keys", args, connectionOptions);
  const [action, name, ...extra] = positionals;
  if (action === "rotate" && name === undefined) return rotateKey(connect(values, workingDir));
  if ((action !== "export" && action !== "import") || !name || extra.length > 0)
    throw new Error("Give rotate, or else export or import and one file. See myelin keys --help");
  const act = action === "export" ? exportKey : importKey;
  await act(connect(values, workingDir), path.resolve(workingDir, name));
}
