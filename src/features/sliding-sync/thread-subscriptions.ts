// The thread subscriptions extension (MSC4308).
import { known, type Query } from "../../store/database/sql.ts";
import { FOREVER } from "../../store/database/stream.ts";
import { readSubscriptionPage } from "../push/thread-subscriptions.ts";
import { positionOf } from "./connection.ts";
import type { Extension } from "./extension.ts";
import type { SlidingRequest } from "./request.ts";

/** Reads the latest changes that a connection lacks. It belongs in the batch that reads the head. */
export function readThreadSubscriptions({
  server,
  viewer,
  config,
  connection,
  since,
}: SlidingRequest): Query<Extension | undefined> {
  if (!config.threadSubscriptions) return known(undefined);
  const { limit } = config.threadSubscriptions;
  const after = positionOf(connection.threadSubscriptions, since) ?? 0;
  return readSubscriptionPage(server, viewer.userKey, { after, upTo: FOREVER, limit }).map(
    ({ subscribed, unsubscribed, earlier }) =>
      (subscribed ?? unsubscribed ?? earlier)
        ? { body: { subscribed, unsubscribed, prev_batch: earlier }, hasNews: true }
        : undefined,
  );
}
