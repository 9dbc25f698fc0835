import { PREVIEW_LIMITS } from "../platform/limits/previews.ts";
import { RemoteError } from "./errors.ts";
import { guardedFetch, type Sender } from "./outbound.ts";

/** What a web server had at a URL, or the start of it. */
export interface Resource {
  /** Where any redirects led. */
  url: URL;
  contentType: string;
  bytes: Uint8Array;
  isWhole: boolean;
}

/** Many sites give their Open Graph tags only to what calls itself a bot. */
const HEADERS = {
  "User-Agent": "Myelin (bot; link previews for Matrix)",
  Accept: "text/html, application/xhtml+xml, image/png, image/jpeg, image/webp, */*;q=0.1",
};

/** Reads as much as `bytesFor` allows for the type of reply. Throws a RemoteError on any failure. */
export async function fetchResource(
  sender: Sender,
  target: URL,
  bytesFor: (contentType: string) => number,
): Promise<Resource> {
  let url = target;
  const response = await guardedFetch(sender, target, {
    headers: HEADERS,
    timeoutMs: PREVIEW_LIMITS.fetchMs,
    maxBytes: Infinity,
    onRedirect: (next) => (url = next),
  });
  if (!response.ok) {
    await response.body?.cancel();
    // A web server's status means nothing to a Matrix client, so none is passed on.
    throw new RemoteError(target.host, "malformed");
  }
  const contentType = response.headers.get("Content-Type") ?? "";
  const maxBytes = bytesFor(contentType);
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of (response.body ?? []) as AsyncIterable<Uint8Array>) {
    chunks.push(chunk);
    size += chunk.byteLength;
    if (size > maxBytes) break;
  }
  const bytes = Buffer.concat(chunks, Math.min(size, maxBytes));
  return { url, contentType, bytes, isWhole: size <= maxBytes };
}
