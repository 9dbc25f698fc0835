import { BoundedMap } from "../../platform/bounded-map.ts";
import { FEDERATION_LIMITS } from "../../platform/limits/federation.ts";
import {
  type KeyDocument,
  type KeyWant,
  satisfies,
  type ServerKey,
} from "../../protocol/server-keys.ts";
import { pagesOf } from "../../store/database/in-pages.ts";
import { known, type Query, together } from "../../store/database/sql.ts";
import { noteSavedKeys } from "../../store/federation/key-cache.ts";
import {
  findServerKeys,
  saveKeyDocuments,
  type StoredKeys,
} from "../../store/federation/server-keys.ts";
import type { Server } from "../server/server.ts";
import { currentOwnKey, type FormerKeys, readFormerKeys, readRetiredOwnKeys } from "./own-keys.ts";

/** How long this isolate may go on using a key after another has seen it retired. */
const KEY_CACHE_MS = 600_000;

/**
 * How many of a server's keys the isolate caches: those that are valid longest. D1 has the others.
 */
const CACHED_KEYS_PER_SERVER = 8;

const isolateCache = new BoundedMap<string, StoredKeys & { readAt: number }>(2000);

/**
 * The server keys that one verification uses. The ring keeps them even if the isolate's cache
 * evicts them.
 */
export class KeyRing {
  readonly server: Server;
  readonly #held = new Map<string, StoredKeys>();
  /**
   * The keys of a former server of our name. They are set only when verifying past events, which it
   * may have signed.
   */
  #former: FormerKeys | undefined;

  constructor(server: Server, { forPastEvents = false } = {}) {
    this.server = server;
    if (forPastEvents) this.#former = { keys: [], until: 0 };
    this.#holdOwn([]);
  }

  keysOf(serverName: string): readonly ServerKey[] {
    return this.#entry(serverName)?.keys ?? [];
  }

  /**
   * The key to verify an event with. A former server's key counts only for an event from its own
   * time, even in room versions 1 to 4.
   */
  findEventKey(serverName: string, keyId: string, sentAt: number): ServerKey | undefined {
    const held = this.keysOf(serverName).find((key) => key.keyId === keyId);
    if (held || serverName !== this.server.name) return held;
    return this.#former?.keys.find((key) => key.keyId === keyId && key.validUntil >= sentAt);
  }

  /**
   * Whether another server could have the key. For our own name, it could have only a former
   * server's key.
   */
  isWorthSeeking({ serverName, validAt }: KeyWant): boolean {
    return serverName !== this.server.name || (!!this.#former && validAt <= this.#former.until);
  }

  /** When the server last failed to give a key, or 0. */
  failedAt(serverName: string): number {
    return this.#entry(serverName)?.failedAt ?? 0;
  }

  unmet(wants: readonly KeyWant[]): KeyWant[] {
    return wants.filter((want) => {
      const former = (want.serverName === this.server.name && this.#former?.keys) || [];
      return ![...this.keysOf(want.serverName), ...former].some((key) => satisfies(key, want));
    });
  }

  /** Stores the documents, along with `write`, and then reads the wanted servers' keys. */
  async save(
    wants: readonly KeyWant[],
    { documents, firstHand }: { documents: readonly KeyDocument[]; firstHand: boolean },
    write: Query<unknown> = known(undefined),
  ): Promise<void> {
    const forPastEvents = this.#former !== undefined;
    const saves = pagesOf(documents, FEDERATION_LIMITS.serversPerKeySave).map((page) =>
      together([
        saveKeyDocuments(page, { firstHand }),
        noteSavedKeys([...new Set(page.map(({ serverName }) => serverName))], { forPastEvents }),
      ]),
    );
    const last = saves.splice(-1);
    for (const save of saves) await this.server.db.run(save);
    await this.load(wants, together([...last, write]));
  }

  /** Reads the wanted servers' keys from D1, after `write` and in the same round trip. */
  async load(wants: readonly KeyWant[], write: Query<unknown> = known(undefined)): Promise<void> {
    const { server } = this;
    const names = new Set(wants.map((want) => want.serverName));
    const wantsOwn = names.delete(server.name);
    const [first = [], ...others] = pagesOf([...names], FEDERATION_LIMITS.serversPerKeyRead);
    const [, stored, retired, former] = await server.db.batch([
      write,
      findServerKeys(first),
      wantsOwn ? readRetiredOwnKeys() : known(undefined),
      wantsOwn && this.#former ? readFormerKeys(server) : known(undefined),
    ]);
    if (former) this.#former = former;
    if (retired) this.#holdOwn(retired);
    this.#hold(stored);
    for (const page of others) this.#hold(await server.db.run(findServerKeys(page)));
  }

  #hold(stored: ReadonlyMap<string, StoredKeys>): void {
    for (const [name, entry] of stored) {
      this.#held.set(name, entry);
      const keys = entry.keys
        .toSorted((a, b) => b.validUntil - a.validUntil)
        .slice(0, CACHED_KEYS_PER_SERVER);
      if (keys.length > 0) isolateCache.set(name, { ...entry, keys, readAt: Date.now() });
    }
  }

  #holdOwn(retired: readonly ServerKey[]): void {
    const keys = [currentOwnKey(this.server), ...retired];
    this.#held.set(this.server.name, { keys, failedAt: 0 });
  }

  #entry(serverName: string): StoredKeys | undefined {
    if (!this.#held.has(serverName)) {
      const entry = isolateCache.get(serverName);
      if (entry && entry.readAt + KEY_CACHE_MS > Date.now()) this.#held.set(serverName, entry);
    }
    return this.#held.get(serverName);
  }
}
