import { resolveSrv } from "node:dns/promises";
import { styleText } from "node:util";
import {
  CHECKS,
  DEEP_CHECKS,
  type DeepCheck,
  failed,
  type Finding,
  ok,
  REPORT_IT,
  unknown,
} from "../../src/features/operations/doctor/findings.ts";
import { examineFromOutside } from "../../src/features/operations/doctor/outside.ts";
import type { ExpectedServer, Prober } from "../../src/features/operations/doctor/probes.ts";
import { DOCTOR_LIMITS } from "../../src/platform/limits/operations.ts";
import { isServerName } from "../../src/protocol/identifiers.ts";
import type { JsonObject } from "../../src/protocol/json.ts";
import "../toolchain/base64-polyfill.ts";
import {
  type Connection,
  connect,
  connectionHelp,
  connectionOptions,
  locate,
  reasonOf,
  ServerError,
} from "../client/connection.ts";
import { parseArguments, printable } from "./command.ts";
import { checkPostQuantum } from "./post-quantum.ts";

export const help = `Usage: myelin doctor [flags]

Checks a server's bindings, migrations, moved history, discovery, keys, signed requests and TLS, and
says how to fix what is wrong. It exits with status 1 if a check fails. With --url and no token, it
checks what anyone can see.

  --deep                Also try what Myelin assumes of Cloudflare, with data that it then removes:
                        D1's latency, region and triggers, hibernation, alarms, scrypt, R2 and
                        thumbnails. It needs a token. The output holds no secret
  --json                Print the findings as JSON

${connectionHelp}`;

/** The server's own checks go through R2's list of old history, and read some of it. */
const INSIDE_MS = 60_000;

/** All the deep checks share this time, so that the verdict comes within a minute. */
const DEEP_MS = 50_000;
/** The timed calls go first and alone, in this part of it. */
const LATENCY_MS = 15_000;

const options = {
  ...connectionOptions,
  deep: { type: "boolean" },
  json: { type: "boolean" },
} as const;

export async function run(args: string[], workingDir: string): Promise<void> {
  const { values, positionals } = parseArguments("doctor", args, options);
  if (positionals.length > 0) throw new Error("Give the server's address as --url URL");
  const findings = values.deep
    ? await examineDeeply(connect(values, workingDir))
    : await examine(locate(values, workingDir));
  console.log(
    values.json ? JSON.stringify({ findings }, null, 2) : findings.map(format).join("\n"),
  );
  if (findings.some(({ status }) => status === "failed")) process.exitCode = 1;
}

interface Inside {
  findings: Finding[];
  expected: ExpectedServer;
}

async function examine(server: Connection, deadline?: AbortSignal): Promise<Finding[]> {
  const asking = server.token ? askAsAdmin(server, deadline) : askWithoutToken(server);
  let inside: Inside;
  try {
    inside = await asking;
  } catch (error) {
    const isRefusal = error instanceof ServerError && error.body.errcode && error.status < 500;
    if (isRefusal && server.token) throw error;
    return examineUnreachable(server, error as Error);
  }
  const examination = { ...vantageUntil(deadline), expected: inside.expected };
  return [...inside.findings, ...(await examineFromOutside(examination, checkPostQuantum))];
}

async function examineDeeply(server: Connection): Promise<Finding[]> {
  const deadline = AbortSignal.timeout(DEEP_MS);
  const version = await server
    .fetch("/_myelin/admin/v1/server", withTimeout())
    .then(() => server.fetch("/_synapse/admin/v1/server_version", withTimeout()))
    .then((reply) => reply.json() as Promise<{ server_version: string }>)
    .catch(() => undefined);
  // The ordinary checks say why a server does not answer, or why it refuses the token.
  if (!version) return examine(server, deadline);
  const latency = await askForCheck(server, "d1_latency", AbortSignal.timeout(LATENCY_MS));
  const others = (Object.keys(DEEP_CHECKS) as DeepCheck[]).filter((name) => name !== latency.check);
  const [ordinary, ...deep] = await Promise.all([
    examine(server, deadline),
    ...others.map((check) => askForCheck(server, check, deadline)),
  ]);
  const identity = ok(`${server.url} runs ${version.server_version}.`);
  return [{ check: "server", ...identity }, ...ordinary, latency, ...deep];
}

/** Cloudflare kills a request that passes a limit, so a check with no reply has failed. */
const askForCheck = (server: Connection, check: DeepCheck, signal: AbortSignal): Promise<Finding> =>
  server
    .fetch("/_myelin/admin/v1/doctor/deep", {
      method: "POST",
      body: JSON.stringify({ check }),
      signal,
    })
    .then((reply) => reply.json() as Promise<Finding>)
    .catch((error: Error) => ({
      check,
      ...failed(
        `The check did not finish. ${error.message}.`,
        `Read the Worker's log. ${REPORT_IT}`,
      ),
    }));

function withTimeout(deadline?: AbortSignal): RequestInit {
  const timeout = AbortSignal.timeout(DOCTOR_LIMITS.probeMs);
  return { signal: deadline ? AbortSignal.any([timeout, deadline]) : timeout };
}

async function askAsAdmin(
  server: Connection,
  signal = AbortSignal.timeout(INSIDE_MS),
): Promise<Inside> {
  const reply = await server.fetch("/_myelin/admin/v1/doctor/inside", { signal });
  const body = (await reply.json()) as { findings: Finding[]; server: ExpectedServer };
  return withOwnScheme({ findings: body.findings, expected: body.server }, server);
}

/** Behind a proxy that ends TLS, the server believes that its own URL starts with http://. */
function withOwnScheme({ findings, expected }: Inside, { url }: Connection): Inside {
  const isSameHost = new URL(expected.url).host === new URL(url).host;
  return { findings, expected: isSameHost ? { ...expected, url } : expected };
}

async function askWithoutToken(server: Connection): Promise<Inside> {
  const reply = await server.fetch("/_matrix/key/v2/server", withTimeout());
  const { server_name: name, verify_keys: keys } = (await reply.json()) as JsonObject;
  const [first] = Object.entries((keys ?? {}) as Record<string, { key: string }>);
  if (!isServerName(name) || !first) throw new Error("It publishes no name or no key");
  const hidden = unknown("Only an admin can see this.", "Give --token.");
  return {
    findings: [
      { check: "bindings", ...hidden },
      { check: "migrations", ...hidden },
    ],
    expected: { name, url: server.url, key_id: first[0], public_key: first[1].key },
  };
}

/** Without the server's name and key, only its TLS can be checked. */
async function examineUnreachable({ url }: Connection, error: Error): Promise<Finding[]> {
  const isStopped = error instanceof ServerError && error.body.errcode && error.status >= 500;
  const unreachable: Finding = {
    check: "server",
    status: "failed",
    detail: `${url} is not serving. ${error.message}.`,
    fix: isStopped
      ? "Put right what that message names. If it names nothing, check the DB binding and read the Worker's log."
      : "Check the address, and that it leads to the Worker with no redirect. Turn off the domain's Bot Fight Mode and Browser Integrity Check.",
  };
  if (!url.startsWith("https:")) return [unreachable];
  return [unreachable, { check: "post_quantum", ...(await checkPostQuantum(url)) }];
}

const vantageUntil = (deadline?: AbortSignal): Prober => ({
  async get(url, headers) {
    try {
      const response = await fetch(url, {
        ...withTimeout(deadline),
        headers: { "User-Agent": "Myelin", ...headers },
        redirect: "manual",
      });
      return {
        status: response.status,
        headers: response.headers,
        text: await readStart(response),
      };
    } catch (error) {
      return { reason: reasonOf(error as Error), sent: true };
    }
  },
  async srvPort(hostname) {
    for (const service of ["_matrix-fed", "_matrix"]) {
      const records = await resolveSrv(`${service}._tcp.${hostname}`).catch(() => []);
      const [first] = records.toSorted((a, b) => a.priority - b.priority);
      if (first) return first.port;
    }
    return undefined;
  },
});

async function readStart({ body }: Response): Promise<string> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of (body ?? []) as AsyncIterable<Uint8Array>) {
    chunks.push(chunk);
    if ((size += chunk.length) > DOCTOR_LIMITS.replyBytes) break;
  }
  return Buffer.concat(chunks).toString();
}

const COLOURS = { ok: "green", warning: "yellow", failed: "red", unknown: "gray" } as const;

function format({ check, status, detail, fix }: Finding): string {
  const indent = " ".repeat(9);
  return [
    styleText(COLOURS[status], status.padEnd(indent.length)) + styleText("bold", CHECKS[check]),
    indent + printable(detail),
    ...(fix ? [`${indent}Fix: ${printable(fix)}`] : []),
  ].join("\n");
}
