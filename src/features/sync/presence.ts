import { presenceContent } from "../../core/timeline/presence.ts";
import { SYNC_LIMITS } from "../../platform/limits/sync.ts";
import { matchesFilter } from "../../protocol/filters.ts";
import { known } from "../../store/database/sql.ts";
import {
  listPresenceOfJoiners,
  listVisiblePresence,
  pageVisiblePresence,
  type Presence,
} from "../../store/ephemeral/presence.ts";
import type { SyncRequest } from "./request.ts";
import type { SectionResult, FirstRead, Section } from "./section.ts";

const PRESENCE_EVENTS_PER_SYNC = 1000;

const TYPE = "m.presence";

export function wantsPresence({ server, filter }: SyncRequest): boolean {
  const { types, not_types, limit } = filter.presence ?? {};
  const isOn = server.settings.PRESENCE !== "off";
  return isOn && limit !== 0 && matchesFilter({ types, not_types }, { type: TYPE });
}

/**
 * The `presence` section. The first batch reads the changes. A second batch is needed if they are
 * many, or if members may have joined, since their presence is new to the client.
 */
export const presenceSection: Section = (request) => {
  const { server, viewer, since } = request;
  if (!wantsPresence(request)) return known(() => Promise.resolve({}));
  const question = {
    after: since,
    limit: PRESENCE_EVENTS_PER_SYNC,
    rows: SYNC_LIMITS.presenceRows,
  };
  const brief = { ...question, rows: SYNC_LIMITS.firstBatch.rows };
  return listVisiblePresence(viewer, brief).map((first) => async (firstRead) => {
    const [second, fewJoiners] = await server.db.batch([
      first ? known(first) : listVisiblePresence(viewer, question),
      listPresenceOfJoiners(since === undefined ? [] : windowsWithJoins(firstRead), question.limit),
    ]);
    const changed = second ?? (await pageVisiblePresence(server.db, viewer, question));
    const joiners =
      fewJoiners ??
      (await pageVisiblePresence(server.db, viewer, { ...question, after: undefined }));
    return contribute(request, firstRead, { changed, joiners });
  });
};

const windowsWithJoins = ({ plans }: FirstRead): { roomKey: number; after: number }[] =>
  plans.flatMap(({ room, section, window, fullState }) => {
    const synced = window?.after ?? 0;
    const after = fullState || room.wholeAt > synced ? 0 : synced;
    return section === "join" && room.statePosition > after ? { roomKey: room.roomKey, after } : [];
  });

function contribute(
  { filter }: SyncRequest,
  { ignored }: FirstRead,
  { changed, joiners }: { changed: readonly Presence[]; joiners: readonly Presence[] },
): SectionResult {
  const isWanted = ({ userId: sender }: Presence): boolean =>
    !ignored.has(sender) && matchesFilter(filter.presence, { type: TYPE, sender });
  const byUser = new Map([...changed, ...joiners].map((presence) => [presence.userId, presence]));
  const events = [...byUser.values()]
    .filter(isWanted)
    .slice(0, Math.min(filter.presence?.limit ?? Infinity, PRESENCE_EVENTS_PER_SYNC))
    .map((presence) => ({
      type: TYPE,
      sender: presence.userId,
      content: presenceContent(presence),
    }));
  return {
    fields: { presence: { events } },
    hasNews: changed.some((presence) => presence.isNews && isWanted(presence)),
  };
}
