import { readDeviceLists } from "../../store/device-list-views.ts";
import { known } from "../../store/sql.ts";
import type { Section } from "./section.ts";

/** https://spec.matrix.org/v1.19/client-server-api/#e2e-extensions-to-sync */
export const deviceListsSection: Section = ({ viewer, since, lostTrack }) => {
  // A client from a past that the database has gone back on may be wrong about anybody's keys.
  const after = lostTrack ? 0 : since;
  if (after === undefined) return known(() => known({}));
  return readDeviceLists(viewer, { after }).map((lists) => {
    const hasNews = lists.changed.length > 0 || lists.left.length > 0;
    return () => known({ fields: { device_lists: lists }, hasNews });
  });
};
