import type { Outage } from "../../core/outbox/sender.ts";
import { type Server, stampOf } from "../../core/server/server.ts";
import { objectStub } from "../../platform/bindings.ts";
import type { Appservice } from "../../protocol/appservices/appservice.ts";
import { type AppserviceItem, outboxNameOf } from "../../store/appservices/queue.ts";

export type PingFailure = Pick<Outage, "lastError" | "failedAt">;

export interface AppserviceStatus {
  queued: number;
  /** How many to-device messages have been lost to a full queue. */
  dropped: number;
  outage: Outage | undefined;
  /** How the latest ping failed, unless the appservice has answered since. */
  pingFailure: PingFailure | undefined;
}

export const outboxOf = (
  server: Server,
  appserviceId: string,
): ReturnType<typeof objectStub<"OUTBOXES">> =>
  objectStub(server, "OUTBOXES", outboxNameOf(appserviceId));

/** Queues for each appservice whatever `itemsFor` gives. It is all durable once this returns. */
export async function tellAppservices(
  server: Server,
  appservices: readonly Appservice[],
  itemsFor: (appservice: Appservice) => AppserviceItem[],
): Promise<void> {
  await Promise.all(
    appservices.map(async (appservice) => {
      const items = itemsFor(appservice);
      if (items.length > 0)
        await outboxOf(server, appservice.id).tellAppservice(items, stampOf(server));
    }),
  );
}
