import { NEWS_LIMITS } from "./commit-news.ts";

/** A room with no more users online than this has the shortest window. */
const FEW_ONLINE = 10;
/** The window grows with the users who are online. It leaves time to deliver within 2 to 10 s. */
const WINDOW_MS = { shortest: 1500, perFurtherUser: 200, longest: 7000 };
/** A window ends early once it holds this many receipts, while they still fit in one wake. */
const RECEIPTS_HELD = NEWS_LIMITS.receipts * 0.8;

/**
 * Gathers a room's receipts, so that N readers do not each wake N members. A window opens whenever
 * the members are told of something. Commits that hold only receipts then wait until it ends, or
 * until the next message. It is kept in memory only, since after an eviction the alarm tells all.
 */
export class ReceiptWindow {
  /** The position after which commits are being held back, if any are. */
  heldAfter: number | undefined;
  #endsAt = 0;
  #held = 0;

  get msLeft(): number {
    return Math.max(0, this.#endsAt - Date.now());
  }

  hasEndedBy(time: number): boolean {
    return this.#endsAt <= time;
  }

  /** Holds back a commit of receipts that follows a position, and says whether there was room to. */
  hold(after: number, receipts: number): boolean {
    this.#held += receipts;
    if (this.msLeft === 0 || this.#held > RECEIPTS_HELD) return false;
    this.heldAfter ??= after;
    return true;
  }

  /** Releases what was held, and opens the next window. */
  reopen(online: number): void {
    const { shortest, perFurtherUser, longest } = WINDOW_MS;
    const further = Math.max(0, online - FEW_ONLINE);
    this.close();
    this.#endsAt = Date.now() + Math.min(longest, shortest + further * perFurtherUser);
  }

  /** Releases what was held, and lets the next receipt through at once. */
  close(): void {
    this.heldAfter = undefined;
    this.#endsAt = 0;
    this.#held = 0;
  }
}
