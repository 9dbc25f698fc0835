// https://spec.matrix.org/v1.19/client-server-api/#get_matrixclientv1mediapreview_url
import { waitUntil } from "cloudflare:workers";
import { applySharedRateLimit } from "../../core/quotas/shared-rate-limits.ts";
import type { Server } from "../../core/server/server.ts";
import { logFailure } from "../../platform/log.ts";
import { digest } from "../../platform/secrets.ts";
import { forbidden } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { ignoreRemoteError } from "../../remote/errors.ts";
import { fetchResource } from "../../remote/web.ts";
import { findPreview, insertPreview, type Preview } from "../../store/media/url-previews.ts";
import { findProviderUrl, summariseOEmbed } from "./oembed.ts";
import { fillGaps, type PageSummary, summarisePage, type Summary } from "./open-graph.ts";
import { decodePage } from "./preview-charset.ts";
import { saveWithImage, sweepPreviews } from "./preview-images.ts";

/** Only this much of a page is read. */
const MAX_PAGE_BYTES = 2_000_000;
const MAX_OEMBED_BYTES = 100_000;
const MAX_IMAGE_BYTES = 5_000_000;
/** Each user's rate of previews that are not in the cache. */
const PREVIEW_FETCH_RATE = { burst: 60, perSecond: 0.2 };

const isPage = (contentType: string): boolean =>
  /^(?:text\/html|application\/xhtml\+xml)\b/i.test(contentType);

/** Images are often served with a vague type or none. */
const mayBeImage = (contentType: string): boolean =>
  /^(?:image\/|\w+\/octet-stream|$)/i.test(contentType);

function bytesFor(contentType: string): number {
  if (isPage(contentType)) return MAX_PAGE_BYTES;
  return mayBeImage(contentType) ? MAX_IMAGE_BYTES : 0;
}

export async function previewUrl(server: Server, userId: UserId, target: URL): Promise<Preview> {
  if (!server.settings.URL_PREVIEWS) throw forbidden("URL previews are off on this server");
  const url = forFetching(target);
  const urlHash = digest(url.href);
  const cached = await server.db.run(findPreview(urlHash));
  if (cached) return cached;

  await applySharedRateLimit(server, `preview ${userId}`, PREVIEW_FETCH_RATE);
  const { properties, withImage } = await describe(server, url, { userId, urlHash });
  waitUntil(sweepPreviews(server).catch((error) => logFailure("sweeping previews failed", error)));
  if (withImage) return withImage;
  await server.db.run(insertPreview(urlHash, properties));
  return properties;
}

/** A preview is shared by all users, so it is never made with one user's credentials. */
const forFetching = (url: URL): URL =>
  Object.assign(new URL(url), { username: "", password: "", hash: "" });

/** Who asked for a preview, and the key under which it is cached. */
interface Order {
  userId: UserId;
  urlHash: string;
}

interface Description extends Summary {
  /** The preview as it has been saved with its image, if it has one. */
  withImage?: Preview;
}

/** Each resource is released before the next is fetched, so only one buffer is held at a time. */
async function describe(server: Server, url: URL, order: Order): Promise<Description> {
  const found =
    (await fetchOEmbed(server, findProviderUrl(url), order)) ??
    (await fetchLink(server, url, order));
  const { properties, imageUrl } = found;
  if (!imageUrl) return found;
  const limits = { holder: order.userId, bytesFor: () => MAX_IMAGE_BYTES };
  const withImage = await fetchResource(server, forFetching(imageUrl), limits, (image) =>
    saveWithImage(server, { urlHash: order.urlHash, properties }, image),
  ).catch(ignoreRemoteError);
  return { properties, withImage };
}

/** A page is described by its tags, then by its oEmbed, then by its content. */
async function fetchLink(server: Server, url: URL, order: Order): Promise<Description> {
  const { userId: holder, urlHash } = order;
  const found = await fetchResource<PageSummary | Description>(
    server,
    url,
    { holder, bytesFor },
    async (resource) => {
      if (isPage(resource.contentType)) return summarisePage(decodePage(resource), resource.url);
      const properties = {};
      return {
        properties,
        withImage: await saveWithImage(server, { urlHash, properties }, resource),
      };
    },
  );
  if (!("tagged" in found)) return found;
  const { tagged, guessed, oEmbedUrl } = found;
  const isEnough = tagged.properties["og:title"] && tagged.imageUrl;
  const embedded = isEnough ? undefined : await fetchOEmbed(server, oEmbedUrl, order);
  return fillGaps(fillGaps(tagged, embedded), guessed);
}

async function fetchOEmbed(
  server: Server,
  oEmbedUrl: URL | undefined,
  { userId: holder }: Order,
): Promise<Summary | undefined> {
  if (!oEmbedUrl) return undefined;
  const limits = { holder, bytesFor: () => MAX_OEMBED_BYTES };
  return fetchResource(server, forFetching(oEmbedUrl), limits, ({ bytes, url }) =>
    summariseOEmbed(new TextDecoder().decode(bytes), url),
  ).catch(ignoreRemoteError);
}
