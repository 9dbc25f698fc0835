// https://github.com/matrix-org/matrix-spec-proposals/blob/main/proposals/4186-simplified-sliding-sync.md
import { createHash } from "node:crypto";
import { READS_PER_REQUEST } from "../../core/notifier/listener.ts";
import {
  NO_UPDATES,
  type ToDeviceRange,
  type UserUpdates,
} from "../../core/notifier/user-updates.ts";
import { type Poll, readUnwatched, Watch } from "../../core/notifier/watch.ts";
import { keepsQueuesOf } from "../../core/server/server.ts";
import {
  formatSlidingToken,
  parseSlidingToken,
  type SlidingToken,
} from "../../core/timeline/tokens.ts";
import { NO_ROOM_POSITIONS } from "../../store/database/room-positions.ts";
import type { PresenceState } from "../../store/ephemeral/presence.ts";
import {
  CONNECTION_IDLE_SECONDS,
  type SavedConnection,
} from "../../store/sync/sliding-connections.ts";
import { type Progress, RoomCache, type SavedRooms } from "../sync/room-cache.ts";
import {
  type Connection,
  NEW_CONNECTION,
  packConnection,
  type PackedMembers,
  packMembers,
  unknownPosition,
  unpackConnection,
} from "./connection.ts";
import type { ReceivedUpdates } from "./ephemeral-extensions.ts";
import { makeFirstRead } from "./first-read.ts";
import { finishRead, readFromD1, readFromNews } from "./read.ts";
import { type RequestConfig, roomConfigsOf, type SlidingRequest } from "./request.ts";
import { respond } from "./respond.ts";
import {
  carryConnection,
  findConnection,
  openCarried,
  saveConnection,
  type Whereabouts,
} from "./save.ts";

export interface SlidingOptions extends Pick<SlidingRequest, "server" | "viewer" | "config"> {
  connectionId: string;
  pos: string | undefined;
  timeout: number;
  presence: PresenceState;
  poll: Poll;
}

/** A request's options, with what follows from them. */
interface Call extends SlidingOptions {
  token: SlidingToken | undefined;
  fingerprint: string;
}

/** What a sliding sync hands off to the next on its connection. */
interface Kept {
  rooms: SavedRooms | undefined;
  members: PackedMembers;
  /** The connection as it was saved, unless it is large. */
  saved: SavedConnection | undefined;
}

const HANDED_OFF_CONNECTION_CHARACTERS = 24_000;

/** The fields of a response, of which `rooms` and `extensions` are streams. */
type SlidingResponse = Record<string, unknown>;

export function slidingSync(options: SlidingOptions): Promise<SlidingResponse> {
  const token = options.pos === undefined ? undefined : requireCurrent(options, options.pos);
  // The ID is encoded, as it is in the connections that are stored.
  const connectionId = encodeURIComponent(options.connectionId);
  const call = { ...options, connectionId, token, fingerprint: fingerprintOf(options.config) };
  return token ? continueConnection(call, token) : startConnection(call);
}

/** A request with no `pos` never waits, so it can begin to read before it listens. */
async function startConnection(call: Call): Promise<SlidingResponse> {
  const { config } = call;
  const request = requestOf(call, NEW_CONNECTION);
  const cache = new RoomCache(undefined);
  const firstRead = await makeFirstRead(request, {
    watch: { read: (query) => readUnwatched(call, query) },
    cache,
    typingIn: [],
  });
  const reading = finishRead(request, firstRead, cache);
  // A phone that fetches a pushed event makes one request, and needs nothing from any object.
  const needsObject = config.toDevice || config.e2ee || config.typing;
  // A failed read throws below, inside the `try` that closes the socket.
  const settled = Promise.allSettled([reading]);
  const watch = needsObject ? await openWatch(call) : undefined;
  try {
    const [updates = NO_UPDATES] = await Promise.all([watch?.readUpdates(), settled]);
    const { data, progress } = await reading;
    const received = receivedBy(call, updates, watch?.allTyping ?? []);
    await watch?.acceptCaller(updates);
    const { body, connection } = respond(request, data, received);
    const sent = packConnection(connection);
    const whereabouts =
      carryConnection(call, sent) ?? (await saveConnection(call, { sent, base: undefined }));
    const pos = posOf(call, { ...progress, ...whereabouts }, updates);
    watch?.handOff(pos, keep(call, { connection, cache, sent, whereabouts }));
    return { pos, ...body };
  } finally {
    watch?.close();
  }
}

/** Answers a request with a `pos`, from the news that wakes it if it can, and otherwise from D1. */
async function continueConnection(call: Call, token: SlidingToken): Promise<SlidingResponse> {
  const deadline = Date.now() + call.timeout;
  const watch = await openWatch(call);
  try {
    const base = await findConnection(call, token.versions, watch.kept?.saved);
    const held = token.carried ? openCarried(call, token.carried) : base?.sent;
    if (!held) throw unknownPosition();
    if (call.config.profiles) watch.followProfiles();
    const cache = new RoomCache(watch.kept?.rooms);
    let request = requestOf(call, unpackConnection(held, watch.kept?.members));
    for (let reads = 1; ; reads++) {
      const { allTyping } = watch;
      const typing = call.config.typing ? watch.typing.rooms : [];
      const sources = { watch, cache, typingIn: typing.map(({ roomId }) => roomId) };
      const [updates, { data, progress }] = await Promise.all([
        watch.readUpdates(),
        readFromNews(request, watch.takeNews(), sources) ?? readFromD1(request, sources),
      ]);
      const received = receivedBy(call, updates, allTyping);
      const { body, hasNews, connection } = respond(request, data, received);
      const waits = !hasNews && reads < READS_PER_REQUEST && Date.now() < deadline;
      if (!waits || !(await watch.wakesBy(deadline))) {
        const sent = packConnection(connection);
        const whereabouts = await saveConnection(call, { sent, base });
        const pos = posOf(call, { ...progress, ...whereabouts }, updates);
        watch.handOff(pos, keep(call, { connection, cache, sent, whereabouts }));
        return { pos, ...body };
      }
      request = { ...request, ...progress, connection };
    }
  } finally {
    watch.close();
  }
}

const requestOf = (
  { server, viewer, config, fingerprint, token }: Call,
  connection: Connection,
): SlidingRequest => ({
  server,
  viewer,
  config,
  fingerprint,
  since: token?.position,
  roomPositions: token?.roomPositions ?? NO_ROOM_POSITIONS,
  connection,
});

const openWatch = (call: Call): Promise<Watch<Kept>> =>
  Watch.open({
    server: call.server,
    viewer: call.viewer,
    toDevice: toDeviceRangeOf(call),
    typing: { after: call.token?.typing ?? 0, wantsAll: !!call.config.typing },
    poll: call.poll,
    connection: `sliding ${call.connectionId}`,
    token: call.pos,
    parameters: [call.fingerprint, call.config.e2ee, call.presence],
    isImmediate: call.timeout === 0,
  });

const receivedBy = (
  { token }: Call,
  updates: UserUpdates,
  allTyping: ReceivedUpdates["allTyping"],
): ReceivedUpdates => ({
  updates,
  allTyping,
  keyCountsChanged: updates.keyCounts.position !== (token?.keyCounts ?? 0),
});

interface Outcome {
  connection: Connection;
  cache: RoomCache;
  sent: string;
  whereabouts: Whereabouts;
}

/** A request for no rooms does not learn which have changed, so it cannot vouch for the cache. */
function keep({ config }: Call, { connection, cache, sent, whereabouts }: Outcome): Kept {
  const [version] = whereabouts.versions;
  const fits = sent.length <= HANDED_OFF_CONNECTION_CHARACTERS;
  return {
    rooms: roomConfigsOf(config).length > 0 ? cache.save() : undefined,
    members: packMembers(connection),
    saved: version && fits ? { version, sent } : undefined,
  };
}

const posOf = (
  { server, viewer, config, token }: Call,
  { since, ...place }: Progress & Whereabouts,
  updates: UserUpdates,
): string =>
  formatSlidingToken({
    ...place,
    epoch: server.epoch,
    position: since,
    deviceKey: viewer.deviceKey,
    typing: updates.typing.position,
    keyCounts: config.e2ee ? updates.keyCounts.position : (token?.keyCounts ?? 0),
    issuedAt: nowInSeconds(),
  });

const nowInSeconds = (): number => Math.floor(Date.now() / 1000);

function requireCurrent({ server, viewer }: SlidingOptions, pos: string): SlidingToken {
  const token = parseSlidingToken(pos);
  if (
    token?.epoch !== server.epoch ||
    token.deviceKey !== viewer.deviceKey ||
    token.issuedAt + CONNECTION_IDLE_SECONDS < nowInSeconds()
  )
    throw unknownPosition();
  return token;
}

function toDeviceRangeOf({
  server,
  viewer: { deviceKey },
  config,
}: Call): ToDeviceRange | undefined {
  if (!config.toDevice && !config.e2ee) return undefined;
  const { since, limit = 0 } = config.toDevice ?? {};
  // A token from another device, or from before a restore, acknowledges no to-device message.
  const isOwn = since?.deviceKey === deviceKey && keepsQueuesOf(server, since.epoch);
  return { after: isOwn ? since.position : 0, limit };
}

/** Leaves out the two extensions that have nothing to do with which rooms are sent. */
const fingerprintOf = ({ lists, subscriptions, ...others }: RequestConfig): string =>
  createHash("sha256")
    .update(
      JSON.stringify([[...lists], [...subscriptions], { ...others, toDevice: null, e2ee: null }]),
    )
    .digest("base64url");
