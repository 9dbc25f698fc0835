import { DurableObject } from "cloudflare:workers";
import { Announcer } from "../features/rooms/write/announcer.ts";
import { RoomWriter } from "../features/rooms/write/room-writer.ts";
import { WriteQueue } from "../features/rooms/write/write-queue.ts";
import type { RoomWrite, WriteOutcome } from "../features/rooms/write/writes.ts";
import { refusalFor } from "../features/failures.ts";
import { openServer } from "../features/server.ts";
import { Alarm } from "../platform/alarm.ts";
import type { Env } from "../platform/bindings.ts";
import type { RoomId } from "../protocol/identifiers.ts";

/**
 * One per room, named by its ID, and the only writer of its events. The room itself is in D1. All
 * that survives eviction here is the alarm and the cursor of what has been announced.
 */
export class RoomObject extends DurableObject<Env> {
  readonly #roomId = this.ctx.id.name as RoomId;
  readonly #alarm = new Alarm(this.ctx.storage);
  readonly #announcer = new Announcer({
    roomId: this.#roomId,
    storage: this.ctx.storage.kv,
    alarm: this.#alarm,
    openServer: () => openServer(this.env),
  });
  readonly #writer = new RoomWriter(this.#roomId, this.#announcer);
  readonly #queue = new WriteQueue(async (writes) =>
    this.#writer.write(await openServer(this.env), writes),
  );

  async write(write: RoomWrite): Promise<WriteOutcome> {
    try {
      return await this.#queue.submit(write);
    } catch (error) {
      return { refusal: refusalFor(error, "room write") };
    }
  }

  override async alarm(): Promise<void> {
    this.#alarm.rang();
    await this.#announcer.onAlarm(() => this.#queue.busy);
  }
}
