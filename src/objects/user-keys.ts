import { DurableObject } from "cloudflare:workers";
import { openServer } from "../core/server/server.ts";
import { Alarm } from "../platform/alarm.ts";
import { type Env, objectStub } from "../platform/bindings.ts";
import { logFailure } from "../platform/log.ts";
import { MatrixError } from "../protocol/errors.ts";
import { emptyStorage } from "../store/database/object-storage.ts";
import {
  type KeyClaim,
  type ClaimedKey,
  type FallbackKey,
  OneTimeKeyStore,
  type KeyUpload,
  type UploadOutcome,
} from "../store/e2ee/one-time-keys.ts";

/** How soon after a change the alarm checks that the key counts were reported. */
const CHECK_AFTER_MS = 2000;
const RETRY_AFTER_MS = 30_000;

/**
 * One per local user. It owns the one-time and fallback keys of their devices, all in storage, and
 * reports the counts to their sync object. The alarm is set before any change, so a report that
 * fails or is cut short is made again.
 */
export class UserKeysObject extends DurableObject<Env> {
  readonly #keys = new OneTimeKeyStore(this.ctx.storage);
  readonly #alarm = new Alarm(this.ctx.storage);

  async upload(deviceKey: number, upload: KeyUpload): Promise<UploadOutcome> {
    try {
      if (upload.oneTime.length > 0 || upload.fallback.length > 0) {
        await this.#change(() => this.#keys.add(deviceKey, upload));
      }
    } catch (error) {
      if (error instanceof MatrixError) return { refusal: error.refusal };
      throw error;
    }
    return { counts: this.#keys.countOneTimeKeys(deviceKey) };
  }

  claim(claims: readonly KeyClaim[]): Promise<(ClaimedKey | undefined)[]> {
    return this.#change(() => this.#keys.claim(claims));
  }

  count(deviceKeys: readonly number[]): ReturnType<OneTimeKeyStore["count"]>[] {
    return deviceKeys.map((deviceKey) => this.#keys.count(deviceKey));
  }

  forgetDevices(deviceKeys: readonly number[]): void {
    this.#keys.forget(deviceKeys);
  }

  /** One-time keys are left out of a backup: one that is claimed later must never be given again. */
  backUp(): FallbackKey[] {
    return this.#keys.listFallbackKeys();
  }

  restore(keys: readonly FallbackKey[]): void {
    emptyStorage(this.ctx.storage);
    this.#keys.restoreFallbackKeys(keys);
  }

  /** Adds an import's keys, and returns the counts that their devices' syncs must be given. */
  restoreOneTimeKeys(keys: readonly FallbackKey[]): ReturnType<OneTimeKeyStore["listUnreported"]> {
    const byDevice = Map.groupBy(keys, ({ deviceKey }) => deviceKey);
    for (const [deviceKey, oneTime] of byDevice)
      this.#keys.add(deviceKey, { oneTime, fallback: [] });
    const reports = this.#keys.listUnreported();
    for (const { deviceKey, counts } of reports)
      this.#keys.markReported(deviceKey, counts.revision);
    return reports;
  }

  override async alarm(): Promise<void> {
    this.#alarm.rang();
    if (!(await this.#reportCounts())) await this.#alarm.ringWithin(RETRY_AFTER_MS);
  }

  async #change<Result>(change: () => Result): Promise<Result> {
    await this.#alarm.ringWithin(CHECK_AFTER_MS);
    const result = change();
    await this.#reportCounts();
    return result;
  }

  /**
   * Reports key counts to the UserSyncObject, and returns whether it could. Other requests run
   * during these awaits, so each report has a revision that keeps it from overwriting a newer one.
   */
  async #reportCounts(): Promise<boolean> {
    const userId = this.ctx.id.name ?? "";
    try {
      const reports = this.#keys.listUnreported().map(async ({ deviceKey, counts }) => {
        const server = await openServer(this.env);
        await objectStub(server, "USER_SYNCS", userId).setKeyCounts(deviceKey, counts);
        this.#keys.markReported(deviceKey, counts.revision);
      });
      await Promise.all(reports);
      return true;
    } catch (error) {
      logFailure("reporting key counts failed", error, { userId });
      return false;
    }
  }
}
