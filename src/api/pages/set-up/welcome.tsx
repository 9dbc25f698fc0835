// The page that the first admin sees after set-up, which explains how to delegate the server name.
import type { JSX } from "hono/jsx/jsx-runtime";
import { isLocalName } from "../../../features/operations/doctor/probes.ts";
import { Notice } from "../../html/components.tsx";
import { page } from "../../html/page.tsx";
import { publicUrlOf } from "../../http/public-url.ts";
import { consoleView } from "../admin/frame.tsx";

const Delegation = ({ name, url }: { name: string; url: URL }): JSX.Element => (
  <section>
    <h2>Point {name} here</h2>
    <p>
      Apps and other servers look for this one at {name}. If that domain has no website, add it to
      this Worker as a custom domain. Otherwise, have the website serve these two files, with the
      header <span class="code">Access-Control-Allow-Origin: *</span>
    </p>
    <p>https://{name}/.well-known/matrix/client</p>
    <pre>{JSON.stringify({ "m.homeserver": { base_url: url.origin } })}</pre>
    <p>https://{name}/.well-known/matrix/server</p>
    <pre>{JSON.stringify({ "m.server": `${url.hostname}:${url.port || 443}` })}</pre>
  </section>
);

export const welcomePage = page({
  method: "GET",
  path: "/admin/welcome",
  access: "console",
  handle({ server, session, request }) {
    const url = new URL(publicUrlOf(server, request));
    const needsDelegation = url.host !== server.name && ![url.host, server.name].some(isLocalName);
    return consoleView(
      "Overview",
      "Your server is ready",
      <>
        <Notice kind="success">You are signed in as {session.userId}, an admin.</Notice>
        {needsDelegation && <Delegation name={server.name} url={url} />}
        <section>
          <h2>What next</h2>
          <ul class="rows">
            <li>
              <a href="/">Connect Element and start chatting</a>
            </li>
            <li>
              <a href="/admin/auto-join">Choose rooms for new members</a>
            </li>
            <li>
              <a href="/admin/invitations">Invite other people</a>
            </li>
            <li>
              <a href="/admin/doctor">Check that other servers can reach this one</a>
            </li>
          </ul>
        </section>
      </>,
    );
  },
});
