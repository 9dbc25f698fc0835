// The files of a reported message. None is fetched or shown until the admin asks for it.
import type { JSX } from "hono/jsx/jsx-runtime";
import type { Server } from "../../../core/server/server.ts";
import { openOriginal } from "../../../features/media/download.ts";
import { quarantineFile } from "../../../features/media/quarantine.ts";
import {
  listReportedFiles,
  requireReportedFile,
} from "../../../features/moderation/report-evidence.ts";
import { formatMxc } from "../../../protocol/media.ts";
import { isQuarantined } from "../../../store/media/quarantined-media.ts";
import type { ReportedMessage } from "../../../store/moderation/reports.ts";
import { Id } from "../../html/components.tsx";
import { localUrl } from "../../html/locations.ts";
import { page } from "../../html/page.tsx";
import { plainRefusalView, refusePage } from "../../html/refusals.tsx";
import { pageFileReply } from "../../http/media-replies.ts";
import { route } from "../../http/route.ts";
import { consoleView, inConsole } from "./frame.tsx";
import { Action, Badge, Facts, formatBytes, reportUrl } from "./parts.tsx";
import { Table } from "./table.tsx";
import { parseFileAddress, reportQuery, typedText } from "./typed-ids.ts";

const PAGE = "/admin/report/file";
const CONTENT = "/admin/report/file/content";

const query = reportQuery.extend({ uri: typedText });

type File = { id: number; uri: string };

const urlOf = ({ id, uri }: File, path = PAGE): string => localUrl(path, { id: String(id), uri });

const Quarantine = (file: File): JSX.Element => <Action url={urlOf(file)} label="Quarantine" />;

export async function filesSection(
  server: Server,
  id: number,
  message: ReportedMessage,
): Promise<JSX.Element | undefined> {
  const files = await listReportedFiles(message);
  if (files.length === 0) return undefined;
  const withheld = await server.db.batch(files.map((mxc) => isQuarantined(mxc)));
  return (
    <section>
      <h2>Its files</h2>
      <Table
        rows={files.map((mxc, index) => ({ id, uri: formatMxc(mxc), isWithheld: withheld[index] }))}
        empty=""
        columns={{
          File: ({ uri }) => <Id of={uri} />,
          "": (file) => (
            <div class="buttons">
              {file.isWithheld ? (
                <Badge kind="error">Quarantined</Badge>
              ) : (
                <>
                  <a class="button quiet" href={urlOf(file)}>
                    View
                  </a>
                  <Quarantine {...file} />
                </>
              )}
            </div>
          ),
        }}
      />
    </section>
  );
}

export const reportFileRoutes = [
  page({
    method: "GET",
    path: PAGE,
    ...inConsole("Reports"),
    query,
    async handle({ server, session, query: file }) {
      const { fileName, contentType, size, imageType } = await requireReportedFile(
        server,
        session,
        file,
      );
      const content = (
        <>
          <Facts
            of={{
              Address: <Id of={file.uri} />,
              Name: <bdi>{fileName ?? "none"}</bdi>,
              "Said to be": <Id of={contentType} />,
              Size: formatBytes(size),
            }}
          />
          <div class="buttons">
            <Quarantine {...file} />
            <a class="button quiet" href={reportUrl(file.id)}>
              Back to the report
            </a>
          </div>
          {imageType ? (
            <img class="reported" src={urlOf(file, CONTENT)} alt="The reported picture" />
          ) : (
            <p>
              It is not a plain picture, so it is not shown here. You can{" "}
              <a href={urlOf(file, CONTENT)}>download it</a>, but opening it may be unsafe.
            </p>
          )}
        </>
      );
      return { ...consoleView("Reports", "Reported file", content), showsImage: true };
    },
  }),

  page({
    method: "POST",
    path: PAGE,
    ...inConsole("Reports"),
    query,
    async handle({ server, session, query: { id, uri } }) {
      const { note = "" } = await quarantineFile(server, session, parseFileAddress(uri));
      return { redirect: reportUrl(id), done: `The file is in quarantine. ${note}`.trim() };
    },
  }),

  route({
    method: "GET",
    path: CONTENT,
    access: "console",
    query,
    async handle({ server, session, query: file }) {
      const media = await requireReportedFile(server, session, file);
      // The sender's word is not taken for the type, so all but a bitmap is only ever downloaded.
      const contentType = media.imageType ?? "application/octet-stream";
      return pageFileReply(await openOriginal(server, { ...media, contentType }));
    },
    refuse: (refusal, request, env) =>
      refusePage(refusal, { request, env, view: plainRefusalView() }),
  }),
];
