import { verifyKeyDocument } from "../../../protocol/server-keys.ts";
import { failed, ok, quote, type Verdict } from "./findings.ts";
import { diagnose, type Examination, objectIn } from "./probes.ts";

const NO_CACHING_ADVICE = "Remove any rule that caches or rewrites replies under /_matrix/.";

/** Whether this very server answers at `base`, with keys that others would accept. */
export async function checkKeys({ get, expected }: Examination, base: string): Promise<Verdict> {
  const url = `${base}/_matrix/key/v2/server`;
  const answer = await get(url);
  const published = "reason" in answer ? undefined : objectIn(answer);
  if (!published) return diagnose(url, answer, "Send every path under /_matrix/ to the Worker.");

  const repoint = `Point ${expected.name}'s /.well-known/matrix/server at ${expected.url}.`;
  if (published.server_name !== expected.name) {
    return failed(`${base} is another server, named ${quote(published.server_name)}.`, repoint);
  }
  const document = verifyKeyDocument(published, Date.now());
  if (!document) return failed(`The signature on the keys at ${url} is wrong.`, NO_CACHING_ADVICE);
  const isOurs = document.keys.some(
    ({ keyId, publicKey, retired }) =>
      keyId === expected.key_id && publicKey === expected.public_key && !retired,
  );
  if (!isOurs) {
    return failed(
      `${base} has this server's name but other keys, so it is an older or a second deployment.`,
      repoint,
    );
  }
  if (document.validUntil < Date.now())
    return failed(`The keys at ${url} have expired.`, NO_CACHING_ADVICE);
  return ok(`${base} publishes this server's key, ${expected.key_id}, correctly signed.`);
}
