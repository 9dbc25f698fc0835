// A sync and its reply, in one shape for `/sync` and sliding sync.
import { parseSlidingToken, parseSyncToken } from "../../src/core/timeline/tokens.ts";
import type { Json, Reply, User } from "../support/index.ts";
import type { Dialect } from "./plan.ts";

/** The profile field that the chat's members change and follow. */
export const STATUS = "org.matrix.msc4426.status";

/** What a client asks for in each of its syncs. */
export interface Asked {
  dialect: Dialect;
  timelineLimit: number;
  /** Unread counts for each thread. Only `/sync` has them. */
  threads?: boolean;
  /** Receipts, read markers, typing and sticky events. `/sync` always has them. */
  extensions?: boolean;
}

export interface Exchange {
  user: User;
  roomIds: readonly string[];
  asked: Asked;
  accessToken: string;
  since: string | undefined;
  startedAt: number;
  endedAt: number;
  body: Json;
  d1Calls: number;
}

/** Makes a sync, and adds it to the log if it is answered with a 200. */
export async function logged(
  log: Exchange[],
  sync: Pick<Exchange, "user" | "roomIds" | "asked" | "accessToken" | "since">,
  request: () => Promise<Reply>,
): Promise<Reply> {
  const startedAt = Date.now();
  const reply = await request();
  const { status, body, meter } = reply;
  if (status === 200)
    log.push({ ...sync, startedAt, endedAt: Date.now(), body, d1Calls: meter.d1Calls });
  return reply;
}

export const tokenIn = (body: Json): string => body.next_batch ?? body.pos;

export interface Token {
  epoch: string;
  deviceKey: number;
  /** The head of the stream when D1 was last read. */
  head: number;
  positionIn(roomKey: number): number;
}

export function parseToken(text: string): Token {
  const token = parseSlidingToken(text) ?? parseSyncToken(text);
  const { epoch, deviceKey, position: head, roomPositions } = token;
  return {
    epoch,
    deviceKey,
    head,
    positionIn: (key) => Math.max(head, roomPositions.get(key) ?? 0),
  };
}

/** What a reply says of one joined room. */
export interface Told {
  /** Whether the reply has the room among those joined. */
  isListed: boolean;
  events: Json[];
  limited: boolean;
  /** The sticky events that come beside the timeline. */
  sticky: Json[];
  /** As `describeCounts` gives them. */
  unread: string | undefined;
  /** As `describeReceipt` gives them. */
  receipts: string[];
  fullyRead: string | undefined;
  typing: string[] | undefined;
}

export const describeReceipt = ({ event_id, type, user_id, thread_id, ts }: Json): string =>
  `${type} by ${user_id} for ${event_id} in ${thread_id || "the room"} at ${ts}`;

/** Takes each thread's counts, in the form that the syncs give them. */
export const describeCounts = (threads: Record<string, Json>): string =>
  Object.entries(threads)
    .filter(([, counts]) => counts.notification_count + counts.highlight_count > 0)
    .map(([id, counts]) => `${counts.notification_count}/${counts.highlight_count} in ${id}`)
    .sort()
    .join(", ") || "none";

const receiptsIn = (content: Json = {}): string[] =>
  Object.entries<Json>(content).flatMap(([event_id, types]) =>
    Object.entries<Json>(types).flatMap(([type, users]) =>
      Object.entries<Json>(users).map(([user_id, receipt]) =>
        describeReceipt({ event_id, type, user_id, ...receipt }),
      ),
    ),
  );

const contentOf = (events: Json[] | undefined, type: string): Json =>
  events?.find((event) => event.type === type)?.content;

export function toldOf({ body, asked }: Exchange, roomId: string): Told {
  if (asked.dialect === "sliding") {
    const room = body.rooms?.[roomId];
    const { receipts, account_data, typing } = body.extensions ?? {};
    return {
      isListed: room?.membership === "join",
      events: room?.timeline ?? [],
      limited: room?.limited === true,
      sticky: body.extensions?.["org.matrix.msc4354.sticky_events"]?.rooms[roomId]?.events ?? [],
      unread: room && describeCounts({ main: room }),
      receipts: receiptsIn(receipts?.rooms?.[roomId]?.content),
      fullyRead: contentOf(account_data?.rooms?.[roomId], "m.fully_read")?.event_id,
      typing: typing?.rooms?.[roomId]?.content.user_ids,
    };
  }
  const room = body.rooms?.join?.[roomId];
  return {
    isListed: room !== undefined,
    events: room?.timeline.events ?? [],
    limited: room?.timeline.limited === true,
    sticky: room?.msc4354_sticky?.events ?? [],
    unread:
      room &&
      describeCounts({ main: room.unread_notifications, ...room.unread_thread_notifications }),
    receipts: receiptsIn(contentOf(room?.ephemeral.events, "m.receipt")),
    fullyRead: contentOf(room?.account_data.events, "m.fully_read")?.event_id,
    typing: contentOf(room?.ephemeral.events, "m.typing")?.user_ids,
  };
}
