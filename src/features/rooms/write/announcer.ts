import type { Alarm } from "../../../platform/alarm.ts";
import { logFailure } from "../../../platform/log.ts";
import { randomToken } from "../../../platform/random.ts";
import type { RoomId } from "../../../protocol/identifiers.ts";
import { type Listener, listListeners } from "../../../store/memberships.ts";
import { fenceRoom } from "../../../store/rooms.ts";
import type { Server } from "../../server.ts";
import { wakeUser } from "../../sync/wake.ts";
import type { CommitListener } from "./room-writer.ts";

/** Shorter than the ten idle seconds after which an object loses its memory. */
const CHECK_AFTER_MS = 5000;
const LONGEST_BACK_OFF_MS = 600_000;
const WAKES_AT_ONCE = 50;
/** Well inside one invocation's limit. A commit or an alarm starts a new allowance. */
const WAKES_PER_INVOCATION = 500;

interface Cursor {
  epoch: string;
  position: number;
}

/** One round of wakes, for everything up to a position. */
interface Pass {
  position: number;
  remaining: Listener[];
  failed: boolean;
}

interface Host {
  roomId: RoomId;
  storage: SyncKvStorage;
  alarm: Alarm;
  openServer: () => Promise<Server>;
}

/**
 * Wakes the syncs of a room's local users after each commit. Commits that land during one pass
 * share the next. An alarm is armed before every commit, and resumes from the stored cursor if the
 * object died first. A user may be woken twice, but is never left asleep.
 */
export class Announcer implements CommitListener {
  readonly #host: Host;
  /** The room's latest position, if this instance is sure of it. */
  #head: number | undefined;
  /** The positions up to which every wake has been sent, and has arrived. */
  #attempted = 0;
  #cursor: Cursor | undefined;
  #listeners: Promise<Listener[]> | undefined;
  #pass: Pass | undefined;
  #running: Promise<void> | undefined;
  #allowance = 0;
  #failedAlarms = 0;

  constructor(host: Host) {
    this.#host = host;
    this.#cursor = host.storage.get("announced");
  }

  beforeCommit(): Promise<void> {
    return this.#host.alarm.ringWithin(CHECK_AFTER_MS);
  }

  afterCommit({ position, membersChanged }: Parameters<CommitListener["afterCommit"]>[0]): void {
    this.#head = position;
    if (membersChanged) this.#listeners = undefined;
    void (position === undefined ? this.#host.alarm.ringWithin(0) : this.#run());
  }

  /** Finishes whatever is left, saves the cursor, and sets the alarm again if that is not all. */
  async onAlarm(isCommitting: () => boolean): Promise<void> {
    await this.#running;
    if (!this.#pass) this.#attempted = 0;
    await this.#run();
    const done = this.#head !== undefined && this.#head <= (this.#cursor?.position ?? 0);
    if (this.#cursor) this.#host.storage.put("announced", this.#cursor);
    this.#failedAlarms = done || this.#pass || isCommitting() ? 0 : this.#failedAlarms + 1;
    if (done && !isCommitting()) return;
    const backOff = Math.min(CHECK_AFTER_MS * 2 ** (this.#failedAlarms - 1), LONGEST_BACK_OFF_MS);
    await this.#host.alarm.ringWithin(backOff);
  }

  #run(): Promise<void> {
    this.#allowance = WAKES_PER_INVOCATION;
    this.#running ??= this.#announce();
    return this.#running;
  }

  /** Other commits land during each await here. */
  async #announce(): Promise<void> {
    try {
      const server = await this.#host.openServer();
      if (this.#cursor?.epoch !== server.epoch) this.#cursor = undefined;
      if (this.#head === undefined) await this.#findHead(server);
      while (
        this.#pass ||
        (this.#head ?? 0) > Math.max(this.#attempted, this.#cursor?.position ?? 0)
      ) {
        if (this.#allowance <= 0) return await this.#host.alarm.ringWithin(0);
        this.#pass ??= await this.#startPass(server);
        await this.#wakeSome(server, this.#pass);
      }
    } catch (error) {
      this.#listeners = undefined;
      logFailure("announcing failed", error, { roomId: this.#host.roomId });
    } finally {
      this.#running = undefined;
    }
  }

  /** Also stops any commit of unknown fate from landing later, when nobody would announce it. */
  async #findHead(server: Server): Promise<void> {
    const position = await server.db.run(fenceRoom(this.#host.roomId, randomToken(9)));
    this.#head = Math.max(this.#head ?? 0, position ?? 0);
    this.#listeners = undefined;
  }

  async #startPass(server: Server): Promise<Pass> {
    const position = this.#head ?? 0;
    const after = this.#cursor?.position ?? 0;
    this.#listeners ??= server.db.run(listListeners(this.#host.roomId, after));
    const remaining = (await this.#listeners).filter(
      (listener) => listener.membership === "join" || listener.position > after,
    );
    return { position, remaining, failed: false };
  }

  async #wakeSome(server: Server, pass: Pass): Promise<void> {
    const slice = pass.remaining.splice(0, WAKES_AT_ONCE);
    this.#allowance -= slice.length + 1;
    const arrived = await Promise.all(slice.map(({ userId }) => wakeUser(server, userId)));
    pass.failed ||= arrived.includes(false);
    if (pass.remaining.length > 0) return;
    this.#pass = undefined;
    this.#attempted = pass.position;
    if (!pass.failed) this.#cursor = { epoch: server.epoch, position: pass.position };
  }
}
