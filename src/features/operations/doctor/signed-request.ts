import { signedBytes, type SigningKey, verifyBytes } from "../../../protocol/signing.ts";
import { parseXMatrix, type SignedRequest, signRequest } from "../../../protocol/x-matrix.ts";
import { failed, ok, quote, unknown, type Verdict } from "./findings.ts";
import { diagnose, type Examination, objectIn } from "./probes.ts";

export const ECHO_PATH = "/_matrix/federation/unstable/myelin/echo";

/**
 * A URI with each kind of escape that proxies alter: a slash, an unreserved character, lower case.
 */
const ECHO_URI = `${ECHO_PATH}/%21a%2Fb%7Ec%2Dd%3ae?f=%24g%2Bh%7E`;

const toItself = ({ serverName }: SigningKey, uri: string): SignedRequest => ({
  method: "GET",
  uri,
  origin: serverName,
  destination: serverName,
});

export const signEcho = (key: SigningKey): string => signRequest(toItself(key, ECHO_URI), key);

/**
 * Reports the URI that arrived, and whether this server signed it. Only the server's own key is
 * tried, so a stranger cannot make it fetch keys.
 */
export function echo(key: SigningKey, uri: string, authorization: string): object {
  const [header] = parseXMatrix(authorization);
  const bytes = signedBytes(toItself(key, uri));
  return { uri, signed: verifyBytes(bytes, header?.signature ?? "", key.publicKey) };
}

export async function checkSignedRequest(
  { get, expected: { authorization } }: Examination,
  base: string,
): Promise<Verdict> {
  const url = base + ECHO_URI;
  const answer = await get(url, authorization ? { Authorization: authorization } : {});
  if ("reason" in answer) return unknown(`No request reached ${base}: ${answer.reason}.`);
  const arrived = objectIn(answer);
  const leaveAlone =
    "In the domain's rules, turn off URL normalisation. Have any other proxy pass paths on without decoding them.";
  if (!arrived) return diagnose(url, answer, leaveAlone);
  if (arrived.uri !== ECHO_URI) {
    return failed(
      `${quote(ECHO_URI)} arrived as ${quote(arrived.uri)}, so other servers' signatures will not match.`,
      leaveAlone,
    );
  }
  if (arrived.signed === true) return ok("A signed request with escapes arrived unchanged.");
  if (!authorization) {
    return unknown("Escapes arrive unchanged, but it takes an admin to sign.", "Give --token.");
  }
  return failed(
    "The path arrived unchanged, but its signature did not arrive or did not match.",
    "Remove any rule or access policy that changes the Authorization header under /_matrix/.",
  );
}
