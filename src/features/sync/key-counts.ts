import { isDeepStrictEqual } from "node:util";
import type { KeyCounts, UserUpdates } from "../../core/notifier/user-updates.ts";

type Stored = KeyCounts & { position: number };

const NONE: Stored = { revision: 0, oneTimeKeys: {}, unusedFallbackAlgorithms: [], position: 0 };

const keyFor = (deviceKey: number): string => `key-counts:${deviceKey}`;

/**
 * A copy of each device's one-time key counts, kept in the user's sync object so that a sync need
 * not call the object that holds the keys.
 */
export class KeyCountCopies {
  readonly #storage: SyncKvStorage;

  constructor(storage: SyncKvStorage) {
    this.#storage = storage;
  }

  /** Stores a device's counts, unless they are unchanged or older than the stored ones. */
  set(deviceKey: number, counts: KeyCounts): void {
    const { position, ...before } = this.#load(deviceKey);
    if (counts.revision < before.revision || isDeepStrictEqual(counts, before)) return;
    this.#storage.put(keyFor(deviceKey), { ...counts, position: position + 1 });
  }

  read(deviceKey: number): UserUpdates["keyCounts"] {
    const { revision, ...counts } = this.#load(deviceKey);
    return counts;
  }

  forget(deviceKey: number): void {
    this.#storage.delete(keyFor(deviceKey));
  }

  #load(deviceKey: number): Stored {
    return this.#storage.get(keyFor(deviceKey)) ?? NONE;
  }
}
