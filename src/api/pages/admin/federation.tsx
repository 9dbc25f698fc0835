import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import { isOverridden, storeSettings } from "../../../features/admin/settings.ts";
import {
  type Destination,
  listDestinations,
  readDestination,
  retryDestination,
} from "../../../features/moderation/destinations.ts";
import type { Server } from "../../../features/server.ts";
import { isServerName } from "../../../protocol/identifiers.ts";
import { Form, TextArea } from "../components.tsx";
import type { View } from "../layout.tsx";
import { attempt, page } from "../page.tsx";
import { consoleView } from "./frame.tsx";
import { Action, Badge, formatCount, Time } from "./parts.tsx";
import { listQuery, pageAt, PagedTable, Search } from "./table.tsx";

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

const LISTS = {
  FEDERATION_DENY_LIST: { label: "Deny list", hint: "Servers never to federate with." },
  FEDERATION_ALLOW_LIST: {
    label: "Allow list",
    hint: "If it is not empty, the only servers to federate with.",
  },
};

type ListName = keyof typeof LISTS;

const LIST_NAMES = Object.keys(LISTS) as ListName[];

const listsView = (server: Server, typed?: Partial<Record<ListName, string>>): View =>
  consoleView(
    "Federation",
    "Allow and deny lists",
    <Form>
      <p class="muted">
        One name to a line. <code>*.example.org</code> covers subdomains, and a name with no port
        covers every port.
      </p>
      {LIST_NAMES.map((name) => (
        <TextArea
          name={name}
          label={LISTS[name].label}
          hint={isOverridden(server, name) ? `Set by the variable ${name}.` : LISTS[name].hint}
          value={typed?.[name] ?? server.settings[name].join("\n")}
          required={false}
          disabled={isOverridden(server, name)}
        />
      ))}
      <button>Save lists</button>
    </Form>,
  );

export const federationPages = [
  page({
    method: "GET",
    path: "/admin/federation",
    access: "console",
    query: listQuery,
    async handle({ server, request, query: { from, search } }) {
      const { destinations, total } = await listDestinations(server, search, pageAt(from));
      // A server in no room here can still have a queue, of messages to devices.
      if (total === 0 && isServerName(search) && search !== server.name) {
        const named = await readDestination(server, search);
        if (named.outage || named.pdus + named.edus > 0) destinations.push({ ...named, rooms: 0 });
      }
      return consoleView(
        "Federation",
        "Federation",
        <>
          <Search label="Server name" value={search}>
            <a class="button quiet" href="/admin/federation/lists">
              Allow and deny lists
            </a>
          </Search>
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
              Server: ({ serverName }) => serverName,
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
    access: "console",
    form: z.object({ server_name: z.string() }),
    async handle({ server, session, form }) {
      await retryDestination(server, session, form.server_name);
      return { redirect: "/admin/federation" };
    },
  }),

  page({
    method: "GET",
    path: "/admin/federation/lists",
    access: "console",
    recentSignIn: true,
    handle: ({ server }) => listsView(server),
  }),

  page({
    method: "POST",
    path: "/admin/federation/lists",
    access: "console",
    recentSignIn: true,
    form: z.object({
      FEDERATION_DENY_LIST: z.string().default(""),
      FEDERATION_ALLOW_LIST: z.string().default(""),
    }),
    handle: ({ server, session, form }) =>
      attempt(listsView(server, form), async () => {
        const changes = LIST_NAMES.filter((name) => !isOverridden(server, name))
          .map(
            (name) =>
              [
                name,
                form[name]
                  .split(/[\s,]+/)
                  .filter(Boolean)
                  .join(", "),
              ] as const,
          )
          .filter(([name, list]) => list !== server.settings[name].join(", "));
        await storeSettings(server, session, Object.fromEntries(changes));
        return { redirect: "/admin/federation" };
      }),
  }),
];
