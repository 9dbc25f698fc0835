// The flags of `myelin start`.
import { createPrivateKey, X509Certificate } from "node:crypto";
import { lookup } from "node:dns/promises";
import path from "node:path";
import type { parseArgs } from "node:util";
import { parseRegistration } from "../../src/core/server/appservice-registration.ts";
import { parseYaml } from "../../src/core/server/appservice-yaml.ts";
import { parseRange } from "../../src/platform/address-ranges.ts";
import { APPSERVICE_LIMITS } from "../../src/platform/limits/delivery.ts";
import { checkSetUpToken } from "../../src/platform/operator-tokens.ts";
import { splitList } from "../../src/platform/setting-lists.ts";
import { checkSetting } from "../../src/platform/settings.ts";
import { findClash, type Registration } from "../../src/protocol/appservices/appservice.ts";
import { isServerName } from "../../src/protocol/identifiers.ts";
import { readCertificates, readFile } from "../client/flag-files.ts";
import { defaultDataDir } from "../toolchain/places.js";
import { parseArguments, underNpmStart } from "./command.ts";

export const flagsHelp = `Usage: ${underNpmStart ? "npm start --" : "myelin start"} [flags]

Runs a Myelin homeserver on this machine until it is interrupted.

  --port N              Serve every API over HTTP on this port (default 8008; 0 picks one)
  --host H              Listen on this address (default 127.0.0.1)
  --data DIR            Keep all state in this folder (default ${defaultDataDir})
  --server-name NAME    The part of user IDs after the colon; permanent (default localhost)
  --federation-port N   Also serve HTTPS on this port, with --tls-cert and --tls-key
  --tls-cert FILE       The certificate chain, as PEM
  --tls-key FILE        Its private key, as PEM
  --trusted-proxy ADDR  Believe the X-Forwarded headers of this address or range; repeatable
  --ca FILE             Also trust this certificate authority for outbound requests
  --appservice FILE     Load a bridge's registration file; repeatable
  --var NAME=VALUE      Set a setting; repeatable
  --help                Show this text`;

const options = {
  port: { type: "string", default: "8008" },
  host: { type: "string", default: "127.0.0.1" },
  data: { type: "string", default: defaultDataDir },
  "server-name": { type: "string", default: "localhost" },
  "federation-port": { type: "string" },
  "tls-cert": { type: "string" },
  "tls-key": { type: "string" },
  "trusted-proxy": { type: "string", multiple: true },
  ca: { type: "string" },
  appservice: { type: "string", multiple: true },
  var: { type: "string", multiple: true },
} as const;

type Values = ReturnType<typeof parseArgs<{ options: typeof options }>>["values"];

export interface Flags {
  /** An IP address. */
  host: string;
  port: number;
  dataDir: string;
  serverName: string;
  https?: { port: number; cert: string; key: string };
  /** IP addresses and CIDR ranges. */
  trustedProxies?: string[];
  /** A certificate authority, as PEM text. */
  ca?: string;
  bridges?: Registration[];
  settings: Record<string, string>;
}

/** Checks every flag and reads the files that they name. A refusal's message is one line. */
export async function parseFlags(args: string[], workingDir: string): Promise<Flags> {
  const values = readValues(args);
  const serverName = values["server-name"];
  if (!isServerName(serverName)) {
    throw new Error("--server-name takes a host name with an optional port, such as example.org");
  }
  const port = parsePort("port", values.port);
  const https = parseHttps(values, workingDir);
  if (port !== 0 && port === https?.port) {
    throw new Error("--port and --federation-port must differ");
  }
  return {
    port,
    https,
    serverName,
    dataDir: path.resolve(workingDir, values.data),
    trustedProxies: values["trusted-proxy"]?.flatMap(splitList).map(checkProxy),
    ca: values.ca && readCertificates("ca", path.resolve(workingDir, values.ca)),
    bridges:
      values.appservice &&
      readRegistrations(values.appservice, (file) =>
        readFile("appservice", path.resolve(workingDir, file)),
      ),
    settings: Object.fromEntries((values.var ?? []).map(parseVar)),
    host: await resolveHost(values.host),
  };
}

function readValues(args: string[]): Values {
  const { values, positionals } = parseArguments("start", args, options);
  const [stray] = positionals;
  if (stray === undefined) return values;
  // npm keeps for itself any flag that comes before "--", and passes on only the flag's value.
  throw new Error(
    `Unexpected ${JSON.stringify(stray)}. Write flags as: npm start -- --port 8008, or myelin start --port 8008`,
  );
}

function parsePort(flag: string, text: string): number {
  if (/^\d+$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw new Error(`--${flag} takes a number from 0 to 65535, not ${JSON.stringify(text)}`);
}

function checkProxy(text: string): string {
  if (parseRange(text)) return text;
  throw new Error(
    `--trusted-proxy takes an address such as 127.0.0.1 or a range such as 10.0.0.0/8, not ${JSON.stringify(text)}`,
  );
}

async function resolveHost(host: string): Promise<string> {
  try {
    return (await lookup(host.replace(/^\[(.+)\]$/, "$1"), { order: "ipv4first" })).address;
  } catch (cause) {
    throw new Error(`--host: cannot find an address for ${JSON.stringify(host)}`, { cause });
  }
}

function parseVar(text: string): [name: string, value: string] {
  const [, name, value = ""] = /^(\w+)=(.*)$/s.exec(text) ?? [];
  if (name === undefined) throw new Error("--var takes NAME=VALUE");
  const isToken = name === "SETUP_TOKEN" || name === "ADMIN_RESET_TOKEN";
  const problem = isToken ? checkSetUpToken(value, name) : checkSetting(name, value);
  if (problem) throw new Error(`--var ${problem}`);
  return [name, value];
}

function parseHttps(values: Values, workingDir: string): Flags["https"] {
  const { "federation-port": port, "tls-cert": certFile, "tls-key": keyFile } = values;
  if (!port && !certFile && !keyFile) return undefined;
  if (!port || !certFile || !keyFile) {
    throw new Error("--federation-port, --tls-cert and --tls-key go together");
  }
  const cert = readCertificates("tls-cert", path.resolve(workingDir, certFile));
  const key = readFile("tls-key", path.resolve(workingDir, keyFile)).toString();
  if (!isKeyOf(cert, key)) {
    throw new Error(`--tls-key: ${keyFile} is not the certificate's key as unencrypted PEM`);
  }
  return { port: parsePort("federation-port", port), cert, key };
}

function isKeyOf(cert: string, key: string): boolean {
  try {
    return new X509Certificate(cert).checkPrivateKey(createPrivateKey(key));
  } catch {
    return false;
  }
}

/** Windows PowerShell writes redirected output as UTF-16. */
function decodeFile(bytes: Uint8Array): string {
  const mark = Buffer.from(bytes.subarray(0, 2)).toString("hex");
  return new TextDecoder({ fffe: "utf-16le", feff: "utf-16be" }[mark] ?? "utf-8").decode(bytes);
}

/** Reads the files that `--appservice` names. A refusal's message is one line. */
export function readRegistrations(
  files: readonly string[],
  read: (file: string) => Uint8Array,
): Registration[] {
  if (files.length > APPSERVICE_LIMITS.appservices) {
    throw new Error(`--appservice: a server may have ${APPSERVICE_LIMITS.appservices} bridges`);
  }
  const accepted = new Map<string, Registration>();
  for (const file of files) {
    const registration = parseRegistrationFile(file, decodeFile(read(file)));
    for (const [earlier, other] of accepted) {
      const field = findClash(registration, other);
      if (field) throw new Error(`--appservice: ${file} has the same ${field} as ${earlier}`);
    }
    accepted.set(file, registration);
  }
  return [...accepted.values()];
}

function parseRegistrationFile(file: string, source: string): Registration {
  try {
    return parseRegistration(parseYaml(source));
  } catch (cause) {
    throw new Error(`--appservice: ${file}: ${(cause as Error).message}`, { cause });
  }
}
