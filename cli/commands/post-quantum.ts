// The doctor's check that a server's TLS agrees on a post-quantum key exchange.
import { once } from "node:events";
import net from "node:net";
import tls from "node:tls";
import {
  failed,
  ok,
  unknown,
  type Verdict,
} from "../../src/features/operations/doctor/findings.ts";
import { DOCTOR_LIMITS } from "../../src/platform/limits/operations.ts";
import { reasonOf } from "../client/connection.ts";
import { isLoopback } from "../launcher/ports.ts";

const GROUP = "X25519MLKEM768";

/** Offers one group, in the only version of TLS that has it, so success can mean nothing else. */
const POST_QUANTUM = { ecdhCurve: GROUP, minVersion: "TLSv1.3" } as const;
const CLASSICAL = { ecdhCurve: "X25519:P-256:P-384" };

/** Resolves with the reason if the handshake fails. It sends no data. */
async function tryHandshake(url: URL, offer: tls.SecureContextOptions): Promise<Error | undefined> {
  const host = url.hostname.replace(/^\[(.+)\]$/, "$1");
  const socket = tls.connect({
    ...offer,
    host,
    port: Number(url.port || 443),
    servername: net.isIP(host) ? undefined : host,
    // Except on loopback, a wrong certificate may mean that the handshake was with some proxy.
    rejectUnauthorized: !(host === "localhost" || (net.isIP(host) && isLoopback(host))),
  });
  try {
    await once(socket, "secureConnect", { signal: AbortSignal.timeout(DOCTOR_LIMITS.probeMs) });
    return undefined;
  } catch (error) {
    return error as Error;
  } finally {
    socket.destroy();
  }
}

function canOffer(): boolean {
  try {
    tls.createSecureContext(POST_QUANTUM);
    return true;
  } catch {
    return false;
  }
}

export async function checkPostQuantum(origin: string): Promise<Verdict> {
  if (!canOffer()) {
    return unknown(`Node ${process.versions.node} cannot offer ${GROUP}.`, "Use Node 24.");
  }
  const url = new URL(origin);
  const refusal = await tryHandshake(url, POST_QUANTUM);
  if (!refusal) return ok(`${origin} agreed on ${GROUP} in a handshake.`);
  // Only an alert is the server's own answer. A dropped connection could be anybody's doing.
  const isAlert = /ALERT/.test((refusal as NodeJS.ErrnoException).code ?? "");
  const other = isAlert ? await tryHandshake(url, CLASSICAL) : refusal;
  if (other) return unknown(`No handshake with ${origin} was completed: ${reasonOf(other)}.`);
  return failed(
    `${origin} refused ${GROUP}, and accepted a classical key agreement.`,
    "On Cloudflare, turn on TLS 1.3 under the domain's edge certificates. Any other proxy needs TLS 1.3 and that group, as in OpenSSL 3.5.",
  );
}
