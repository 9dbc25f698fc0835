import { isOperator, listLogEntries } from "../../../store/server/admin-log.ts";
import { Id } from "../../html/components.tsx";
import { page } from "../../html/page.tsx";
import { consoleView, inConsole } from "./frame.tsx";
import { Prose, Time, UserLink } from "./parts.tsx";
import { listQuery, pageAt, PagedTable } from "./table.tsx";

export const logPages = [
  page({
    method: "GET",
    path: "/admin/log",
    ...inConsole("Log"),
    query: listQuery,
    handle: async ({ server, request, query: { from } }) =>
      consoleView(
        "Log",
        "Admin log",
        <>
          <p class="muted">
            Every change that an admin has made, here or through the admin API, and each room whose
            messages they have read through that API.
          </p>
          <PagedTable
            request={request}
            from={from}
            rows={await server.db.run(listLogEntries(pageAt(from)))}
            empty="No admin has changed anything yet."
            columns={{
              Action: ({ action }) => action,
              Target: ({ target, detail }) => (
                <>
                  {target && <Id of={target} />}
                  {detail && <Prose class="hint" of={detail} />}
                </>
              ),
              Admin: ({ admin }) =>
                isOperator(admin) ? "The server or its command" : <UserLink userId={admin} />,
              When: ({ loggedAt }) => <Time at={loggedAt} />,
            }}
          />
        </>,
      ),
  }),
];
