// What Synapse holds about rooms and Myelin has no place for.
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
    table: "thread_subscriptions",
    subject: "subscriptions to threads",
    reason: "Myelin does not support them (MSC4306)",
  },
];

export const omissions: Converter = {
  name: "Rooms",
  async convert({ source, report }) {
    for (const { table, subject, reason } of OMISSIONS) {
      if (!(await source.has(table))) continue;
      const count = await source.count(`SELECT count(*) FROM ${table}`);
      report.leaveOut(subject, reason, undefined, count);
    }
  },
};
