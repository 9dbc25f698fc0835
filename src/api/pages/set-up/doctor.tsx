// The doctor's page and endpoints. The doctor checks that the server is set up and reachable.
import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import { examineDeeply } from "../../../features/operations/doctor/deep.ts";
import {
  CHECKS,
  DEEP_CHECKS,
  type DeepCheck,
  type Finding,
} from "../../../features/operations/doctor/findings.ts";
import { examineFromInside } from "../../../features/operations/doctor/inside.ts";
import { echo, ECHO_PATH } from "../../../features/operations/doctor/signed-request.ts";
import { describeExpectedServer, examine } from "../../../features/operations/doctor/doctor.ts";
import { Notice } from "../../html/components.tsx";
import { page } from "../../html/page.tsx";
import { publicUrlOf } from "../../http/public-url.ts";
import { type Route, route } from "../../http/route.ts";
import { consoleView } from "../admin/frame.tsx";
import { Badge, Prose } from "../admin/parts.tsx";

const BADGES = {
  ok: <Badge kind="success">OK</Badge>,
  warning: <Badge kind="warning">Warning</Badge>,
  failed: <Badge kind="error">Failed</Badge>,
  unknown: <Badge>Unknown</Badge>,
};

function Summary({ findings }: { findings: Finding[] }): JSX.Element {
  const failures = findings.filter(({ status }) => status === "failed").length;
  if (failures > 0) {
    return <Notice kind="error">{`${failures} of ${findings.length} checks failed.`}</Notice>;
  }
  return findings.every(({ status }) => status === "ok") ? (
    <Notice kind="success">Every check passed.</Notice>
  ) : (
    <Notice kind="warning">No check failed, but some need a look.</Notice>
  );
}

const Report = ({ findings }: { findings: Finding[] }): JSX.Element => (
  <>
    <Summary findings={findings} />
    {findings.map(({ check, status, detail, fix }) => (
      <section>
        <h2>
          {CHECKS[check]} {BADGES[status]}
        </h2>
        <div>
          <p class="muted">
            <Prose of={detail} />
          </p>
          {fix && (
            <p>
              <Prose of={fix} />
            </p>
          )}
        </div>
      </section>
    ))}
    <section>
      <p class="hint">
        The server makes these requests itself, and a firewall may let them by for that reason. The
        command myelin doctor makes them from outside, and with --deep it also tries what Myelin
        assumes of Cloudflare.
      </p>
      <a class="button quiet" href="/admin/doctor">
        Check again
      </a>
    </section>
  </>
);

export const doctorRoutes: Route[] = [
  page({
    method: "GET",
    path: "/admin/doctor",
    access: "console",
    async handle({ server, request }) {
      const findings = await examine(server, publicUrlOf(server, request));
      return consoleView("Doctor", "Doctor", <Report findings={findings} />);
    },
  }),

  route({
    method: "GET",
    path: "/_myelin/admin/v1/doctor",
    access: "admin",
    handle: async ({ server, request }) => ({
      findings: await examine(server, publicUrlOf(server, request)),
    }),
  }),

  // `myelin doctor` calls this, and makes the other checks from the machine where it runs.
  route({
    method: "GET",
    path: "/_myelin/admin/v1/doctor/inside",
    access: "admin",
    handle: async ({ server, request }) => ({
      findings: await examineFromInside(server),
      server: describeExpectedServer(server, publicUrlOf(server, request)),
    }),
  }),

  route({
    method: "POST",
    path: "/_myelin/admin/v1/doctor/deep",
    access: "admin",
    body: z.object({ check: z.enum(Object.keys(DEEP_CHECKS) as DeepCheck[]) }),
    handle: ({ server, body }) => examineDeeply(server, body.check),
  }),

  // This route is under the federation API, so that it passes the same proxies and firewall rules.
  route({
    method: "GET",
    path: `${ECHO_PATH}/:text`,
    access: "public",
    rate: "directory",
    handle: ({ server, request: { url, headers } }) =>
      echo(
        server.signingKey,
        url.slice(url.indexOf("/", "https://".length)),
        headers.get("Authorization") ?? "",
      ),
  }),
];
