import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import { isRecent } from "../../../features/auth/browser-sessions.ts";
import {
  askForSnapshot,
  askToVerify,
  deleteSnapshot,
  downloadSnapshot,
  fitsOneRequest,
  requireSnapshot,
} from "../../../features/operations/backup/snapshot-actions.ts";
import {
  readSnapshotStatus,
  type SnapshotStatus,
} from "../../../features/operations/backup/snapshot-status.ts";
import type { Snapshot } from "../../../platform/snapshots.ts";
import { Notice } from "../../html/components.tsx";
import { redirectReply } from "../../html/layout.tsx";
import { localUrl, signInUrl } from "../../html/locations.ts";
import { page } from "../../html/page.tsx";
import { refusePage } from "../../html/refusals.tsx";
import { route } from "../../http/route.ts";
import { confirmView, consoleView, inConsole } from "./frame.tsx";
import { Action, Badge, Facts, formatBytes, plural, Prose, Time } from "./parts.tsx";
import { Table } from "./table.tsx";
import { typedText } from "./typed-ids.ts";

const PATH = "/admin/backups";
const SETTING_URL = "/admin/setting?name=SNAPSHOT_RETENTION_DAYS";

const query = z.object({ id: typedText });

const urlOf = (id: string, action = ""): string => localUrl(`/admin/snapshot${action}`, { id });

function Verdict({ status, id }: { status: SnapshotStatus; id: string }): JSX.Element {
  if (status.verifying === id) return <Badge>Being verified</Badge>;
  if (status.verified?.id !== id) return <span class="muted">No</span>;
  return status.damage ? <Badge kind="error">Damaged</Badge> : <Badge kind="success">Whole</Badge>;
}

const Problems = ({ status }: { status: SnapshotStatus }): JSX.Element => (
  <>
    {status.isOverdue && <Notice kind="warning">No snapshot has been taken for two days.</Notice>}
    {status.failure && (
      <Notice kind="error">
        The last attempt failed <Time at={status.failure.at} />:{" "}
        <Prose of={status.failure.reason} />
      </Notice>
    )}
    {status.damage && (
      <Notice kind="error">
        <Prose of={status.damage.reason} />. Take a new one.
      </Notice>
    )}
  </>
);

/** One snapshot, and what can be done with it. */
const Details = ({ status, of }: { status: SnapshotStatus; of: Snapshot }): JSX.Element => (
  <>
    <Facts
      of={{
        Taken: <Time at={of.taken_at} />,
        ID: <a href={urlOf(of.id)}>{of.id}</a>,
        Database: formatBytes(of.bytes),
        Files: `${plural(of.files, "file")} (${formatBytes(of.file_bytes)})`,
        "Added to R2": formatBytes(of.added_bytes),
        Verified: <Verdict status={status} id={of.id} />,
      }}
    />
    <p class="muted">
      A download is an archive for <code>myelin restore</code>. It holds the server’s signing keys,
      so keep it secret.
      {!fitsOneRequest(of) && (
        <>
          {" "}
          This one is too large for a browser, so run{" "}
          <code>myelin backup FILE --snapshot {of.id}</code>.
        </>
      )}
    </p>
    <div class="buttons">
      {fitsOneRequest(of) && (
        <a class="button quiet" href={urlOf(of.id, "/download")}>
          Download
        </a>
      )}
      <Action url={urlOf(of.id, "/verify")} label="Verify" />
      <a class="button quiet" href={urlOf(of.id, "/delete")}>
        Delete
      </a>
    </div>
  </>
);

function Backups({ status, days }: { status: SnapshotStatus; days: number }): JSX.Element {
  const [latest, ...earlier] = status.snapshots;
  return (
    <>
      <Problems status={status} />
      {status.isOn ? (
        <p class="muted">
          The server takes a snapshot of itself each day, and keeps it in R2 for{" "}
          <a href={SETTING_URL}>{plural(days, "day")}</a>. Keep a copy outside Cloudflare too.
        </p>
      ) : (
        <Notice kind="warning">
          Snapshots are off. <a href={SETTING_URL}>Turn them on</a>
        </Notice>
      )}
      {status.isUnderWay && <p>A snapshot is being taken. Reload the page to see it.</p>}
      {status.isOn && !status.isUnderWay && <Action url={PATH} label="Take one now" />}
      <section>
        <h2>The last snapshot</h2>
        {latest ? <Details status={status} of={latest} /> : <p class="muted">There is none yet.</p>}
      </section>
      {earlier.length > 0 && (
        <section>
          <h2>Earlier ones</h2>
          <Table
            rows={earlier}
            empty=""
            columns={{
              Snapshot: ({ id }) => <a href={urlOf(id)}>{id}</a>,
              Taken: ({ taken_at }) => <Time at={taken_at} />,
              "Added to R2": ({ added_bytes }) => formatBytes(added_bytes),
              Verified: ({ id }) => <Verdict status={status} id={id} />,
            }}
          />
        </section>
      )}
    </>
  );
}

const { access, refusalView } = inConsole("Backups");

export const backupPages = [
  page({
    method: "GET",
    path: PATH,
    ...inConsole("Backups"),
    async handle({ server }) {
      const [status, days] = [
        await readSnapshotStatus(server),
        server.settings.SNAPSHOT_RETENTION_DAYS,
      ];
      return consoleView("Backups", "Backups", <Backups status={status} days={days} />);
    },
  }),

  page({
    method: "POST",
    path: PATH,
    ...inConsole("Backups"),
    async handle({ server, session }) {
      await askForSnapshot(server, session);
      return { redirect: PATH, done: "The snapshot will be taken in the background." };
    },
  }),

  page({
    method: "GET",
    path: "/admin/snapshot",
    ...inConsole("Backups"),
    query,
    async handle({ server, query: { id } }) {
      const snapshot = await requireSnapshot(server, id);
      const status = await readSnapshotStatus(server);
      return consoleView("Backups", "Snapshot", <Details status={status} of={snapshot} />);
    },
  }),

  page({
    method: "POST",
    path: "/admin/snapshot/verify",
    ...inConsole("Backups"),
    query,
    async handle({ server, session, query: { id } }) {
      await askToVerify(server, session, id);
      return { redirect: PATH, done: "The snapshot will be verified in the background." };
    },
  }),

  page({
    method: "GET",
    path: "/admin/snapshot/delete",
    ...inConsole("Backups"),
    recentSignIn: true,
    query,
    async handle({ server, query: { id } }) {
      const { taken_at } = await requireSnapshot(server, id);
      return confirmView("Backups", {
        title: "Delete this snapshot?",
        content: (
          <Notice kind="warning">
            The snapshot that was taken <Time at={taken_at} /> will go for good, with the deleted
            messages and files that only it holds.
          </Notice>
        ),
        button: "Delete it",
        cancelUrl: PATH,
      });
    },
  }),

  page({
    method: "POST",
    path: "/admin/snapshot/delete",
    ...inConsole("Backups"),
    recentSignIn: true,
    query,
    async handle({ server, session, query: { id } }) {
      await deleteSnapshot(server, session, id);
      return { redirect: PATH, done: "The snapshot has been deleted." };
    },
  }),

  route({
    method: "GET",
    path: "/admin/snapshot/download",
    access,
    query,
    async handle({ server, session, query: { id }, waitUntil }) {
      if (!isRecent(session)) return redirectReply(signInUrl(urlOf(id), session.userId));
      const { readable, written } = await downloadSnapshot(server, session, id);
      waitUntil(written);
      return new Response(readable, {
        headers: {
          "Content-Type": "application/octet-stream",
          "Content-Disposition": `attachment; filename="${id}.myelin"`,
          "Cache-Control": "no-store, no-transform",
          "Cross-Origin-Resource-Policy": "same-origin",
        },
      });
    },
    refuse: (refusal, request, env) =>
      refusePage(refusal, { request, env, view: refusalView(refusal) }),
  }),
];
