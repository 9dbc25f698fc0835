import {
  type DeviceLists,
  mayHaveDeviceNews,
  readDeviceLists,
} from "../../store/device-list-views.ts";
import { known } from "../../store/sql.ts";
import type { Contribution, Section } from "./section.ts";

const contribute = (lists: DeviceLists): Contribution => ({
  fields: { device_lists: lists },
  hasNews: lists.changed.length > 0 || lists.left.length > 0,
});

/** https://spec.matrix.org/v1.19/client-server-api/#e2e-extensions-to-sync */
export const deviceListsSection: Section = ({ viewer, since, lostTrack }) => {
  // A client from a past that the database has gone back on may be wrong about anybody's keys.
  const after = lostTrack ? 0 : since;
  if (after === undefined) return known(() => known({}));
  return mayHaveDeviceNews(viewer, after).map(
    (mayHaveNews) =>
      ({ head }) =>
        mayHaveNews
          ? readDeviceLists(viewer, { after, upTo: head }).map(contribute)
          : known(contribute({ changed: [], left: [] })),
  );
};
