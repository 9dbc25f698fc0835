// https://oembed.com/
import { decodeHTMLStrict } from "entities/decode";
import * as z from "zod";
import { resolveLink, type Summary, summaryOf } from "./open-graph.ts";
import { scanPage } from "./scan-page.ts";

/** Sites whose pages may tell a server nothing, or turn it away. `links` matches a host and path. */
const PROVIDERS = [
  {
    links:
      /^(?:(?:www\.|m\.|music\.)?youtube\.com\/(?:watch$|playlist$|shorts\/|live\/)|youtu\.be\/.)/,
    endpoint: "https://www.youtube.com/oembed",
  },
  {
    links: /^(?:www\.|mobile\.)?(?:x|twitter)\.com\/\w+\/status\//,
    endpoint: "https://publish.x.com/oembed",
  },
  {
    links: /^(?:www\.|old\.)?reddit\.com\/r\/\w+\/comments\//,
    endpoint: "https://www.reddit.com/oembed",
  },
  {
    links: /^(?:www\.)?tiktok\.com\/@[\w.]+\/video\//,
    endpoint: "https://www.tiktok.com/oembed",
  },
];

/** Where to ask about a link without fetching its page, if it belongs to one of those sites. */
export function findProviderUrl({ host, pathname, href }: URL): URL | undefined {
  const provider = PROVIDERS.find(({ links }) => links.test(host + pathname));
  const query = new URLSearchParams({ url: href, format: "json" }).toString();
  return provider && new URL(`${provider.endpoint}?${query}`);
}

/** Providers send null or false for what they lack. */
const text = z.string().catch("");

const oEmbedReply = z.object({
  type: z.enum(["photo", "video", "link", "rich"]),
  title: text,
  author_name: text,
  provider_name: text,
  url: text,
  thumbnail_url: text,
  html: text,
});

function readReply(json: string): z.output<typeof oEmbedReply> | undefined {
  try {
    return oEmbedReply.parse(JSON.parse(json));
  } catch {
    return undefined;
  }
}

/** Returns undefined for what is not oEmbed. Of the embedded HTML, only the text is passed on. */
export async function summariseOEmbed(json: string, url: URL): Promise<Summary | undefined> {
  const reply = readReply(json);
  if (!reply) return undefined;
  const values = {
    // A title should be plain text, but WordPress escapes it.
    "og:title": decodeHTMLStrict(reply.title || reply.author_name),
    "og:description": (await scanPage(reply.html)).paragraphs,
    "og:site_name": reply.provider_name,
  };
  const image = reply.thumbnail_url || (reply.type === "photo" ? reply.url : undefined);
  return summaryOf(values, resolveLink(image, url));
}
