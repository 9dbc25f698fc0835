// The deep checks try what Myelin assumes of Cloudflare and local workerd cannot show. Each is a
// request of its own, so one that passes a limit and is killed takes no other with it.
import { imageMeta } from "image-meta";
import type { Server } from "../../../core/server/server.ts";
import { describeError, logFailure } from "../../../platform/log.ts";
import { verifyPassword } from "../../../platform/secrets.ts";
import { checkAlarms, checkHibernation } from "./deep-objects.ts";
import { checkLatency, checkR2, checkRegion, checkTriggers } from "./deep-storage.ts";
import {
  type DeepCheck,
  failed,
  type Finding,
  ok,
  REPORT_IT,
  type Verdict,
  warning,
} from "./findings.ts";

/** The hash was made by Node's scrypt, at the cost that real passwords have. */
const PASSWORD = "a throw-away password";
const HASH = "scrypt:16384:8:5$doctor$I7qUcxMj4MeS5m0zOZLAQ2eCgIMLpyj_naTylRfAIac";

/** A plain blue PNG, of 64 by 48 pixels. */
const PICTURE =
  "iVBORw0KGgoAAAANSUhEUgAAAEAAAAAwAQMAAACbhe5cAAAAA1BMVEUzZswgIiSpAAAACXBIWXMAAAPoAAAD6AG1e1JrAAAADklEQVQY02NgGAVDCQAAAbAAAYdw2p4AAAAASUVORK5CYII=";
const THUMBNAIL_SIDE = 32;

const checkScrypt = (): Verdict =>
  verifyPassword(PASSWORD, HASH)
    ? ok("A password was hashed at the full cost, with the right result.")
    : failed("A password's hash came out wrong.", `Nobody can rely on a password. ${REPORT_IT}`);

async function checkThumbnails({ env: { IMAGES } }: Server): Promise<Verdict> {
  if (!IMAGES) return warning("IMAGES is missing.", "See the check of bindings.");
  const result = await IMAGES.input(new Blob([Buffer.from(PICTURE, "base64")]).stream())
    .transform({ width: THUMBNAIL_SIDE, height: THUMBNAIL_SIDE, fit: "crop" })
    .output({ format: "image/png", anim: false });
  const { type, width, height } = imageMeta(await new Response(result.image()).bytes());
  const detail = `Asked for a png of ${THUMBNAIL_SIDE}×${THUMBNAIL_SIDE}, the Images binding made a ${type} of ${width}×${height}.`;
  return type === "png" && width === THUMBNAIL_SIDE && height === THUMBNAIL_SIDE
    ? ok(detail)
    : failed(detail, `Apps will show pictures at the wrong size. ${REPORT_IT}`);
}

interface Probe {
  run: (server: Server) => Promise<Verdict> | Verdict;
  /** What an operator should know if the check throws. */
  ifRefused: string;
}

const PROBES: Record<DeepCheck, Probe> = {
  d1_latency: { run: checkLatency, ifRefused: "Check D1's status in the dashboard." },
  d1_region: { run: checkRegion, ifRefused: "Check D1's status in the dashboard." },
  triggers: {
    run: checkTriggers,
    ifRefused: "Backups and restores need triggers. Without them, rely on D1's Time Travel.",
  },
  hibernation: { run: checkHibernation, ifRefused: "No app can sync without this." },
  alarms: { run: checkAlarms, ifRefused: "Federation, bridges and jobs all wait for alarms." },
  scrypt: {
    run: checkScrypt,
    ifRefused: "Nobody can sign in with a password. Check that the account has the Paid plan.",
  },
  r2: { run: checkR2, ifRefused: "Check that R2 is enabled, and that the bucket exists." },
  thumbnails: {
    run: checkThumbnails,
    ifRefused:
      "Apps get whole pictures in place of thumbnails. Check the account's allowance for Images.",
  },
};

/** An error is quoted as the log would quote it, so the finding holds no token. */
export async function examineDeeply(server: Server, check: DeepCheck): Promise<Finding> {
  const { run, ifRefused } = PROBES[check];
  try {
    return { check, ...(await run(server)) };
  } catch (error) {
    logFailure("a deep check failed", error, { check });
    return { check, ...failed(describeError(error).cause, `${ifRefused} ${REPORT_IT}`) };
  }
}
