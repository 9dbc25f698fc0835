const LOOPBACK = /^(localhost|127\.\d+\.\d+\.\d+|\[::1\])$/;
const REDIRECTS = new Set([301, 302, 303, 307, 308]);
const MAX_REDIRECTS = 20;

/**
 * Sends a request only if it is for loopback; any other host looks unreachable.
 * Redirects are followed here, so that each hop is checked.
 */
export async function fetchLoopback(
  request: Request,
  send: (request: Request) => Promise<Response>,
  hops = 0,
): Promise<Response> {
  const { hostname } = new URL(request.url);
  if (!LOOPBACK.test(hostname)) {
    throw new Error(`Network connection lost. Tests reach loopback only, not ${hostname}.`);
  }
  if (request.redirect !== "follow") return send(request);

  const body = request.body && (await request.arrayBuffer());
  const { url, method, headers, signal } = request;
  const response = await send(
    new Request(url, { method, headers, signal, body, redirect: "manual" }),
  );
  const location = response.headers.get("location");
  if (!REDIRECTS.has(response.status) || location === null) return response;
  await response.body?.cancel();
  if (hops === MAX_REDIRECTS) throw new TypeError("Too many redirects.");
  const resent = response.status >= 307 || (response.status !== 303 && method !== "POST");
  const next = { headers, signal, ...(resent && { method, body }) };
  return fetchLoopback(new Request(new URL(location, url), next), send, hops + 1);
}
