// Fetches web pages, oEmbed and images for URL previews.
import { withBuffer } from "../platform/byte-source.ts";
import { RemoteError } from "./errors.ts";
import { guardedFetch, type Sender } from "./outbound.ts";

/** The timeout for each resource: a page, its oEmbed or its image. */
const FETCH_TIMEOUT_MS = 10_000;

/** What a web server had at a URL, or the start of it. */
export interface Resource {
  /** The URL after any redirects. */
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

/**
 * Fetches a URL, and passes `use` as many bytes as `bytesFor` allows for the content type. Until
 * `use` returns, the bytes count against the holder's share of memory. Throws a RemoteError if the
 * fetch fails.
 */
export async function fetchResource<Result>(
  sender: Sender,
  target: URL,
  { holder, bytesFor }: { holder: string; bytesFor: (contentType: string) => number },
  use: (resource: Resource) => Promise<Result>,
): Promise<Result> {
  let url = target;
  const response = await guardedFetch(sender, target, {
    headers: HEADERS,
    timeoutMs: FETCH_TIMEOUT_MS,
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
  const chunks = (response.body ?? new Blob().stream()) as AsyncIterable<Uint8Array>;
  // Reading one byte more shows whether the resource is whole.
  return withBuffer(chunks, { holder, bytes: maxBytes + 1 }, (read) =>
    use({ url, contentType, bytes: read.subarray(0, maxBytes), isWhole: read.length <= maxBytes }),
  );
}
