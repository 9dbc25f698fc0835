import { isServerName } from "../../../protocol/identifiers.ts";
import { isJsonObject, textOrNothing } from "../../../protocol/json.ts";
import { failed, ok, type Verdict, warning } from "./findings.ts";
import { checkKeys } from "./keys.ts";
import { diagnose, type Examination, follow, isLocalName, objectIn } from "./probes.ts";

const LOCAL_NAME_WARNING = warning(
  "The server's name means something only on this machine.",
  "That suits a trial. To be found by others, start a server whose name is a domain of yours.",
);

const hasPort = (name: string): boolean => /:\d+$/.test(name);

const wellKnownAdvice = (url: string, home: string, content: object): string =>
  isLocalName(new URL(home).host)
    ? `Only this machine can reach ${home}. Put the server behind HTTPS at its name, and set PUBLIC_URL.`
    : `Serve ${JSON.stringify(content)} at ${url}, or add that domain to the Worker as a custom domain.`;

/** https://spec.matrix.org/v1.19/client-server-api/#well-known-uris */
export async function checkClientDiscovery(examination: Examination): Promise<Verdict> {
  const { name, url: home } = examination.expected;
  if (isLocalName(name) && !hasPort(name)) return LOCAL_NAME_WARNING;
  const url = `https://${name}/.well-known/matrix/client`;
  const fix = wellKnownAdvice(url, home, { "m.homeserver": { base_url: home } });
  const { answer, readable } = await follow(examination, url);
  const homeserver = "reason" in answer ? undefined : objectIn(answer)?.["m.homeserver"];
  const base = isJsonObject(homeserver) && URL.parse(textOrNothing(homeserver.base_url) ?? "");
  if (!base || !/^https?:$/.test(base.protocol)) return diagnose(url, answer, fix);

  const baseUrl = base.href.replace(/\/+$/, "");
  const arrival = await checkKeys(examination, baseUrl);
  if (arrival.status === "unknown") return arrival;
  if (arrival.status !== "ok") return failed(`Apps are sent to ${baseUrl}. ${arrival.detail}`, fix);
  if (readable) return ok(`Apps that look for ${name} are sent to ${baseUrl}.`);
  return failed(
    `Apps that run in a browser are not allowed to read ${url}.`,
    "Send the header Access-Control-Allow-Origin: * with that file, and with any redirect to it.",
  );
}

/**
 * Checks server discovery, and returns the origin that other servers reach, if a server answers
 * there. Unlike `discover`, it caches nothing and says which step went wrong.
 * https://spec.matrix.org/v1.19/server-server-api/#resolving-server-names
 */
export async function checkServerDiscovery(
  examination: Examination,
): Promise<{ verdict: Verdict; origin?: string }> {
  const { name, url: home } = examination.expected;
  if (isLocalName(name) && !hasPort(name)) return { verdict: LOCAL_NAME_WARNING };
  if (hasPort(name)) {
    return checkFederationVersion(
      examination,
      name,
      `Serve HTTPS at ${name}, with a certificate for that name.`,
    );
  }

  const url = `https://${name}/.well-known/matrix/server`;
  const { hostname, port } = new URL(home);
  const fix = wellKnownAdvice(url, home, { "m.server": `${hostname}:${port || 443}` });
  const { answer } = await follow(examination, url);
  const named = "reason" in answer ? undefined : objectIn(answer)?.["m.server"];
  const delegate = isServerName(named) && URL.canParse(`https://${named}`) ? named : undefined;
  const host = delegate ?? name;
  const authority = hasPort(host) ? host : `${host}:${(await examination.srvPort(host)) ?? 8448}`;
  const hint = hasPort(host)
    ? ""
    : " With no port, servers try 8448, which Cloudflare does not serve.";
  const outcome = await checkFederationVersion(examination, authority, fix + hint);
  return outcome.origin || delegate ? outcome : { verdict: diagnose(url, answer, fix) };
}

async function checkFederationVersion(
  { get, expected }: Examination,
  authority: string,
  fix: string,
): ReturnType<typeof checkServerDiscovery> {
  const origin = `https://${authority}`.replace(/:443$/, "");
  const url = `${origin}/_matrix/federation/v1/version`;
  const answer = await get(url);
  if ("reason" in answer || !objectIn(answer)?.server)
    return { verdict: diagnose(url, answer, fix) };
  return { verdict: ok(`Servers that look for ${expected.name} arrive at ${origin}.`), origin };
}
