import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import {
  type Destination,
  listDestinations,
  readDestination,
  retryDestination,
} from "../../../features/moderation/destinations.ts";
import { isServerName } from "../../../protocol/identifiers.ts";
import { Id } from "../../html/components.tsx";
import { page } from "../../html/page.tsx";
import { consoleView, inConsole, SearchOf } from "./frame.tsx";
import { Action, Badge, formatCount, Time } from "./parts.tsx";
import { listQuery, pageAt, PagedTable } from "./table.tsx";

function Status({ isAllowed, outage, pdus, edus }: Destination): JSX.Element {
  if (!isAllowed) return <Badge kind="error">Denied</Badge>;
  if (!outage) return <Badge kind="success">{pdus + edus > 0 ? "Sending" : "Up to date"}</Badge>;
  return (
    <>
      <Badge kind="warning">Failing</Badge>
      <span class="hint">
        {outage.lastError}, <Time at={outage.failedAt} />. Next try{" "}
        <Time at={Math.max(outage.retryAt, Date.now() + 1000)} />.
      </span>
    </>
  );
}

export const federationPages = [
  page({
    method: "GET",
    path: "/admin/federation",
    ...inConsole("Federation"),
    query: listQuery,
    async handle({ server, request, query: { from, search } }) {
      const { destinations, total } = await listDestinations(server, search, pageAt(from));
      // A server that shares no room with us can still have a queue of to-device messages.
      if (total === 0 && isServerName(search) && search !== server.name) {
        const named = await readDestination(server, search);
        if (named.outage || named.pdus + named.edus > 0) destinations.push({ ...named, rooms: 0 });
      }
      return consoleView(
        "Federation",
        "Federation",
        <>
          <SearchOf section="Federation" value={search}>
            <a class="button quiet" href="/admin/federation/lists">
              Allow and deny lists
            </a>
            <a class="button quiet" href="/admin/federation/key">
              Signing key
            </a>
          </SearchOf>
          <PagedTable
            request={request}
            from={from}
            rows={destinations}
            empty={
              search
                ? "No server matches that."
                : "No other server shares a room with this one yet."
            }
            columns={{
              Server: ({ serverName }) => <Id of={serverName} />,
              Rooms: ({ rooms }) => formatCount(rooms),
              Queue: ({ pdus, edus }) => (
                <>
                  Events: {formatCount(pdus)}
                  <span class="hint">Other: {formatCount(edus)}</span>
                </>
              ),
              Status: (destination) => <Status {...destination} />,
              Action: ({ serverName, outage, isAllowed }) =>
                outage &&
                isAllowed && (
                  <Action
                    url="/admin/federation/retry"
                    label="Retry now"
                    fields={{ server_name: serverName }}
                  />
                ),
            }}
          />
        </>,
      );
    },
  }),

  page({
    method: "POST",
    path: "/admin/federation/retry",
    ...inConsole("Federation"),
    form: z.object({ server_name: z.string() }),
    async handle({ server, session, form }) {
      await retryDestination(server, session, form.server_name);
      return {
        redirect: "/admin/federation",
        done: `Delivery to ${form.server_name} is being tried again.`,
      };
    },
  }),
];
