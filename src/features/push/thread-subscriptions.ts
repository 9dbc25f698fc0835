// Subscribing to threads (MSC4306), and reading the changes to a user's subscriptions (MSC4308).
import { writeAndWake } from "../../core/notifier/write-and-wake.ts";
import type { Server } from "../../core/server/server.ts";
import { formatHistoryToken } from "../../core/timeline/tokens.ts";
import { requireVisible } from "../../core/timeline/visibility.ts";
import { matrixError, notFound } from "../../protocol/errors.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { threadRootOf } from "../../protocol/relations.ts";
import { known, type Query } from "../../store/database/sql.ts";
import {
  changeSubscription,
  findSubscription,
  listSubscriptions,
  type Subscription,
  type SubscriptionChange,
  type Thread,
} from "../../store/push/thread-subscriptions.ts";
import { viewEvent, type Viewer } from "../../store/timeline/event-views.ts";

/** How many changes a page has if the client does not say, and at most. */
export const SUBSCRIPTIONS_PER_PAGE = { usual: 100, most: 1000 };

export async function readSubscription(
  { db }: Server,
  viewer: Viewer,
  thread: Thread,
): Promise<{ automatic: boolean }> {
  const [root, state] = await db.batch([
    viewEvent(viewer, thread.roomId, thread.threadId),
    findSubscription(viewer.userKey, thread),
  ]);
  requireVisible(root, viewer);
  if (!state || state === "unsubscribed") throw notFound("You are not subscribed to this thread");
  return { automatic: state === "automatic" };
}

/** `causeId` names the reply that made the client subscribe, unless its user asked it to. */
export async function subscribe(
  server: Server,
  viewer: Viewer,
  thread: Thread,
  causeId: EventId | undefined,
): Promise<void> {
  const [root, cause] = await server.db.batch([
    viewEvent(viewer, thread.roomId, thread.threadId),
    causeId ? viewEvent(viewer, thread.roomId, causeId) : known(undefined),
  ]);
  requireVisible(root, viewer);
  let change: SubscriptionChange = { state: "manual" };
  if (causeId) {
    const { pdu, view } = requireVisible(cause, viewer);
    if (threadRootOf(pdu) !== thread.threadId)
      throw matrixError(
        400,
        "IO.ELEMENT.MSC4306.M_NOT_IN_THREAD",
        "That event is not in this thread",
      );
    change = { state: "automatic", causedAt: view.position };
  }
  const state = await writeAndWake(server, changeSubscription(viewer.userKey, thread, change));
  if (state === "unsubscribed")
    throw matrixError(
      409,
      "IO.ELEMENT.MSC4306.M_CONFLICTING_UNSUBSCRIPTION",
      "You unsubscribed from this thread after that event",
    );
}

export async function unsubscribe(server: Server, viewer: Viewer, thread: Thread): Promise<void> {
  requireVisible(await server.db.run(viewEvent(viewer, thread.roomId, thread.threadId)), viewer);
  await writeAndWake(server, changeSubscription(viewer.userKey, thread, { state: "unsubscribed" }));
}

export interface SubscriptionPage {
  subscribed: JsonObject | undefined;
  unsubscribed: JsonObject | undefined;
  /** The token for the earlier changes, if the page left any out. */
  earlier: string | undefined;
}

/** Reads the latest changes to a user's subscriptions between two stream positions. */
export const readSubscriptionPage = (
  { epoch }: Server,
  userKey: number,
  { limit, ...range }: { after: number; upTo: number; limit: number },
): Query<SubscriptionPage> =>
  listSubscriptions(userKey, { ...range, limit: limit + 1 }).map((rows) => {
    const [page, next] = [rows.slice(0, limit), rows[limit]];
    return {
      subscribed: byRoomAndThread(page.filter(({ state }) => state !== "unsubscribed")),
      unsubscribed: byRoomAndThread(page.filter(({ state }) => state === "unsubscribed")),
      earlier: next && formatHistoryToken(epoch, { position: next.position, offset: 0 }),
    };
  });

function byRoomAndThread(rows: readonly Subscription[]): JsonObject | undefined {
  if (rows.length === 0) return undefined;
  const rooms: Record<string, JsonObject> = {};
  for (const { roomId, threadId, state, position } of rows) {
    const automatic = state === "unsubscribed" ? undefined : state === "automatic";
    (rooms[roomId] ??= {})[threadId] = { automatic, bump_stamp: position };
  }
  return rooms;
}
