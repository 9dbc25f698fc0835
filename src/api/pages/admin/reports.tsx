import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import type { Server } from "../../../core/server/server.ts";
import type { SeenEvent } from "../../../core/timeline/visibility.ts";
import { readConversation } from "../../../features/moderation/report-evidence.ts";
import { closeReport, requireReport } from "../../../features/moderation/reports.ts";
import { MatrixError } from "../../../protocol/errors.ts";
import type { Pdu } from "../../../protocol/events.ts";
import { serverNameOf, type UserId } from "../../../protocol/identifiers.ts";
import { isJsonObject, textOrNothing } from "../../../protocol/json.ts";
import { isWellFormedEdit } from "../../../protocol/relations.ts";
import type { BrowserSession } from "../../../store/auth/browser-sessions.ts";
import {
  findReportedMessage,
  listReports,
  type Report,
  type ReportedMessage,
} from "../../../store/moderation/reports.ts";
import { Id } from "../../html/components.tsx";
import { localUrl } from "../../html/locations.ts";
import { page } from "../../html/page.tsx";
import { consoleView, inConsole } from "./frame.tsx";
import { Badge, Facts, formatCount, reportUrl, Time, UserLink } from "./parts.tsx";
import { reportButtons } from "./report-actions.tsx";
import { filesSection } from "./report-files.tsx";
import { listQuery, pageAt, PagedTable } from "./table.tsx";
import { reportQuery as query } from "./typed-ids.ts";

const EXCERPT_LENGTH = 140;
const CONTEXT_LENGTH = 1000;

function subjectOf({ eventId, roomId, roomName, userId }: Report): Child {
  const subject = <Id of={userId ?? roomId ?? ""} />;
  if (eventId) return ["A message from ", subject];
  return roomId ? ["The room ", roomName || subject] : ["The user ", subject];
}

const excerpt = (text: string, length = EXCERPT_LENGTH): string =>
  text.length > length ? `${text.slice(0, length).toWellFormed()}…` : text;

const AnyUser = ({ server, userId }: { server: Server; userId: UserId }): JSX.Element =>
  serverNameOf(userId) === server.name ? <UserLink userId={userId} /> : <Id of={userId} />;

/** An edit's own `body` is only for clients that do not know of edits. */
function Message({ pdu }: { pdu: Pdu }): JSX.Element {
  const { type, content } = pdu;
  if (Object.keys(content).length === 0) return <p class="muted">It has been removed.</p>;
  if (type === "m.room.encrypted")
    return <p class="muted">It is encrypted, so the server cannot read it.</p>;
  const shown = isWellFormedEdit(pdu) ? content["m.new_content"] : content;
  const body = isJsonObject(shown) && shown.body;
  return (
    <>
      {typeof body === "string" && <blockquote dir="auto">{body}</blockquote>}
      <details open={typeof body !== "string"}>
        <summary>Its whole content</summary>
        <pre>{JSON.stringify({ type, content }, undefined, 2)}</pre>
      </details>
    </>
  );
}

const Evidence = ({ reported, versions, edits }: ReportedMessage): JSX.Element => (
  <>
    <section>
      <h2>The message as reported</h2>
      <Message pdu={reported} />
      {versions.length === 0 && (
        <p class="muted">It is no longer in the room. Closing the report deletes this copy.</p>
      )}
    </section>
    {versions.length > 1 && (
      <section>
        <h2>Its edits</h2>
        {edits >= versions.length && (
          <p class="muted">
            These are the latest {versions.length - 1} of {formatCount(edits)}.
          </p>
        )}
        {versions.map((pdu, index) => (
          <>
            <p class="muted">
              {index === 0 ? "First sent" : "Edited"} <Time at={pdu.origin_server_ts} />
            </p>
            <Message pdu={pdu} />
          </>
        ))}
      </section>
    )}
  </>
);

function Summary({ pdu: { type, content } }: Pick<SeenEvent, "pdu">): JSX.Element {
  if (Object.keys(content).length === 0) return <p class="muted">Removed</p>;
  if (type === "m.room.encrypted") return <p class="muted">Encrypted</p>;
  const body = textOrNothing(content.body);
  if (body === undefined) return <p class="muted">{type}</p>;
  return (
    <p dir="auto">
      {content.url !== undefined && <Badge>File</Badge>} {excerpt(body, CONTEXT_LENGTH)}
    </p>
  );
}

/** A report stays readable though the history around it has been erased or cannot be read. */
async function contextSection(
  server: Server,
  session: BrowserSession,
  { roomId, eventId }: Report,
): Promise<JSX.Element | undefined> {
  if (!roomId || !eventId) return undefined;
  const content = await readConversation(server, session, { roomId, eventId }).then(
    (events) => (
      <ol class="conversation">
        {events.map(({ view, pdu }) => (
          <li aria-current={view.id === eventId ? "true" : undefined}>
            <span class="hint">
              <AnyUser server={server} userId={pdu.sender} /> <Time at={pdu.origin_server_ts} />{" "}
              {view.id === eventId && <Badge kind="error">Reported</Badge>}
            </span>
            <Summary pdu={pdu} />
          </li>
        ))}
      </ol>
    ),
    (error: unknown) => {
      if (!(error instanceof MatrixError)) throw error;
      const { status, body } = error.refusal;
      return <p class="muted">{status === 404 ? "Its place in the room is gone" : body.error}.</p>;
    },
  );
  return (
    <section>
      <h2>In the room now</h2>
      {content}
    </section>
  );
}

export const reportPages = [
  page({
    method: "GET",
    path: "/admin/reports",
    ...inConsole("Reports"),
    query: listQuery,
    handle: async ({ server, request, query: { from } }) =>
      consoleView(
        "Reports",
        "Reports",
        <PagedTable
          request={request}
          from={from}
          rows={(await listReports(server.db, pageAt(from))).reports}
          empty="Nothing is waiting. What users report from their apps appears here."
          columns={{
            Report: (report) => (
              <>
                <a href={reportUrl(report.id)}>{subjectOf(report)}</a>
                <bdi class="hint">{excerpt(report.reason)}</bdi>
              </>
            ),
            From: ({ reporter }) => <UserLink userId={reporter} />,
            When: ({ reportedAt }) => <Time at={reportedAt} />,
          }}
        />,
      ),
  }),

  page({
    method: "GET",
    path: "/admin/report",
    ...inConsole("Reports"),
    query,
    async handle({ server, session, query: { id } }) {
      const report = await requireReport(server, id);
      const message = await findReportedMessage(server.db, report);
      const [buttons, files, context] = await Promise.all([
        reportButtons(server, report, message),
        message && filesSection(server, id, message),
        contextSection(server, session, report),
      ]);
      const { userId, roomId, eventId } = report;
      const roomUrl = localUrl("/admin/room", { room_id: roomId ?? undefined });
      return consoleView(
        "Reports",
        "Report",
        <>
          <Facts
            of={{
              ...(userId && {
                [eventId ? "Sender" : "User"]: <AnyUser server={server} userId={userId} />,
              }),
              ...(roomId && {
                Room: <a href={roomUrl}>{report.roomName || <Id of={roomId} />}</a>,
              }),
              ...(eventId && { Event: <Id of={eventId} /> }),
              Reason: <bdi>{report.reason || "none given"}</bdi>,
              "Reported by": <UserLink userId={report.reporter} />,
              When: <Time at={report.reportedAt} />,
            }}
          />
          {buttons}
          {message && <Evidence {...message} />}
          {files}
          {context}
        </>,
      );
    },
  }),

  page({
    method: "POST",
    path: "/admin/report",
    ...inConsole("Reports"),
    query,
    async handle({ server, session, query: { id } }) {
      await closeReport(server, session, id);
      return { redirect: "/admin/reports", done: "The report has been closed." };
    },
  }),
];
