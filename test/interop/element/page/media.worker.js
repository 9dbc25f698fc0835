// The UI asks for media at the legacy URLs, since an <img> cannot send a token. As in Element Web,
// a service worker turns those requests into authenticated ones.
const LEGACY = /^\/_matrix\/media\/v3\/(?=download\/|thumbnail\/)/;

async function fetchWithToken(url, clientId) {
  const { port1, port2 } = new MessageChannel();
  (await self.clients.get(clientId)).postMessage("token", [port2]);
  const { data: token } = await new Promise((resolve) => (port1.onmessage = resolve));
  url.pathname = url.pathname.replace(LEGACY, "/_matrix/client/v1/media/");
  return fetch(url, { headers: { Authorization: `Bearer ${token}` } });
}

self.addEventListener("activate", (event) => event.waitUntil(self.clients.claim()));
self.addEventListener("fetch", (event) => {
  const url = new URL(event.request.url);
  if (LEGACY.test(url.pathname)) event.respondWith(fetchWithToken(url, event.clientId));
});
