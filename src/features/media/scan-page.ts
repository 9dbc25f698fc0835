// Reads from a page's markup everything that a preview could be made of.
import { decodeHTML, decodeHTMLAttribute } from "entities/decode";

const MAX_TAG_NAME_LENGTH = 64;
/** Enough source text for a preview, even if most of it is character references. */
const RAW_TEXT_LENGTH = 10_000;
/** Each element and each piece of text costs calls from the parser, so a scan ends at this many. */
const MAX_NODES = 50_000;
/** An image that declares a shorter side is an icon or a tracking pixel. */
const MIN_PICTURE_SIDE = 64;

const WANTED_TAGS = /^(?:og|article|profile):|^twitter:(?:title|description|image)|^description$/;

/** Code, controls and navigation, which say nothing about the page. */
const IGNORED =
  "script, style, noscript, template, iframe, svg, [hidden], button, select, textarea, dialog, nav, aside, footer";

const HEADINGS = "h1, h2, h3";

/** Elements that part the words on each side of them, even with no space in the markup. */
const BLOCKS = `${HEADINGS}, h4, h5, h6, p, div, blockquote, pre, li, dt, dd, td, th, figcaption, header, main, article, section`;

/** The first title and heading that have any text, all the paragraphs, and all the rest. */
type PageText = Record<"title" | "heading" | "paragraphs" | "other", string>;

/** Its URLs are as the page wrote them. */
export interface ScannedPage extends PageText {
  /** The first value of each meta tag that is of use. */
  tags: Map<string, string>;
  base?: string;
  oEmbed?: string;
  /** The first picture in the main content, or else in the page. */
  picture?: string;
}

/** HTMLRewriter hands over source text, so character references are decoded here. */
const attribute = (element: Element, name: string): string =>
  decodeHTMLAttribute(element.getAttribute(name) ?? "").trim();

export async function scanPage(html: string): Promise<ScannedPage> {
  const rewriter = new HTMLRewriter();
  const metadata = collectMetadata(rewriter);
  const text = collectText(rewriter);
  const pictures = collectPictures(rewriter);
  limitNodes(rewriter);
  // The parser also gives up on markup that it finds ambiguous. What it had seen by then counts.
  await rewriter
    .transform(new Response(html))
    .arrayBuffer()
    .catch(() => undefined);
  return {
    ...metadata,
    title: decodeHTML(text.title),
    heading: decodeHTML(text.heading),
    paragraphs: decodeHTML(text.paragraphs),
    other: decodeHTML(text.other),
    picture: pictures.main ?? pictures.page,
  };
}

/** Throwing is a handler's only way to stop the parser. */
function limitNodes(rewriter: HTMLRewriter): void {
  let nodes = 0;
  function count(): void {
    nodes += 1;
    if (nodes > MAX_NODES) throw new RangeError("The page has too many nodes");
  }
  rewriter.on("*", { element: count }).onDocument({ text: count });
}

type Metadata = Pick<ScannedPage, "tags" | "base" | "oEmbed">;

function collectMetadata(rewriter: HTMLRewriter): Metadata {
  const found: Metadata = { tags: new Map() };
  rewriter
    .on("meta[content]", {
      element(meta) {
        const name = (meta.getAttribute("property") ?? meta.getAttribute("name"))?.toLowerCase();
        if (!name || name.length > MAX_TAG_NAME_LENGTH || !WANTED_TAGS.test(name)) return;
        if (!found.tags.get(name)) found.tags.set(name, attribute(meta, "content"));
      },
    })
    .on("base[href]", { element: (base) => void (found.base ??= attribute(base, "href")) })
    .on('link[href][type="application/json+oembed" i]', {
      element: (link) => void (found.oEmbed ??= attribute(link, "href")),
    });
  return found;
}

/** Handlers run in the order given. So the last selector to match a text says where it belongs. */
function collectText(rewriter: HTMLRewriter): PageText {
  const found: PageText = { title: "", heading: "", paragraphs: "", other: "" };
  const finished = new Set<keyof PageText>();
  let part: keyof PageText | undefined = "other";

  function add(to: keyof PageText, text: string): void {
    if (finished.has(to) || found[to].length >= RAW_TEXT_LENGTH) return;
    const added = text.replaceAll(/\s+/g, " ").slice(0, RAW_TEXT_LENGTH);
    found[to] += found[to] === "" || found[to].endsWith(" ") ? added.trimStart() : added;
  }

  const firstWithText = (only: keyof PageText): HTMLRewriterElementContentHandlers => ({
    element() {
      if (found[only]) finished.add(only);
    },
    text: () => void (part = only),
  });

  function endWord(): void {
    for (const to of ["heading", "paragraphs", "other"] as const) add(to, " ");
  }

  rewriter
    .on("br, hr", { element: endWord })
    .on(BLOCKS, {
      element(block) {
        endWord();
        block.onEndTag(endWord);
      },
    })
    .on("p", { text: () => void (part = "paragraphs") })
    .on(HEADINGS, firstWithText("heading"))
    .on("title", firstWithText("title"))
    .on(IGNORED, { text: () => void (part = undefined) })
    .onDocument({
      text({ text }) {
        if (part) add(part, text);
        part = "other";
      },
    });
  return found;
}

/** A preview's image must be a bitmap at a URL of its own. */
function isPicture(image: Element): boolean {
  const sides = ["width", "height"].map(
    (side) => /^(\d+)(?:px)?$/.exec(attribute(image, side))?.[1],
  );
  if (sides.some((side) => Number(side) < MIN_PICTURE_SIDE)) return false;
  return !/^$|^data:|\.svg(?:$|[?#])/i.test(attribute(image, "src"));
}

const imagesIn = (selectors: string): string => `${selectors.replaceAll(",", " img,")} img`;

type Pictures = Partial<Record<"main" | "page", string>>;

function collectPictures(rewriter: HTMLRewriter): Pictures {
  const found: Pictures = {};
  let place: keyof Pictures | undefined = "page";
  rewriter
    .on(imagesIn("main, article"), { element: () => void (place = "main") })
    .on(imagesIn(IGNORED), { element: () => void (place = undefined) })
    .on("img", {
      element(image) {
        if (place && isPicture(image)) found[place] ??= attribute(image, "src");
        place = "page";
      },
    });
  return found;
}
