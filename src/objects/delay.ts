import { DurableObject } from "cloudflare:workers";
import { openCurrentServer } from "../core/server/server.ts";
import { checkCallers } from "../features/rooms/delegated-leaves.ts";
import { sendDueEvents } from "../features/rooms/send-delayed-events.ts";
import { Alarm } from "../platform/alarm.ts";
import type { Env } from "../platform/bindings.ts";
import { logFailure } from "../platform/log.ts";
import type { UserId } from "../protocol/identifiers.ts";
import { listDelegatedLeaves } from "../store/rooms/delegated-leaves.ts";

/** The wait after D1 could not be reached. */
const OUTAGE_RETRY_MS = 5000;

/**
 * Sends one user's delayed events, and is named by their user ID. The events are in D1. The object
 * stores only its alarm, which is never later than the first of them, or than the next check on a
 * caller who has delegated one.
 */
export class DelayObject extends DurableObject<Env> {
  readonly #alarm = new Alarm(this.ctx.storage);

  async ringWithin(delayMs: number): Promise<void> {
    await this.#alarm.ringWithin(delayMs);
  }

  override async alarm(): Promise<void> {
    this.#alarm.rang();
    // `ringWithin` may be called meanwhile, and the earlier of the two times stands.
    const waitMs = await this.#sendDue();
    if (waitMs !== undefined) await this.#alarm.ringWithin(waitMs);
  }

  /** Never throws, since the platform gives up on an alarm after a few tries. */
  async #sendDue(): Promise<number | undefined> {
    try {
      const userId = this.ctx.id.name as UserId;
      const { server, result } = await openCurrentServer(this.env, listDelegatedLeaves(userId));
      const untilCheck = await checkCallers(server, result);
      const untilDue = await sendDueEvents(server, userId);
      return untilDue && Math.min(untilDue, untilCheck ?? Infinity);
    } catch (error) {
      logFailure("sending delayed events failed", error);
      return OUTAGE_RETRY_MS;
    }
  }
}
