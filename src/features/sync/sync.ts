// https://spec.matrix.org/v1.19/client-server-api/#syncing
import { READS_PER_REQUEST } from "../../core/notifier/listener.ts";
import {
  formatKeyCounts,
  formatToDevice,
  NO_UPDATES_SEEN,
  positionsOf,
  type UserUpdates,
} from "../../core/notifier/user-updates.ts";
import { type Poll, Watch } from "../../core/notifier/watch.ts";
import { keepsQueuesOf } from "../../core/server/server.ts";
import { formatSyncToken, parseSyncToken } from "../../core/timeline/tokens.ts";
import { EPHEMERAL_LIMITS } from "../../platform/limits/sync.ts";
import type { SyncFilter } from "../../protocol/filters.ts";
import { type JsonStream, streamObject } from "../../protocol/json-stream.ts";
import { NO_ROOM_POSITIONS } from "../../store/database/room-positions.ts";
import type { PresenceState } from "../../store/ephemeral/presence.ts";
import { profileFieldsOf } from "./profiles.ts";
import { readSync, syncFromNews } from "./read.ts";
import type { SyncRequest } from "./request.ts";
import { RoomCache, type SavedRooms } from "./room-cache.ts";

export interface SyncOptions extends Pick<
  SyncRequest,
  "server" | "viewer" | "fullState" | "stateField"
> {
  since: string | undefined;
  timeout: number;
  /** The `filter` parameter, and a function that parses it or reads it from D1. */
  filter: { text: string; resolve: () => Promise<SyncFilter> };
  presence: PresenceState;
  poll: Poll;
}

/** What a /sync hands off to the next. */
interface Kept {
  filter: { text: string; resolved: SyncFilter };
  rooms: SavedRooms;
}

/** Answers a /sync, from the news that wakes it if it can, and otherwise from D1. */
export async function sync(options: SyncOptions): Promise<JsonStream> {
  const { server, viewer, fullState, stateField } = options;
  const { deviceKey } = viewer;
  const given = options.since ? parseSyncToken(options.since) : undefined;
  const token = given?.epoch === server.epoch ? given : undefined;
  // A token's positions among the updates apply only to the device that was given it.
  const isOwn = given?.deviceKey === deviceKey && keepsQueuesOf(server, given.epoch);
  const seen = isOwn ? given.updates : NO_UPDATES_SEEN;
  const after = token ? seen : { ...NO_UPDATES_SEEN, toDevice: seen.toDevice };
  const timeout = token && !fullState ? options.timeout : 0;
  const deadline = Date.now() + timeout;
  const holdsNews = ({ toDevice, keyCounts }: UserUpdates): boolean =>
    toDevice.events.length > 0 || keyCounts.position !== after.keyCounts;

  const { text } = options.filter;
  const watch = await Watch.open<Kept>({
    server,
    viewer,
    toDevice: { after: after.toDevice, limit: EPHEMERAL_LIMITS.toDeviceMessagesPerSync },
    typing: { after: after.typing },
    poll: options.poll,
    connection: "sync",
    token: token && options.since,
    parameters: [text, options.presence],
    isImmediate: timeout === 0,
  });
  try {
    const { kept } = watch;
    const filter =
      kept?.filter.text === text ? kept.filter.resolved : await options.filter.resolve();
    if (profileFieldsOf(filter).length > 0) watch.followProfiles();
    const cache = new RoomCache(kept?.rooms);
    let request: SyncRequest = {
      server,
      viewer,
      filter,
      fullState,
      stateField,
      since: token?.position,
      roomPositions: token?.roomPositions ?? NO_ROOM_POSITIONS,
      wasRolledBack: token !== given,
    };
    for (let reads = 1; ; reads++) {
      const sources = { watch, cache, typing: watch.typing.rooms };
      const [updates, { since, roomPositions, body, hasNews }] = await Promise.all([
        watch.readUpdates(),
        syncFromNews(request, sources) ?? readSync(request, sources),
      ]);
      const waits = !hasNews && !holdsNews(updates) && reads < READS_PER_REQUEST;
      if (!waits || Date.now() >= deadline || !(await watch.wakesBy(deadline))) {
        const next = formatSyncToken({
          epoch: server.epoch,
          position: since,
          roomPositions,
          deviceKey,
          updates: positionsOf(updates),
        });
        watch.handOff(next, { filter: { text, resolved: filter }, rooms: cache.save() });
        return streamObject({
          next_batch: next,
          ...body,
          to_device: formatToDevice(updates.toDevice),
          ...formatKeyCounts(updates),
        });
      }
      request = { ...request, since, roomPositions };
    }
  } finally {
    watch.close();
  }
}
