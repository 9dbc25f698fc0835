// The doctor checks that a deployment works, and that clients and other servers can reach it.
import type { Server } from "../../../core/server/server.ts";
import { DOCTOR_LIMITS } from "../../../platform/limits/operations.ts";
import { type Failure, ignoreRemoteError, RemoteError } from "../../../remote/errors.ts";
import { guardedFetch } from "../../../remote/outbound.ts";
import { fetchSrvPort } from "../../../remote/srv.ts";
import { type Finding, ok, unknown, type Verdict } from "./findings.ts";
import { examineFromInside } from "./inside.ts";
import { examineFromOutside } from "./outside.ts";
import type { ExpectedServer, Prober } from "./probes.ts";
import { signEcho } from "./signed-request.ts";

const REASONS: Record<Failure, string> = {
  denied: "the allow and deny lists rule it out",
  refused: "the server may not call private addresses",
  unreachable: "the name, the connection or the certificate failed",
  timeout: "it took too long",
  "too-large": "the reply was too large",
  malformed: "the reply was malformed",
};

const proberFor = (server: Server): Prober => ({
  async get(url, headers) {
    try {
      const response = await guardedFetch(server, url, {
        headers,
        redirect: "manual",
        timeoutMs: DOCTOR_LIMITS.probeMs,
        maxBytes: DOCTOR_LIMITS.replyBytes,
      });
      return { status: response.status, headers: response.headers, text: await response.text() };
    } catch (error) {
      if (!(error instanceof RemoteError)) throw error;
      const { failure = "unreachable" } = error;
      return { reason: REASONS[failure], sent: failure !== "refused" };
    }
  },
  srvPort: (hostname) => fetchSrvPort(server, hostname).catch(ignoreRemoteError),
});

/**
 * A Worker can neither choose nor see the groups of a handshake. Cloudflare's edge does say which
 * one a connection used, but a classical one may only mean that the Worker offered no other.
 */
async function askEdge({ get }: Prober, origin: string): Promise<Verdict> {
  const answer = await get(`${origin}/cdn-cgi/trace`);
  if ("text" in answer && answer.status === 200 && /^kex=X25519MLKEM768$/m.test(answer.text)) {
    return ok(`${origin} reports that it agreed on X25519MLKEM768 with this Worker.`);
  }
  return unknown(
    `A Worker cannot choose what its handshake with ${origin} offers.`,
    `Run myelin doctor --url ${origin}, which makes the handshake itself.`,
  );
}

export const describeExpectedServer = (
  { name, signingKey }: Server,
  url: string,
): ExpectedServer => ({
  name,
  url,
  key_id: signingKey.keyId,
  public_key: signingKey.publicKey,
  authorization: signEcho(signingKey),
});

/** Runs every check from within the Worker. `url` is an origin that leads to the server. */
export async function examine(server: Server, url: string): Promise<Finding[]> {
  const examination = { ...proberFor(server), expected: describeExpectedServer(server, url) };
  const findings = await Promise.all([
    examineFromInside(server),
    examineFromOutside(examination, (origin) => askEdge(examination, origin)),
  ]);
  return findings.flat();
}
