import { DurableObject } from "cloudflare:workers";
import type { DeviceQuery, DeviceRead, KeyCounts } from "../core/notifier/user-updates.ts";
import { notify, wakeGroup } from "../core/notifier/wake.ts";
import { KeyCountCopies } from "../features/sync/key-counts.ts";
import { Alarm } from "../platform/alarm.ts";
import type { Env, Placement } from "../platform/bindings.ts";
import { BACKUP_LIMITS } from "../platform/limits/backup.ts";
import type { UserId } from "../protocol/identifiers.ts";
import { emptyStorage } from "../store/database/object-storage.ts";
import {
  type Delivery,
  type QueuedMessage,
  type ToDevicePage,
  ToDeviceQueues,
} from "../store/e2ee/to-device-queues.ts";
import type { LocalUser } from "../store/room/sync-leases.ts";
import {
  type ConnectionQuery,
  type ConnectionSave,
  type SavedConnection,
  SlidingConnections,
} from "../store/sync/sliding-connections.ts";

/** The user's key leads to their notifier. Until a sync has stored it, there is nobody to wake. */
const USER_KEY = "user-key";
/** How soon a failed wake is first repeated, and how often after that. */
const RETRY_MS = { first: 1000, later: 5000 };

/**
 * The sync object, one per local user. It stores their to-device messages, their one-time key counts
 * and their sliding sync connections. It tells their notifier when a device has something new, so a
 * sync calls it only then, or when it is in doubt. The alarm repeats a wake that failed.
 */
export class UserSyncObject extends DurableObject<Env> {
  readonly #placement: Placement = { env: this.env, region: undefined };
  readonly #alarm = new Alarm(this.ctx.storage);
  readonly #toDevice = new ToDeviceQueues(this.ctx.storage);
  readonly #keyCounts = new KeyCountCopies(this.ctx.storage.kv);
  readonly #connections = new SlidingConnections(this.ctx.storage.sql);

  /** Reads a device's to-device messages and key counts, for a sync that is already listening. */
  readDevice({ userKey, deviceKey, after, limit }: DeviceQuery): DeviceRead {
    const { kv } = this.ctx.storage;
    if (kv.get(USER_KEY) !== userKey) {
      kv.put(USER_KEY, userKey);
      // The first release kept typing here.
      kv.delete("typing");
    }
    const { position, mayDelete } = this.#toDevice.check(deviceKey, after);
    return {
      after: position,
      mayDelete,
      toDevice: this.#toDevice.read(deviceKey, { after: position, limit }),
      keyCounts: this.#keyCounts.read(deviceKey),
    };
  }

  /** Deletes a device's to-device messages up to a position that `readDevice` has checked. */
  acknowledge(deviceKey: number, position: number): void {
    this.#toDevice.acknowledge(deviceKey, position);
  }

  /** A repeat queues nothing but still wakes, since the first attempt may have ended in between. */
  async deliverToDevice(delivery: Delivery): Promise<void> {
    this.#toDevice.add(delivery);
    await this.#wake(delivery.messages.flatMap(({ deviceKeys }) => deviceKeys));
  }

  /** Reads a device's to-device messages without acknowledging any. */
  readToDevice(deviceKey: number, page: { after: number; limit: number }): ToDevicePage {
    return this.#toDevice.read(deviceKey, page);
  }

  async setKeyCounts(deviceKey: number, counts: KeyCounts): Promise<void> {
    this.#keyCounts.set(deviceKey, counts);
    await this.#wake([deviceKey]);
  }

  findConnection(deviceKey: number, query: ConnectionQuery): SavedConnection | undefined {
    return this.#connections.find(deviceKey, query);
  }

  saveConnection(deviceKey: number, save: ConnectionSave): void {
    this.#connections.save(deviceKey, save);
  }

  forgetDevices(deviceKeys: readonly number[]): void {
    for (const deviceKey of deviceKeys) {
      this.#toDevice.forget(deviceKey);
      this.#keyCounts.forget(deviceKey);
      this.#connections.forget(deviceKey);
    }
  }

  backUp(after: Parameters<ToDeviceQueues["list"]>[0]): ReturnType<ToDeviceQueues["list"]> {
    return this.#toDevice.list(after, BACKUP_LIMITS.objectPageBytes);
  }

  /** Restores a page of to-device messages from a backup. The first page empties the object. */
  restore(
    messages: readonly QueuedMessage[],
    {
      first,
      keyCounts = [],
    }: { first: boolean; keyCounts?: { deviceKey: number; counts: KeyCounts }[] },
  ): void {
    if (first) emptyStorage(this.ctx.storage);
    this.#toDevice.restore(messages);
    for (const { deviceKey, counts } of keyCounts) this.#keyCounts.set(deviceKey, counts);
  }

  override async alarm(): Promise<void> {
    this.#alarm.rang();
    const user = this.#user;
    if (user && !(await wakeGroup(this.#placement, [user])))
      await this.#alarm.ringWithin(RETRY_MS.later);
  }

  get #user(): LocalUser | undefined {
    const userKey = this.ctx.storage.kv.get<number>(USER_KEY);
    return userKey === undefined ? undefined : { userId: this.ctx.id.name as UserId, userKey };
  }

  async #wake(deviceKeys: readonly number[]): Promise<void> {
    const user = this.#user;
    if (!user) return;
    const arrived = await notify(this.#placement, [user], (notifier) =>
      notifier.wakeDevices(user, [...new Set(deviceKeys)]),
    );
    if (!arrived) await this.#alarm.ringWithin(RETRY_MS.first);
  }
}
