import { LIMITS, RATES } from "../../../platform/limits.ts";
import { RateLimiter } from "../../../platform/rate-limiter.ts";
import { limitExceeded } from "../../../protocol/errors.ts";
import type { RoomWrite, WriteOutcome } from "./writes.ts";

const GROUP_WRITES = 100;
/** In UTF-16 units of content: for one commit, and for all that is waiting. */
const GROUP_LENGTH = 250_000;
const QUEUE_LENGTH = 4_000_000;
const RETRY_FULL_QUEUE_MS = 1000;

interface Waiting extends PromiseWithResolvers<WriteOutcome> {
  write: RoomWrite;
}

const lengthOf = (write: RoomWrite): number => ("draft" in write ? write.draft.content.length : 0);

type WriteGroup = (writes: readonly RoomWrite[]) => Promise<WriteOutcome[]>;

/**
 * Keeps one commit in flight. An object takes new requests while it awaits D1, and those that
 * arrive meanwhile go into the next commit together.
 */
export class WriteQueue {
  readonly #writeGroup: WriteGroup;
  readonly #limiter = new RateLimiter();
  readonly #waiting: Waiting[] = [];
  #waitingLength = 0;
  #busy = false;

  constructor(writeGroup: WriteGroup) {
    this.#writeGroup = writeGroup;
  }

  get busy(): boolean {
    return this.#busy;
  }

  submit(write: RoomWrite): Promise<WriteOutcome> {
    if (this.#waiting.length >= LIMITS.queuedWritesPerRoom || this.#waitingLength > QUEUE_LENGTH) {
      throw limitExceeded(RETRY_FULL_QUEUE_MS);
    }
    if (write.metered && "draft" in write) this.#limiter.take(write.draft.sender, RATES.roomEvent);
    const waiting = { write, ...Promise.withResolvers<WriteOutcome>() };
    this.#waiting.push(waiting);
    this.#waitingLength += lengthOf(write);
    // Every failure goes to the writes that it concerns, so the drain itself never rejects.
    if (!this.#busy) void this.#drain();
    return waiting.promise;
  }

  async #drain(): Promise<void> {
    this.#busy = true;
    while (this.#waiting.length > 0) {
      const group = this.#takeGroup();
      try {
        const outcomes = await this.#writeGroup(group.map(({ write }) => write));
        for (const [index, outcome] of outcomes.entries()) group[index]?.resolve(outcome);
      } catch (error) {
        for (const { reject } of group) reject(error);
      }
    }
    this.#busy = false;
  }

  /** A create has a commit to itself, since it makes many events that stand or fall together. */
  #takeGroup(): Waiting[] {
    let count = 0;
    let length = 0;
    for (const { write } of this.#waiting) {
      if (count > 0 && write.kind === "create") break;
      count++;
      length += lengthOf(write);
      if (write.kind === "create" || count === GROUP_WRITES || length > GROUP_LENGTH) break;
    }
    this.#waitingLength -= length;
    return this.#waiting.splice(0, count);
  }
}
