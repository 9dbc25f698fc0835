import { DurableObject } from "cloudflare:workers";
import type { HandshakeRequest } from "../features/federation/membership/handshake.ts";
import { Joiner, type JoinOutcome } from "../features/federation/membership/joiner.ts";
import { openCurrentServer } from "../features/server.ts";
import type { Env } from "../platform/bindings.ts";
import { known } from "../store/sql.ts";

/** Less than the minute after which other servers give up on a transaction. */
const LONGEST_WAIT_MS = 25_000;

/**
 * One per room that is being joined through another server. Its storage holds the join's progress
 * and the reply, so the join survives eviction, and is empty again once the join ends.
 */
export class JoinObject extends DurableObject<Env> {
  readonly #joiner = new Joiner(
    this.ctx.storage,
    async () => (await openCurrentServer(this.env, known(undefined))).server,
  );

  join(request: HandshakeRequest): Promise<JoinOutcome> {
    return this.#joiner.join(request);
  }

  /** Waits a while for any join under way, and says whether none is left. */
  async settles(): Promise<boolean> {
    const { current } = this.#joiner;
    if (!current) return true;
    const { promise, resolve } = Promise.withResolvers<boolean>();
    const timer = setTimeout(resolve, LONGEST_WAIT_MS, false);
    const settled = await Promise.race([current.then(() => true), promise]);
    clearTimeout(timer);
    return settled;
  }

  override alarm(): Promise<void> {
    return this.#joiner.run();
  }
}
