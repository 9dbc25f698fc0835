// https://ogp.me/
import { scanPage } from "./scan-page.ts";

const MAX_PROPERTIES = 50;
const MAX_TEXT_LENGTH = 500;
/** Enough raw text for a whole value, even if most of it is indentation. */
const RAW_TEXT_LENGTH = 20 * MAX_TEXT_LENGTH;

/**
 * The properties that go to the client. Image, video and audio are left out: the server describes
 * the image itself, and a client must not be led to fetch from the site.
 */
const RETURNED_PROPERTIES = /^(?:og:(?!image|video|audio)|article:|profile:)/;

/** What one source says about a link. */
export interface Summary {
  properties: Record<string, string>;
  imageUrl?: URL;
}

export interface PageSummary {
  /** What the page's tags ask for. */
  tagged: Summary;
  /** What its content suggests. */
  guessed: Summary;
  oEmbedUrl?: URL;
}

/** Shortens each value, and leaves out those that are blank. */
export function summaryOf(values: Record<string, string | undefined>, imageUrl?: URL): Summary {
  const tidied = Object.entries(values).map(([name, value = ""]) => [name, tidy(value)] as const);
  return { properties: Object.fromEntries(tidied.filter(([, value]) => value !== "")), imageUrl };
}

function tidy(text: string): string {
  const characters = Array.from(text.slice(0, RAW_TEXT_LENGTH).replaceAll(/\s+/g, " ").trim());
  const kept = characters.slice(0, MAX_TEXT_LENGTH).join("").toWellFormed();
  return characters.length > MAX_TEXT_LENGTH ? `${kept}…` : kept;
}

/** Takes from `fallback` whatever `summary` lacks. */
export const fillGaps = (summary: Summary, fallback: Summary | undefined): Summary => ({
  properties: { ...fallback?.properties, ...summary.properties },
  imageUrl: summary.imageUrl ?? fallback?.imageUrl,
});

export const resolveLink = (link: string | undefined, base: URL): URL | undefined =>
  (link && URL.parse(link, base.href)) || undefined;

export async function summarisePage(html: string, url: URL): Promise<PageSummary> {
  const page = await scanPage(html);
  const base = resolveLink(page.base, url) ?? url;
  const firstOf = (...names: string[]): string | undefined =>
    names.map((name) => page.tags.get(name)).find(Boolean);
  const tagged = {
    ...Object.fromEntries(
      [...page.tags].filter(([name]) => RETURNED_PROPERTIES.test(name)).slice(0, MAX_PROPERTIES),
    ),
    "og:title": firstOf("og:title", "twitter:title"),
    "og:description": firstOf("og:description", "twitter:description", "description"),
  };
  const image = firstOf("og:image", "og:image:url", "twitter:image", "twitter:image:src");
  const guessed = {
    "og:title": page.title || page.heading,
    "og:description": page.paragraphs || page.other,
  };
  return {
    tagged: summaryOf(tagged, resolveLink(image, base)),
    guessed: summaryOf(guessed, resolveLink(page.picture, base)),
    oEmbedUrl: resolveLink(page.oEmbed, base),
  };
}
