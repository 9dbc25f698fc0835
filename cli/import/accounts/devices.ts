import type { Converter } from "../frame/converter.ts";
import { findActiveOwner } from "./owners.ts";

interface DeviceRow {
  user_id: string;
  device_id: string;
  display_name: string | null;
  last_seen: number | null;
  ip: string | null;
}

/** Synapse keeps a hidden device for each cross-signing key, to reserve its ID. */
const DEVICES = "devices WHERE NOT coalesce(hidden, FALSE)";

export const devices: Converter = {
  name: "Devices",
  async convert(run) {
    const { source, draft } = run;
    for await (const row of source.rows<DeviceRow>(`SELECT * FROM ${DEVICES}`)) {
      const userKey = findActiveOwner(run, "devices", row.user_id);
      if (!userKey) continue;
      draft.insert("devices", {
        user_key: userKey,
        device_id: row.device_id,
        display_name: row.display_name,
        last_seen_at: row.last_seen,
        last_seen_address: row.ip || null,
      });
    }
    // Sessions that had no device are given one later, and those are not Synapse's.
    draft.run("CREATE TABLE work.device_total AS SELECT count(*) FROM devices");
  },
  counts: [
    {
      subject: "devices",
      source: `SELECT count(*) FROM ${DEVICES}`,
      draft: "SELECT * FROM work.device_total",
    },
  ],
};
