// The page on which a user downloads their data.
import { applySharedRateLimit } from "../../../core/quotas/shared-rate-limits.ts";
import { isRecent } from "../../../features/auth/browser-sessions.ts";
import { exportAccount } from "../../../features/auth/export-account.ts";
import { localpartOf } from "../../../protocol/identifiers.ts";
import { Identity, Notice } from "../../html/components.tsx";
import { redirectReply } from "../../html/layout.tsx";
import { page } from "../../html/page.tsx";
import { plainRefusalView, refusePage } from "../../html/refusals.tsx";
import { isFromOtherSite } from "../../http/cookie.ts";
import { route } from "../../http/route.ts";
import { zipReply } from "../../http/zip-reply.ts";
import { accountView } from "./frame.tsx";

const PATH = "/account/export";
const DOWNLOAD_PATH = `${PATH}/download`;

/** An export reads all of its user's rooms, so each user gets three at once, and three a day. */
const EXPORT_RATE = { burst: 3, perSecond: 3 / 86_400 };

export const exportRoutes = [
  page({
    method: "GET",
    path: PATH,
    access: "browser",
    recentSignIn: true,
    handle: ({ session }) =>
      accountView(
        "Profile",
        "Download your data",
        <>
          <Identity userId={session.userId} />
          <p>
            You get one ZIP file with your profile, settings and devices, the history that you can
            see in your rooms, and the files that you have uploaded. Years of history can take a
            while.
          </p>
          <Notice kind="warning">
            Messages and files from encrypted rooms stay encrypted, because this server cannot read
            them. To keep those as plain text, export them from your chat app.
          </Notice>
          <a class="button" href={DOWNLOAD_PATH}>
            Download
          </a>
        </>,
      ),
  }),

  // This is not a form's target, since the reply to a form is stored in case it is sent again.
  route({
    method: "GET",
    path: DOWNLOAD_PATH,
    access: "browser",
    async handle({ server, session, request }) {
      if (!isRecent(session) || isFromOtherSite(request)) return redirectReply(PATH);
      await applySharedRateLimit(server, `export ${session.userId}`, EXPORT_RATE);
      return zipReply(`matrix-${localpartOf(session.userId)}.zip`, exportAccount(server, session));
    },
    refuse: (refusal, request, env) =>
      refusePage(refusal, { request, env, view: plainRefusalView() }),
  }),
];
