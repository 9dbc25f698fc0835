import { waitUntil } from "cloudflare:workers";
import { objectStub } from "../../platform/bindings.ts";
import { logFailure } from "../../platform/log.ts";
import type { Requester } from "../requester/authenticate.ts";
import type { Server } from "../server/server.ts";
import { type DeviceUpdates, NO_UPDATES, type ToDeviceRange } from "./user-updates.ts";

/** However well a device is watched, it reads its sync object again after this long. */
const READ_AGAIN_MS = 600_000;

/** What a sync knows of its device. It holds until a wake says otherwise. */
export interface KnownDevice {
  updates: DeviceUpdates;
  limit: number;
  readAgainAt: number;
}

/** One request's view of its device's to-device messages and key counts, in the user's sync object. */
export class DeviceWatch {
  readonly #server: Server;
  readonly #viewer: Requester;
  #range: ToDeviceRange | undefined;
  #known: KnownDevice | undefined;
  /** Messages are deleted once, when the caller is confirmed and there may be some to delete. */
  readonly #acknowledgement = { isAllowed: false, isNeeded: false, isMade: false };

  /** With no `range`, the request wants neither messages nor counts. */
  constructor(
    { server, viewer }: { server: Server; viewer: Requester },
    range: ToDeviceRange | undefined,
    handedOff: KnownDevice | undefined,
  ) {
    this.#server = server;
    this.#viewer = viewer;
    this.#range = range;
    const applies =
      handedOff?.limit === range?.limit && handedOff?.updates.toDevice.position === range?.after;
    this.#known = applies ? handedOff : undefined;
  }

  /** What the next sync may rely on. One that follows messages must read, so as to acknowledge them. */
  get toHandOff(): KnownDevice | undefined {
    return this.#known?.updates.toDevice.events.length === 0 ? this.#known : undefined;
  }

  forget(): void {
    this.#known = undefined;
  }

  async read(): Promise<DeviceUpdates> {
    if (!this.#range) return NO_UPDATES;
    if (this.#known && Date.now() < this.#known.readAgainAt) return this.#known.updates;
    const { userKey, deviceKey } = this.#viewer;
    const { limit } = this.#range;
    const read = await this.#object.readDevice({ userKey, deviceKey, ...this.#range });
    const updates = { toDevice: read.toDevice, keyCounts: read.keyCounts };
    // A position that was refused must not pass later, once the queue has grown up to it.
    this.#range = { after: read.after, limit };
    this.#known = { updates, limit, readAgainAt: Date.now() + READ_AGAIN_MS };
    this.#acknowledgement.isNeeded ||= read.mayDelete;
    this.#acknowledgeIfDue();
    return updates;
  }

  /** Lets the messages that the client has passed be deleted, now that it is confirmed. */
  allowAcknowledgement(): void {
    this.#acknowledgement.isAllowed = true;
    this.#acknowledgeIfDue();
  }

  get #object(): ReturnType<typeof objectStub<"USER_SYNCS">> {
    return objectStub(this.#server, "USER_SYNCS", this.#viewer.userId);
  }

  /** If this fails, the device's next read finds the messages still there. */
  #acknowledgeIfDue(): void {
    const { isAllowed, isNeeded, isMade } = this.#acknowledgement;
    if (!this.#range || !isAllowed || !isNeeded || isMade) return;
    this.#acknowledgement.isMade = true;
    const made = this.#object.acknowledge(this.#viewer.deviceKey, this.#range.after);
    waitUntil(made.catch((error: unknown) => logFailure("acknowledging messages failed", error)));
  }
}
