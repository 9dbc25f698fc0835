// Clients remember the IDs of their filters, so each filter keeps the ID that Synapse gave it.
import { LIMITS } from "../../src/platform/limits/requests.ts";
import { syncFilter } from "../../src/protocol/filters.ts";
import type { Converter } from "./frame/converter.ts";
import { fitsInRow } from "./frame/draft.ts";

interface FilterRow {
  localpart: string;
  filter_id: number;
  filter_json: string | Uint8Array;
  /** 1 for the user's latest filter. */
  age: number;
}

function isUsable(definition: string): boolean {
  try {
    return fitsInRow(definition) && syncFilter.safeParse(JSON.parse(definition)).success;
  } catch {
    return false;
  }
}

export const filters: Converter = {
  name: "Filters",
  async convert({ config, source, draft, report }) {
    const rows = source.rows<FilterRow>(`SELECT user_id AS localpart, filter_id, filter_json,
        row_number() OVER (PARTITION BY user_id ORDER BY filter_id DESC) AS age
      FROM user_filters ORDER BY user_id, filter_id`);
    for await (const { localpart, filter_id, filter_json, age } of rows) {
      const userId = `@${localpart}:${config.serverName}`;
      const userKey = draft.userKey(userId);
      if (!userKey) {
        report.leaveOut("filters", "their owners have no account", userId);
      } else if (age > LIMITS.filtersPerUser) {
        report.leaveOut("filters", `each user keeps their latest ${LIMITS.filtersPerUser}`, userId);
      } else {
        const text = Buffer.from(filter_json).toString();
        // A client would repeat a sync that was refused for ever, so it gets more than it asked for.
        const definition = isUsable(text) ? text : "{}";
        if (definition !== text)
          report.note("Filters that the spec does not allow now let everything through.");
        draft.insert("filters", { user_key: userKey, filter_id: String(filter_id), definition });
      }
    }
  },
  counts: [
    {
      subject: "filters",
      source: "SELECT count(*) FROM user_filters",
      draft: "SELECT count(*) FROM filters",
    },
  ],
};
