import { DurableObject } from "cloudflare:workers";
import { Alarm } from "../platform/alarm.ts";
import type { Env } from "../platform/bindings.ts";
import {
  RENDEZVOUS_LIFE_MS,
  type RendezvousSession,
  RendezvousStore,
  type RendezvousWrite,
  type WriteOutcome,
} from "../store/oauth/rendezvous.ts";

/**
 * Holds the rendezvous sessions of QR sign-in, all in storage. The server has one such object, so
 * that it can bound their number. Its alarm deletes expired sessions, and stops once there are none.
 */
export class RendezvousObject extends DurableObject<Env> {
  readonly #sessions = new RendezvousStore(this.ctx.storage);
  readonly #alarm = new Alarm(this.ctx.storage);

  async create(creator: string, data: string): Promise<RendezvousSession> {
    await this.#alarm.ringWithin(RENDEZVOUS_LIFE_MS);
    return this.#sessions.create(creator, data);
  }

  find(id: string): RendezvousSession | undefined {
    return this.#sessions.find(id);
  }

  write(id: string, write: RendezvousWrite): WriteOutcome | undefined {
    return this.#sessions.write(id, write);
  }

  delete(id: string): RendezvousSession | undefined {
    return this.#sessions.delete(id);
  }

  override async alarm(): Promise<void> {
    this.#alarm.rang();
    if (this.#sessions.sweep() > 0) await this.#alarm.ringWithin(RENDEZVOUS_LIFE_MS);
  }
}
