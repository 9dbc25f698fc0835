import { DurableObject } from "cloudflare:workers";
import { openCurrentServer, type Server } from "../core/server/server.ts";
import type { HandshakeRequest } from "../features/federation/handshake.ts";
import { Joiner, type JoinOutcome } from "../features/federation/joins/joiner.ts";
import { undoNextMembership } from "../features/federation/joins/undo-membership.ts";
import type { Env } from "../platform/bindings.ts";
import type { RoomId } from "../protocol/identifiers.ts";
import { known } from "../store/database/sql.ts";

/**
 * How long a transaction waits for a join. Other servers give up on a transaction after a minute.
 */
const LONGEST_WAIT_MS = 25_000;

/**
 * One object per room that is being joined through another server. Its storage holds the join's
 * progress and the send_join reply, so the join survives eviction, and is empty again once the join
 * ends. Between joins, its alarm undoes the room's joins, knocks and invites that failed after they
 * were sent.
 */
export class JoinObject extends DurableObject<Env> {
  readonly #joiner = new Joiner(this.ctx.storage, () => this.#openServer());

  join(request: HandshakeRequest): Promise<JoinOutcome> {
    return this.#joiner.join(request);
  }

  /** Waits a while for any join under way, and returns false if the join is still running. */
  async settles(): Promise<boolean> {
    const { current } = this.#joiner;
    if (!current) return true;
    const { promise, resolve } = Promise.withResolvers<boolean>();
    const timer = setTimeout(resolve, LONGEST_WAIT_MS, false);
    const settled = await Promise.race([current.then(() => true), promise]);
    clearTimeout(timer);
    return settled;
  }

  /**
   * Sets the alarm that undoes failed memberships. A join under way sets the alarm itself when it
   * ends.
   */
  async takeBack(): Promise<void> {
    if (!this.#joiner.isJoining) await this.ctx.storage.setAlarm(Date.now());
  }

  /**
   * If undoing a membership throws, Cloudflare retries the alarm, and after that the upkeep does.
   */
  override async alarm(): Promise<void> {
    if (this.#joiner.isJoining) return this.#joiner.run();
    const roomId = this.ctx.id.name as RoomId;
    const next = await undoNextMembership(await this.#openServer(), roomId, this.#joiner);
    // A join, or another failure, may have set the alarm meanwhile.
    if (next !== undefined && (await this.ctx.storage.getAlarm()) === null)
      await this.ctx.storage.setAlarm(next);
  }

  async #openServer(): Promise<Server> {
    return (await openCurrentServer(this.env, known(undefined))).server;
  }
}
