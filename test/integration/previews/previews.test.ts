import { readFileSync } from "node:fs";
import sharp from "sharp";
import { beforeAll, describe, expect, inject, test } from "vitest";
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
const serveJson = (body: object) => serve(JSON.stringify(body), "application/json");
const oEmbedLink = (url: string) =>
  `<link rel="alternate" type="application/json+oEmbed" href="${url}">`;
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
  [
    "<svg><title>Icon</title></svg><h1> </h1><h2>One<br>two</h2><h1>Later</h1><p>Text",
    "One two",
    "Text",
  ],
  [
    "<li>a</li><blockquote>b</blockquote>c<h2>Head</h2>d<div>e</div>f<hr>g<b>h</b>",
    "Head",
    "a b c d e f gh",
  ],
  ["<title>Page</title><h1>Heading</h1>By Ann<p>Text</p><footer><p>Cookies", "Page", "Text"],
  [
    `<style>a {}</style><nav><h1>Menu</h1></nav>${"\n <i></i>".repeat(12_000)}
     <div>One &amp; <b>t</b>wo</div><div hidden>No</div><ul><li>three<li>four</ul>`,
    undefined,
    "One & two three four",
  ],
  [`<h1>Busy</h1>${"<br>".repeat(50_000)}<p>Unread`, "Busy", undefined],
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

test.for([
  `<nav><img src="logo.png"></nav><img src="pixel.png" width="1" height="1"><img><img src="a.svg?2">
   <img src="data:image/png;base64,AAAA"><img src="picture.png" width="50%"><img src="later.png">`,
  '<img src="logo.png"><main><aside><img src="advert.png"></aside><img src="picture.png"></main>',
  '<img src="first.png"><meta name="twitter:image" content="picture.png">',
])("finds the picture in page %#", async (html) => {
  expect(await preview(serve(html))).toMatchObject({ "og:image:width": 279 });
});

describe("oEmbed", () => {
  const VIDEO = {
    type: "video",
    title: "Tom &amp; Jerry",
    author_name: null,
    provider_name: "Site",
    thumbnail_url: "picture.png",
    html: '<iframe src="https://site.example/player"><p>No frames</p></iframe>',
  };

  test("fills in for a page's tags, ahead of its content", async () => {
    const link = oEmbedLink(`${serveJson(VIDEO)}?a=1&amp;b=2`);
    expect(await preview(serve(`<title>Page</title>${link}<p>Text<img src="logo.png">`))).toEqual({
      "og:title": "Tom & Jerry",
      "og:description": "Text",
      "og:site_name": "Site",
      "og:image": expect.stringMatching(/^mxc:/),
      "og:image:type": "image/png",
      "og:image:width": 279,
      "og:image:height": 129,
      "matrix:image:size": picture.length,
    });
    expect(site.received.at(-2)?.uri).toMatch(/\?a=1&b=2$/);

    const tag = '<meta property="og:title" content="Tagged">';
    const photo = oEmbedLink(serveJson({ type: "photo", title: "Photo", url: "picture.png" }));
    expect(await preview(serve(tag + photo))).toMatchObject({
      "og:title": "Tagged",
      "og:image:width": 279,
    });

    await preview(serve(tag + withImage("picture.png") + oEmbedLink("/needless")));
    expect(site.requestsTo("/needless")).toEqual([]);
  });

  test("is passed over if it is missing, malformed or too large", async () => {
    for (const url of [
      `${SITE}/missing.json`,
      serve("<oembed/>", "text/xml"),
      serveJson({ title: "Not found" }),
      serveJson({ ...VIDEO, html: "x".repeat(100_000) }),
      "data:application/json,{}",
    ]) {
      const page = serve(`<title>Title</title>${oEmbedLink(url)}`);
      expect(await preview(page)).toEqual({ "og:title": "Title" });
    }
  });

  test.for([
    ["https://youtu.be/abc?t=1", "www.youtube.com"],
    ["https://m.youtube.com/watch?v=abc&list=d", "www.youtube.com"],
    ["https://twitter.com/ann/status/1", "publish.x.com"],
    ["https://old.reddit.com/r/cats/comments/abc/a_cat/", "www.reddit.com"],
    ["https://www.tiktok.com/@ann.b/video/1", "www.tiktok.com"],
  ] as const)("of %s comes from %s", async ([url, provider]) => {
    await server.cutOff("*");
    await server.standIn(provider, site);
    const html =
      '<blockquote><p>A &lt;b&gt; <a href="/a">cat</a></p>Ann</blockquote><script>a()</script>';
    serve(
      JSON.stringify({ type: "rich", author_name: "Ann", html }),
      "application/json",
      "/oembed",
    );

    expect(await preview(url)).toEqual({ "og:title": "Ann", "og:description": "A <b> cat" });
    expect(site.received.at(-1)?.uri).toBe(`/oembed?url=${encodeURIComponent(url)}&format=json`);
  });

  test("gives way to the page if its provider refuses", async () => {
    await server.cutOff("*");
    await server.standIn("www.youtube.com", site);
    site.on("GET", "/oembed", () => new Response("Private video", { status: 401 }));
    serve("<title>Page</title>", "text/html", "/watch");
    expect(await preview("https://www.youtube.com/watch?v=a")).toEqual({ "og:title": "Page" });
  });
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

test("reaches no private address, whether directly, by a redirect, for an image or for oEmbed", async () => {
  serve("<title>Secret</title>", "text/html", "/private");
  const hidden = `${site.url}/private`;
  for (const url of [hidden, redirectTo(redirectTo(hidden))]) {
    expect(await alice.get(PREVIEW, { url })).toBeRefused(502, "M_UNKNOWN");
  }
  for (const html of [
    withImage(hidden),
    `<title>Title</title><img src="${hidden}">`,
    `<title>Title</title>${oEmbedLink(hidden)}`,
    oEmbedLink(serveJson({ type: "link", title: "Title", thumbnail_url: hidden })),
  ]) {
    expect(await preview(serve(html))).toEqual({ "og:title": "Title" });
  }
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
