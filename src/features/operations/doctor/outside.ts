import { checkClientDiscovery, checkServerDiscovery } from "./discovery.ts";
import { type Finding, unknown, type Verdict } from "./findings.ts";
import { checkKeys } from "./keys.ts";
import type { Examination } from "./probes.ts";
import { checkSignedRequest } from "./signed-request.ts";

/**
 * The checks that look at a server as clients and other servers do. `checkTls` is given each HTTPS
 * origin that they use.
 */
export async function examineFromOutside(
  examination: Examination,
  checkTls: (origin: string) => Promise<Verdict>,
): Promise<Finding[]> {
  const { url } = examination.expected;
  const [client, { verdict: server, origin = url }] = await Promise.all([
    checkClientDiscovery(examination),
    checkServerDiscovery(examination),
  ]);
  const secure = [...new Set([url, origin])].filter((each) => each.startsWith("https:"));
  const [keys, signed, ...tls] = await Promise.all([
    checkKeys(examination, origin),
    checkSignedRequest(examination, origin),
    ...secure.map(checkTls),
  ]);
  if (secure.length === 0) tls.push(unknown(`${url} is plain HTTP, so it has no handshake.`));
  return [
    { check: "client_discovery", ...client },
    { check: "server_discovery", ...server },
    { check: "keys", ...keys },
    { check: "signed_request", ...signed },
    ...tls.map((verdict): Finding => ({ check: "post_quantum", ...verdict })),
  ];
}
