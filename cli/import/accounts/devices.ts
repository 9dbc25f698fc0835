import type { Converter } from "../frame/converter.ts";
import { readObject, readOrLeaveOut, rowCount, tally, tallyCount } from "./counting.ts";
import { findActiveOwner, findDevice } from "./owners.ts";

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
      tally(run, "devices");
    }
  },
  counts: [tallyCount("devices", DEVICES)],
};

const DEHYDRATED = "dehydrated devices";

export const dehydratedDevices: Converter = {
  name: "Dehydrated devices",
  async convert(run) {
    const { source, draft } = run;
    const rows = source.rows<Record<"user_id" | "device_id" | "device_data", string>>(
      "SELECT * FROM dehydrated_devices",
    );
    for await (const row of rows) {
      const deviceKey = findDevice(run, DEHYDRATED, row);
      const which = { subject: DEHYDRATED, example: row.user_id };
      if (!deviceKey || !readOrLeaveOut(run, which, () => readObject(row.device_data))) continue;
      draft.insert("dehydrated_devices", {
        device_key: deviceKey,
        user_key: draft.userKey(row.user_id),
        device_data: row.device_data,
      });
    }
  },
  counts: [rowCount(DEHYDRATED, "dehydrated_devices", "dehydrated_devices")],
};
