// The buttons on a report, and the confirmation pages of those that act in its room.
import type { JSX } from "hono/jsx/jsx-runtime";
import type { Server } from "../../../core/server/server.ts";
import {
  banOffender,
  chooseBanner,
  chooseRedactor,
  redactOffence,
  requireOffence,
} from "../../../features/moderation/report-actions.ts";
import { serverNameOf } from "../../../protocol/identifiers.ts";
import type { Report, ReportedMessage } from "../../../store/moderation/reports.ts";
import { findAccount } from "../../../store/users/user-views.ts";
import { Id, Identity } from "../../html/components.tsx";
import { localUrl } from "../../html/locations.ts";
import { page } from "../../html/page.tsx";
import { confirmView, inConsole } from "./frame.tsx";
import { Action, reportUrl } from "./parts.tsx";
import { reportQuery } from "./typed-ids.ts";

const ROOM_ACTIONS = {
  redact: {
    path: "/admin/report/redact",
    title: "Redact this message?",
    button: "Redact message",
    effect: "It is removed from the room for good. The report keeps its copy, and any file stays.",
    choose: chooseRedactor,
    act: redactOffence,
    done: "The message has been redacted.",
  },
  ban: {
    path: "/admin/report/ban",
    title: "Ban them from the room?",
    button: "Ban from room",
    effect: "They stay out until one of the room’s moderators lifts the ban. Their messages stay.",
    choose: chooseBanner,
    act: banOffender,
    done: "They have been banned from the room.",
  },
};

const Link = ({ url, label }: { url: string; label: string }): JSX.Element => (
  <a class="button quiet" href={url}>
    {label}
  </a>
);

export async function reportButtons(
  server: Server,
  { id, userId, eventId }: Report,
  message: ReportedMessage | undefined,
): Promise<JSX.Element> {
  const isLocal = userId && serverNameOf(userId) === server.name;
  const account = isLocal ? await server.db.run(findAccount(userId)) : undefined;
  const onUser = (path: string): string =>
    localUrl(path, { user_id: account?.userId, report: String(id) });
  const { redact, ban } = ROOM_ACTIONS;
  return (
    <div class="buttons">
      {message && message.versions.length > 0 && (
        <Link url={reportUrl(id, redact.path)} label={redact.button} />
      )}
      {eventId && <Link url={reportUrl(id, ban.path)} label={ban.button} />}
      {account && !account.admin && (
        <>
          {!account.deactivated && !account.suspended && (
            <Action url={onUser("/admin/user")} label="Suspend" fields={{ suspended: "true" }} />
          )}
          <Link url={onUser("/admin/user/remove-spammer")} label="Remove spammer" />
        </>
      )}
      <Action url={reportUrl(id)} label="Close report" />
    </div>
  );
}

export const reportActionPages = Object.values(ROOM_ACTIONS).flatMap(
  ({ path, title, button, effect, choose, act, done }) => {
    const declared = {
      path,
      ...inConsole("Reports"),
      recentSignIn: true,
      query: reportQuery,
    } as const;
    return [
      page({
        ...declared,
        method: "GET",
        async handle({ server, session, query: { id } }) {
          const offence = await requireOffence(server, id);
          const content = (
            <>
              <Identity userId={offence.author} />
              <p>{effect}</p>
              <p>
                The room will see it as done by <Id of={await choose(server, session, offence)} />.
              </p>
            </>
          );
          return confirmView("Reports", { title, button, content, cancelUrl: reportUrl(id) });
        },
      }),
      page({
        ...declared,
        method: "POST",
        async handle({ server, session, query: { id } }) {
          await act(server, session, await requireOffence(server, id));
          return { redirect: reportUrl(id), done };
        },
      }),
    ];
  },
);
