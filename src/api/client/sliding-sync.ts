// MSC4186, in the dialect that clients spoke before it was accepted.
import * as z from "zod";
import { parseToDeviceToken } from "../../core/timeline/tokens.ts";
import { notePoll } from "../../features/ephemeral/set-presence.ts";
import { LISTED_ROOMS_PER_REQUEST } from "../../features/sliding-sync/lists.ts";
import type {
  List,
  RoomConfig,
  Scope,
  RequestConfig,
} from "../../features/sliding-sync/request.ts";
import { slidingSync } from "../../features/sliding-sync/sliding-sync.ts";
import { LIMITS } from "../../platform/limits/requests.ts";
import { EPHEMERAL_LIMITS } from "../../platform/limits/sync.ts";
import { invalidParam } from "../../protocol/errors.ts";
import { isRoomId, type RoomId, type UserId } from "../../protocol/identifiers.ts";
import { streamObject } from "../../protocol/json-stream.ts";
import { PRESENCE_STATES } from "../../store/ephemeral/presence.ts";
import { type Route, route } from "../http/route.ts";
import { count, optional } from "../http/schemas.ts";

const MAX_LISTS = 100;
const RANGES_PER_LIST = 100;
/** MSC4186 says 100, but a client that was refused would stop syncing altogether. */
const MAX_SUBSCRIPTIONS = 1000;
const REQUIRED_STATE_PER_RULE = 100;
const VALUES_PER_FILTER = 100;
const CONNECTION_ID_CHARACTERS = 64;

const whole = z.int().nonnegative();
const name = z.string().max(255);
const some = <Value>(value: z.ZodType<Value>): z.ZodType<Value[]> =>
  z.array(value).max(VALUES_PER_FILTER);

/** An object as a list of entries, since a record would lose a key such as `__proto__`. */
const entries = <Value>(value: z.ZodType<Value>): z.ZodType<[string, Value][]> =>
  z
    .custom<object>(
      (given) => typeof given === "object" && !Array.isArray(given),
      "Expected an object",
    )
    .transform((given): unknown => Object.entries(given))
    .pipe(z.array(z.tuple([name, value])));

const roomConfig = z.object({
  timeline_limit: optional(whole),
  required_state: optional(z.array(z.tuple([name, name])).max(REQUIRED_STATE_PER_RULE)),
});

const range = z
  .tuple([whole, whole])
  .refine(([first, last]) => first <= last, "A range runs upwards");

const list = roomConfig.extend({
  ranges: optional(z.array(range).max(RANGES_PER_LIST)),
  filters: optional(
    z.object({
      is_dm: optional(z.boolean()),
      is_encrypted: optional(z.boolean()),
      is_invite: optional(z.boolean()),
      spaces: optional(some(name)),
      room_types: optional(some(name.nullable())),
      not_room_types: optional(some(name.nullable())),
      tags: optional(some(name)),
      not_tags: optional(some(name)),
    }),
  ),
});

const extension = z.object({ enabled: optional(z.boolean()) });
const scoped = extension.extend({ lists: optional(some(name)), rooms: optional(some(name)) });

const body = z.object({
  conn_id: optional(z.string().max(CONNECTION_ID_CHARACTERS)),
  txn_id: optional(name),
  lists: optional(entries(list)),
  room_subscriptions: optional(entries(roomConfig)),
  extensions: optional(
    z.object({
      to_device: optional(
        extension.extend({ since: optional(z.string()), limit: optional(whole) }),
      ),
      e2ee: optional(extension),
      account_data: optional(scoped),
      receipts: optional(scoped),
      typing: optional(scoped),
    }),
  ),
});

const roomConfigOf = (given: z.infer<typeof roomConfig>, me: UserId): RoomConfig => ({
  timelineLimit: Math.min(given.timeline_limit ?? 0, LIMITS.eventsPerSyncTimeline),
  requiredState: (given.required_state ?? []).map(([type, key]) => [
    type,
    key === "$ME" ? me : key,
  ]),
});

const listOf = (given: z.infer<typeof list>, me: UserId): List => ({
  ...roomConfigOf(given, me),
  ranges: given.ranges ?? [[0, LISTED_ROOMS_PER_REQUEST]],
  filters: given.filters ?? {},
});

const scopeOf = (given: z.infer<typeof scoped> | undefined): Scope | undefined =>
  given?.enabled ? { lists: given.lists ?? ["*"], rooms: given.rooms ?? ["*"] } : undefined;

function configOf(given: z.infer<typeof body>, me: UserId): RequestConfig {
  const { lists = [], room_subscriptions: subscriptions = [], extensions = {} } = given;
  if (lists.length > MAX_LISTS || subscriptions.length > MAX_SUBSCRIPTIONS) {
    throw invalidParam(
      `A request may have ${MAX_LISTS} lists and ${MAX_SUBSCRIPTIONS} subscriptions`,
    );
  }
  const {
    enabled,
    since,
    limit = EPHEMERAL_LIMITS.toDeviceMessagesPerSync,
  } = extensions.to_device ?? {};
  return {
    lists: new Map(lists.map(([key, value]) => [key, listOf(value, me)])),
    subscriptions: new Map(
      subscriptions.flatMap(([key, value]): [RoomId, RoomConfig][] =>
        isRoomId(key) ? [[key, roomConfigOf(value, me)]] : [],
      ),
    ),
    toDevice: enabled ? { since: since ? parseToDeviceToken(since) : undefined, limit } : undefined,
    e2ee: extensions.e2ee?.enabled === true,
    accountData: scopeOf(extensions.account_data),
    receipts: scopeOf(extensions.receipts),
    typing: scopeOf(extensions.typing),
  };
}

export const slidingSyncRoutes: Route[] = [
  route({
    method: "POST",
    path: "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync",
    rate: "sync",
    access: "user",
    recallsCaller: "to read",
    whileSuspended: true,
    query: z.object({
      pos: z.string().optional(),
      timeout: count(LIMITS.syncTimeoutMs).default(0),
      set_presence: z.enum(PRESENCE_STATES).default("online"),
    }),
    body,
    async handle({ server, requester, query, body: given }) {
      const config = configOf(given, requester.userId);
      const response = await slidingSync({
        server,
        viewer: requester,
        config,
        connectionId: given.conn_id ?? "",
        pos: query.pos || undefined,
        timeout: query.timeout,
        presence: query.set_presence,
        poll: (mode) => notePoll(server, requester, query.set_presence, mode),
      });
      return streamObject({ txn_id: given.txn_id, ...response });
    },
  }),
];
