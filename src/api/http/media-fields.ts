// The path and query parameters that the client and federation media endpoints share.
import * as z from "zod";
import { invalidParam } from "../../protocol/errors.ts";
import { isServerName } from "../../protocol/identifiers.ts";
import { isMediaId, type Mxc } from "../../protocol/media.ts";
import { count, flag } from "./schemas.ts";

/** How long a download may wait for a pending upload. */
const MAX_UPLOAD_WAIT_MS = 60_000;

export function parseMxc({ serverName, mediaId }: { serverName: string; mediaId: string }): Mxc {
  if (!isServerName(serverName)) throw invalidParam("Invalid serverName in the path");
  if (!isMediaId(mediaId)) throw invalidParam("Invalid mediaId in the path");
  return { origin: serverName, mediaId };
}

export const downloadQuery = z.object({
  timeout_ms: count(MAX_UPLOAD_WAIT_MS).default(20_000),
  allow_remote: flag.default(true),
  // Synapse's, with which Ketesa shows an admin a file in quarantine.
  admin_unsafely_bypass_quarantine: flag.optional(),
});

const pixels = count(100_000).refine((value) => value > 0, "Expected at least 1");

export const thumbnailQuery = downloadQuery.extend({
  width: pixels,
  height: pixels,
  method: z.enum(["crop", "scale"]).default("scale"),
  animated: flag.optional(),
});
