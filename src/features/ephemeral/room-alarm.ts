import { Alarm } from "../../platform/alarm.ts";

/** Stored as false while the alarm is for typing alone. */
const KEY = "announcing";

/**
 * A room's one alarm, shared by its notifier and its typing. A notifier that is run after an
 * eviction must assume a crash and fence the room, so an alarm that was set only for typing must not
 * run it. Such an alarm is the one that is marked in storage, so that most commits write no mark.
 */
export class RoomAlarm extends Alarm {
  readonly #storage: DurableObjectStorage;
  /** Undefined until this instance has used the alarm. */
  #notifierWaits: boolean | undefined;
  #notifierAsked = false;
  #typingWaits = false;

  constructor(storage: DurableObjectStorage) {
    super(storage);
    this.#storage = storage;
  }

  /** Sets the alarm for the notifier. */
  override ringWithin(delayMs: number): Promise<void> {
    // The alarm is never marked while the notifier is known to be waiting.
    if (!this.#notifierWaits && this.#isMarked) this.#storage.kv.delete(KEY);
    this.#notifierAsked = this.#notifierWaits = true;
    return super.ringWithin(delayMs);
  }

  async ringForTypingWithin(delayMs: number): Promise<void> {
    if (this.#notifierWaits === undefined) {
      const isSet = (await this.#storage.getAlarm()) !== null;
      this.#notifierWaits ??= isSet && !this.#isMarked;
    }
    this.#typingWaits = true;
    this.#markIfOnlyTypingWaits();
    await super.ringWithin(delayMs);
  }

  override rang(): number {
    this.#typingWaits = false;
    this.#notifierWaits ??= !this.#isMarked;
    return super.rang();
  }

  /**
   * Runs the notifier if it is waiting. It waits until it finishes a run without setting the alarm.
   */
  async ifNotifierWaits(notify: () => Promise<void>): Promise<void> {
    if (!this.#notifierWaits) return;
    this.#notifierAsked = false;
    await notify();
    this.#notifierWaits = this.#notifierAsked;
    this.#markIfOnlyTypingWaits();
  }

  get #isMarked(): boolean {
    return this.#storage.kv.get(KEY) === false;
  }

  #markIfOnlyTypingWaits(): void {
    if (this.#typingWaits && !this.#notifierWaits && !this.#isMarked)
      this.#storage.kv.put(KEY, false);
  }
}
