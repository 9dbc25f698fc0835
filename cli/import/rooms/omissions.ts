// What Synapse holds and Myelin has no place for.
import type { Converter } from "../frame/converter.ts";

const OMISSIONS = [
  {
    table: "federation_inbound_events_staging",
    subject: "events that Synapse had received and not yet checked",
    reason: "Myelin fetches each room's latest events from other servers when it starts",
  },
  {
    table: "event_expiry",
    subject: "times at which messages destroy themselves",
    reason: "Myelin does not support that (MSC2228). The messages stay",
  },
  {
    table: "sticky_events",
    subject: "marks on sticky events",
    reason: "They last an hour at most. The events stay",
  },
  {
    table: "scheduled_tasks",
    where: `status IN ('scheduled', 'active')
      AND action IN ('purge_history', 'purge_room', 'shutdown_and_purge_room', 'redact_all_events')`,
    subject: "purges and bulk redactions",
    reason: "Synapse has not finished them. Let it finish, or begin them again in Myelin",
  },
  {
    table: "presence_stream",
    where: "status_msg != ''",
    subject: "status messages",
    reason: "presence starts afresh",
  },
];

export const omissions: Converter = {
  name: "Rooms",
  options: ["server_notices"],
  async convert({ config, source, report }) {
    for (const { table, where = "TRUE", subject, reason } of OMISSIONS) {
      if (!(await source.has(table))) continue;
      const count = await source.count(`SELECT count(*) FROM ${table} WHERE ${where}`);
      report.leaveOut(subject, reason, undefined, count);
    }
    if (config.options.server_notices)
      report.note("Server notices will come from @_server, in new rooms. The old rooms stay.");
    report.note("A search or a directory that is open in an app must be started again.");
  },
};
