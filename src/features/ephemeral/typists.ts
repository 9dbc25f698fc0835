import { fanOut } from "../../core/notifier/fan-out.ts";
import type { RoomTyping } from "../../core/notifier/typing-lists.ts";
import { type Group, groupByNotifier, notify } from "../../core/notifier/wake.ts";
import { isReserved } from "../../core/requester/appservice-namespaces.ts";
import type { Server } from "../../core/server/server.ts";
import { backOff } from "../../platform/back-off.ts";
import { logFailure } from "../../platform/log.ts";
import { forbidden } from "../../protocol/errors.ts";
import type { RoomId, UserId } from "../../protocol/identifiers.ts";
import { sendTypingToAppservices } from "../appservices/ephemeral.ts";
import { TypingAudiences } from "./typing-audience.ts";
import { TypingPublisher } from "./typing-publisher.ts";

const LONGEST_TYPING_MS = 120_000;
const TYPISTS_PER_ROOM = 20;

const KEY = "typists";
/**
 * The most calls to notifiers in one invocation, well inside its limit. An alarm continues.
 */
const CALLS_PER_INVOCATION = 500;
const BACK_OFF = { shortestMs: 1000, longestMs: 600_000 };

export interface TypingNotice {
  userId: UserId;
  /** How much longer the user counts as typing: 0 if they have stopped. */
  durationMs: number;
}

interface State {
  /** When each user's typing times out, unless they renew it. */
  until: Map<UserId, number>;
  revision: number;
  /** Some member may not have been told of this revision yet. */
  owed: boolean;
  /** How many passes in a row have failed. */
  failures: number;
}

/** One round of telling the room's local members. */
interface Pass {
  typing: RoomTyping;
  remaining: Group[];
  failed: boolean;
}

interface Host {
  roomId: RoomId;
  storage: SyncKvStorage;
  ringWithin: (delayMs: number) => Promise<void>;
  openServer: () => Promise<Server>;
  /** A stream position after which the room's state has not changed. */
  stateChangedAt: () => number;
}

/**
 * Who is typing in one room. An alarm is pending for as long as anybody types or any member has yet
 * to be told, so a crash delays a change but never leaves somebody shown as typing for good.
 */
export class Typists {
  readonly #host: Host;
  readonly #state: State;
  readonly #publisher: TypingPublisher;
  readonly #audiences: TypingAudiences;
  #pass: Pass | undefined;
  #running: Promise<void> | undefined;

  constructor(host: Host) {
    this.#host = host;
    this.#publisher = new TypingPublisher(host.roomId);
    this.#audiences = new TypingAudiences(host.roomId, host.stateChangedAt);
    this.#state = host.storage.get(KEY) ?? {
      until: new Map(),
      revision: 0,
      owed: false,
      failures: 0,
    };
  }

  /** Records who started or stopped typing. The room's members are told after this returns. */
  async set(notices: readonly TypingNotice[]): Promise<void> {
    const server = await this.#host.openServer();
    const userIds = notices.map(({ userId }) => userId);
    const { joined, destinations } = await this.#audiences.read(server, userIds);
    if (joined.size === 0) throw forbidden("You are not in that room");
    const { until, revision } = this.#state;
    for (const { userId, durationMs } of notices.filter((notice) => joined.has(notice.userId))) {
      const wasTyping = until.has(userId);
      const isTyping = durationMs > 0;
      if (!wasTyping && (!isTyping || until.size >= TYPISTS_PER_ROOM)) continue;

      if (isTyping) until.set(userId, Date.now() + Math.min(durationMs, LONGEST_TYPING_MS));
      else until.delete(userId);
      if (isTyping === wasTyping) this.#save();
      else this.#changed();
      this.#publisher.publish(server, destinations, { userIds: [userId], typing: isTyping });
    }
    const hasChanged = this.#state.revision !== revision;
    await this.#ringAtExpiry();
    if (hasChanged) void this.#run();
  }

  async onAlarm(): Promise<void> {
    const { until } = this.#state;
    const expired = [...until].filter(([, time]) => time <= Date.now());
    for (const [userId] of expired) until.delete(userId);
    if (expired.length > 0) this.#changed();
    await this.#ringAtExpiry();
    if (this.#state.owed) await this.#run();
    if (expired.length > 0) await this.#publishExpiry(expired.map(([userId]) => userId));
  }

  async #publishExpiry(expired: readonly UserId[]): Promise<void> {
    const { roomId } = this.#host;
    try {
      const server = await this.#host.openServer();
      const { destinations } = await this.#audiences.read(server);
      const userIds = expired.filter((userId) => !this.#state.until.has(userId));
      this.#publisher.publish(server, destinations, { userIds, typing: false });
    } catch (error) {
      logFailure("listing a room's servers failed", error, { roomId });
    }
  }

  #changed(): void {
    // The revision comes from the clock, so that it still increases if this object's storage is
    // lost.
    this.#state.revision = Math.max(this.#state.revision + 1, Date.now());
    this.#state.owed = true;
    this.#save();
  }

  #save(): void {
    this.#host.storage.put(KEY, this.#state);
  }

  async #ringAtExpiry(): Promise<void> {
    const { until } = this.#state;
    if (until.size > 0) await this.#host.ringWithin(Math.min(...until.values()) - Date.now());
  }

  #run(): Promise<void> {
    this.#running ??= this.#announce();
    return this.#running;
  }

  /**
   * Tells the members of the latest revision. Changes that arrive during an await share the next
   * pass.
   */
  async #announce(): Promise<void> {
    const state = this.#state;
    try {
      const server = await this.#host.openServer();
      let allowance = CALLS_PER_INVOCATION;
      while (state.owed && allowance > 0) {
        const pass = (this.#pass ??= await this.#startPass(server));
        const groups = pass.remaining.splice(0, allowance);
        allowance -= groups.length + 1;
        await fanOut(groups, async (group) => {
          const arrived = await notify(server, group, (to) => to.setTyping(group, pass.typing));
          pass.failed ||= !arrived;
        });
        if (pass.remaining.length > 0) continue;
        this.#pass = undefined;
        if (pass.typing.revision !== state.revision) continue;
        if (pass.failed) return this.#retryLater();
        Object.assign(state, { owed: false, failures: 0 });
        // While anybody types, the next change is saved soon. An eviction only repeats this pass.
        if (state.until.size === 0) this.#save();
      }
      if (state.owed) void this.#host.ringWithin(0);
    } catch (error) {
      logFailure("listing a room's members failed", error, { roomId: this.#host.roomId });
      this.#retryLater();
    } finally {
      this.#running = undefined;
    }
  }

  async #startPass(server: Server): Promise<Pass> {
    const { roomId } = this.#host;
    const { members, membersAt } = await this.#audiences.read(server);
    // Most of an application service's users never sync.
    const told = members.filter((member) => member.until > 0 || !isReserved(server, member.userId));
    const { until, revision } = this.#state;
    const typing = { roomId, userIds: [...until.keys()], revision, membersAt };
    await sendTypingToAppservices(server, typing, members);
    return { typing, remaining: groupByNotifier(told), failed: false };
  }

  #retryLater(): void {
    const delayMs = backOff({ ...BACK_OFF, retries: this.#state.failures++ });
    this.#save();
    void this.#host.ringWithin(delayMs);
  }
}
