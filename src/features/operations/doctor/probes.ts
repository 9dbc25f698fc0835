// The checks from outside run both in the Worker and in the `myelin` command, so they use no binding.
import { isJsonObject, type JsonObject } from "../../../protocol/json.ts";
import { failed, quote, unknown, type Verdict } from "./findings.ts";

const MAX_REDIRECTS = 5;

/** The server that the checks expect to reach, as it describes itself. */
export interface ExpectedServer {
  name: string;
  /** An origin that is known to lead to the server. */
  url: string;
  key_id: string;
  public_key: string;
  /** The server's signature for `ECHO_URI`, which only an admin is given. */
  authorization?: string;
}

export interface Answer {
  status: number;
  headers: Headers;
  text: string;
}

/** Why there was no answer. If the request was never sent, that says nothing of the server. */
export interface NoAnswer {
  reason: string;
  sent: boolean;
}

/** How to reach the network from where the doctor runs. */
export interface Prober {
  /** Follows no redirect. */
  get: (url: string, headers?: Record<string, string>) => Promise<Answer | NoAnswer>;
  srvPort: (hostname: string) => Promise<number | undefined>;
}

export interface Examination extends Prober {
  expected: ExpectedServer;
}

export const isLocalName = (name: string): boolean => /^(localhost|127\.0\.0\.1)(:|$)/.test(name);

export function objectIn({ status, text }: Answer): JsonObject | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return status === 200 && isJsonObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** The last answer of a chain of redirects, and whether a browser could have followed it. */
export async function follow(
  { get }: Prober,
  first: string,
): Promise<{ answer: Answer | NoAnswer; readable: boolean }> {
  let url = first;
  let readable = true;
  for (let hops = 0; ; hops++) {
    const answer = await get(url);
    if ("reason" in answer) return { answer, readable };
    readable &&= answer.headers.get("Access-Control-Allow-Origin") === "*";
    const location = answer.status >= 300 && answer.status < 400 && answer.headers.get("Location");
    const next = location ? URL.parse(location, url) : null;
    if (next?.protocol !== "https:" || hops === MAX_REDIRECTS) return { answer, readable };
    url = next.href;
  }
}

/** The verdict on a URL that did not give what it should. `fix` is for when nothing else explains it. */
export function diagnose(url: string, answer: Answer | NoAnswer, fix: string): Verdict {
  if ("reason" in answer) {
    return answer.sent
      ? failed(
          `${url} gave no answer: ${answer.reason}.`,
          `Check that host's DNS and certificate. ${fix}`,
        )
      : unknown(`${url} was not tried: ${answer.reason}.`, "Run myelin doctor from a terminal.");
  }
  const { status, headers, text } = answer;
  if (headers.has("CF-Mitigated") || (status === 403 && !text.includes('"errcode"'))) {
    return failed(
      `A firewall or a bot check stopped the request for ${url}.`,
      "In the domain's security settings, turn off Bot Fight Mode and Browser Integrity Check, and exempt /_matrix/ and /.well-known/ from every challenge.",
    );
  }
  const what = status === 200 ? quote(text) : `status ${status}`;
  return failed(`${url} answered with ${what}.`, fix);
}
