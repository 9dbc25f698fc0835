import { readFileSync } from "node:fs";
import sharp from "sharp";
import { beforeAll, expect, inject, test } from "vitest";
import { ok, type Server, startServer, type User } from "../../support/index.ts";
import { Listener } from "../../support/peer/listener.ts";

const PREVIEW = "/_matrix/client/v1/media/preview_url";
const SITE = "https://site.example";

const site = new Listener();
let server: Server;
let alice: User;
let picture: Buffer;
let pages = 0;

function serve(body: string | Buffer, type = "text/html", target = `/pages/${++pages}`): string {
  site.on(
    "GET",
    target,
    () => new Response(Buffer.from(body), { headers: { "content-type": type } }),
  );
  return SITE + target;
}

function redirectTo(location: string): string {
  const target = `/moved-${++pages}`;
  site.on("GET", target, () => new Response(null, { status: 302, headers: { location } }));
  return SITE + target;
}

const preview = (url: string) => ok(alice.get(PREVIEW, { url }));
const download = (mxc: string) => alice.get(`/_matrix/client/v1/media/download/${mxc.slice(6)}`);
const withImage = (url: string) =>
  `<title>Title</title><meta property="og:image" content="${url}">`;

// The guard is on. A public name stands for the site on loopback, so the network lets that through.
beforeAll(async () => {
  const tlsOptions = { trustedCertificates: [readFileSync(inject("tls").caFile, "utf8")] };
  server = await startServer({
    vars: { URL_PREVIEWS: "true" },
    worker: { serviceBindings: { PUBLIC_NETWORK: { network: { allow: ["local"], tlsOptions } } } },
  });
  await site.start();
  await server.standIn("site.example", site);
  alice = await server.register("alice");
  const create = { width: 279, height: 129, channels: 3, background: "teal" } as const;
  picture = await sharp({ create }).png().toBuffer();
  serve(picture, "image/png", "/pages/picture.png");
});

test("the capabilities say that previews are on", async () => {
  const { capabilities } = await ok(alice.get("/capabilities"));
  expect(capabilities["io.element.msc4452.preview_url"]).toEqual({ enabled: true });
});

test("gives a page's properties, with its image as media, by either path and from a cache", async () => {
  const url = redirectTo(
    serve(`<title>Other</title><meta property="og:title" content="The Rock">
      <meta property="og:type" content="video.movie"><meta property="og:image" content="picture.png">
      <meta property="og:image:width" content="1"><meta property="og:video" content="${SITE}/v">
      <meta property="matrix:image:size" content="1">`),
  );
  const first = await preview(url);
  expect(first).toEqual({
    "og:title": "The Rock",
    "og:type": "video.movie",
    "og:image": expect.stringMatching(/^mxc:\/\/localhost\//),
    "og:image:type": "image/png",
    "og:image:width": 279,
    "og:image:height": 129,
    "matrix:image:size": picture.length,
  });
  expect(Buffer.from((await download(first["og:image"])).bytes)).toEqual(picture);
  expect(await server.query("SELECT * FROM media_usage")).toEqual([]);

  const fetched = site.received.length;
  const again = alice.get("/_matrix/media/v3/preview_url", { url: `${url}#part`, ts: 1 });
  expect(await ok(again)).toEqual(first);
  expect(site.received).toHaveLength(fetched);
});

test.for([
  ["<title>\n A &amp; B&nbsp;&mdash; </title><svg><title>Icon</title></svg>", "A & B —", undefined],
  ['<META NAME="Description" CONTENT="&quot;Hi&#33;&quot;"><p>Text', undefined, '"Hi!"'],
  ['<meta name="twitter:title" content="Card"><title>Page</title>', "Card", undefined],
  ['<meta property="og:title" content=""><title>Page</title>', "Page", undefined],
  [
    "<p>One <b>two</b><script>code()</script></p><p>three<br>four</p>",
    undefined,
    "One two three four",
  ],
  [`<title>${"😀".repeat(600)}</title>`, `${"😀".repeat(500)}…`, undefined],
  [`<title>Long</title><!--${"x".repeat(2_100_000)}--><p>Unread</p>`, "Long", undefined],
])("finds a title and a description in page %#", async ([html = "", title, description]) => {
  expect(await preview(serve(html))).toEqual({ "og:title": title, "og:description": description });
});

const titled = (hex: string, head = "") =>
  Buffer.concat([Buffer.from(`${head}<title>`), Buffer.from(hex, "hex"), Buffer.from("</title>")]);

test.for([
  [
    "the header",
    "text/html; charset=windows-1251",
    titled("ccc8d0", "<meta charset=utf-8>"),
    "МИР",
  ],
  ["a meta tag", "text/html", titled("93fa967b", '<meta charset="Shift_JIS">'), "日本"],
  [
    "http-equiv",
    "text/html; charset=nonsense",
    titled("d6d0cec4", '<meta http-equiv="Content-Type" content="text/html; charset=gb2312">'),
    "中文",
  ],
  ["a byte order mark", "text/html", Buffer.from("\ufeff<title>Ωμέγα</title>", "utf16le"), "Ωμέγα"],
  ["valid UTF-8", "text/html", titled("636166c3a9"), "café"],
  ["invalid UTF-8", "text/html", titled("636166e9"), "café"],
] as const)("takes the encoding from %s", async ([, type, bytes, title]) => {
  expect(await preview(serve(bytes, type))).toEqual({ "og:title": title });
});

test("previews an image as itself, and any other file as nothing", async () => {
  const image = await preview(serve(picture, "application/octet-stream"));
  expect(image).toMatchObject({ "og:image:type": "image/png", "og:image:width": 279 });
  expect(await preview(serve("%PDF", "application/pdf"))).toEqual({});
});

test("leaves out an image that is missing, too large, broken or not a bitmap", async () => {
  for (const image of [
    `${SITE}/missing.png`,
    serve(Buffer.concat([picture], 5_000_001), "image/png"),
    serve(Buffer.from("ffd8ff00", "hex"), "image/jpeg"),
    serve('<svg width="1" height="1"></svg>', "image/svg+xml"),
    "data:image/png;base64,AAAA",
  ]) {
    expect(await preview(serve(withImage(image)))).toEqual({ "og:title": "Title" });
  }
});

test("reaches no private address, whether directly, by a redirect or for an image", async () => {
  serve("<title>Secret</title>", "text/html", "/private");
  const hidden = `${site.url}/private`;
  for (const url of [hidden, redirectTo(redirectTo(hidden))]) {
    expect(await alice.get(PREVIEW, { url })).toBeRefused(502, "M_UNKNOWN");
  }
  expect(await preview(serve(withImage(hidden)))).toEqual({ "og:title": "Title" });
  expect(site.requestsTo("/private")).toEqual([]);
});

test("refuses what is not a web address, and hides a site's own status", async () => {
  for (const url of ["ftp://site.example/", "site.example", `${SITE}/${"x".repeat(5000)}`]) {
    expect(await alice.get(PREVIEW, { url })).toBeRefused(400, "M_INVALID_PARAM");
  }
  site.on("GET", "/members", () => new Response("Sign in", { status: 401 }));
  expect(await alice.get(PREVIEW, { url: `${SITE}/members` })).toBeRefused(502, "M_UNKNOWN");
});

test("fetches an old preview again, and deletes its image", async () => {
  await server.query("DELETE FROM url_previews");
  const url = serve(withImage("picture.png"));
  const old = (await preview(url))["og:image"];
  await server.query("UPDATE url_previews SET fetched_at = 1");
  const fresh = (await preview(url))["og:image"];
  await expect.poll(() => server.query("SELECT 1 FROM url_previews")).toHaveLength(1);
  expect(await download(old)).toBeRefused(404, "M_NOT_FOUND");
  expect((await download(fresh)).status).toBe(200);
});
