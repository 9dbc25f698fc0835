// https://spec.matrix.org/v1.19/client-server-api/#syncing
import type { JsonObject } from "../../protocol/json.ts";
import { formatSyncToken, type SyncToken } from "../tokens.ts";
import { Listener } from "./listener.ts";
import { type Reading, readSync } from "./read.ts";
import type { SyncRequest } from "./request.ts";

/** Wakes that bring nothing for this client still cost a query each, and an invocation has 1,000. */
const READS_PER_REQUEST = 100;

export interface SyncOptions extends Omit<SyncRequest, "since" | "lostTrack"> {
  since: SyncToken | undefined;
  timeout: number;
}

export async function sync({
  since: token,
  timeout,
  ...options
}: SyncOptions): Promise<JsonObject> {
  const { epoch } = options.server;
  const lostTrack = token !== undefined && token.epoch !== epoch;
  const request = { ...options, since: lostTrack ? undefined : token?.position, lostTrack };
  const waits = timeout > 0 && request.since !== undefined && !request.fullState;
  const { head, body } = await (waits
    ? awaitNews(request, Date.now() + timeout)
    : readSync(request));
  return { next_batch: formatSyncToken({ epoch, position: head }), ...body };
}

/** Listens first and reads second, so that no change can fall between the two. */
async function awaitNews(request: SyncRequest, deadline: number): Promise<Reading> {
  const listen = (): Promise<Listener> => Listener.open(request.server, request.viewer.userId);
  let listener = await listen();
  try {
    let reading = await readSync(request);
    for (let reads = 1; !reading.hasNews && reads < READS_PER_REQUEST; reads++) {
      if (Date.now() >= deadline || !(await listener.wakesBy(deadline))) break;
      if (listener.closed) listener = await listen();
      reading = await readSync({ ...request, since: reading.head });
    }
    return reading;
  } finally {
    listener.close();
  }
}
