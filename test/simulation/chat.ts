// Plays a seed's chat. Its users are new with each seed, so their syncs need no filter on rooms.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { type Json, ok, path, type Reply, type User } from "../support/index.ts";
import type { Audit } from "./audit.ts";
import {
  CHAT_ROOMS,
  type ChatAction,
  type ChatPlan,
  MEMBERS,
  type Script,
  type Speaker,
} from "./chat-plan.ts";
import { persist } from "./device.ts";
import { STATUS } from "./exchanges.ts";
import { Member } from "./member.ts";
import type { Network } from "./network.ts";
import { homeOf } from "./plan.ts";

/** Long enough that nobody stops typing, and no event stops being sticky, during a seed. */
const TYPING_MS = 120_000;
const STICKY_MS = 3_600_000;

/** A lock is lifted once its member's poll has been refused, or after this long. */
const LONGEST_LOCK_MS = 2000;

interface Lock {
  member: Member;
  refused: PromiseWithResolvers<void>;
  lifted: PromiseWithResolvers<void>;
}

interface Host {
  network: Network;
  audit: Audit;
  count: (what: string) => void;
  fail: (violations: string[]) => void;
}

export class Chat {
  readonly roomIds: string[] = [];
  readonly users: User[] = [];
  readonly #members: Member[] = [];
  readonly #plan: ChatPlan;
  readonly #host: Host;
  readonly #owner: User;
  readonly #remote: User;
  /** Each room's messages, oldest first. */
  readonly #sent = CHAT_ROOMS.map(() => [] as { id: string; thread: string }[]);
  readonly #sentToDevice: { tag: string; userId: string }[] = [];
  /** By user, the locks that scripts have made. */
  readonly #locks = new Map<string, Lock>();
  /** Each user's ID, with that of somebody whom they have ignored at some time. */
  readonly #ignorings = new Set<string>();
  readonly #over = new AbortController();
  #polling: Promise<unknown> = Promise.resolve();

  constructor(plan: ChatPlan, host: Host) {
    this.#plan = plan;
    this.#host = host;
    this.#owner = host.network.admins[plan.server];
    this.#remote = host.network.admins[homeOf(plan.server + 1)];
  }

  async gather(): Promise<void> {
    const { server } = this.#owner;
    const { roomIds, users } = this;
    const host = {
      audit: this.#host.audit,
      roomIds,
      unlock: (member: Member) => this.#afterLock(member),
    };
    for (const [index, user] of MEMBERS.entries()) {
      const device = await (users[user]?.login() ?? server.register("member"));
      users[user] ??= device;
      this.#members.push(new Member(device, this.#plan.clients[index], host));
    }
    for (const room of CHAT_ROOMS) {
      roomIds.push(await this.#owner.createRoom({ preset: "public_chat" }));
      await Promise.all(users.map((user) => user.join(roomIds[room])));
      await this.#act({ does: "text", by: "owner", room });
    }
    await ok(this.#remote.post(path`/join/${roomIds[0]}`, {}, { query: { via: server.name } }));
  }

  async startPolling(): Promise<void> {
    await Promise.all(this.#members.map((member) => member.sync(0)));
    const polls = this.#members.map((member) => member.poll(this.#over.signal));
    this.#polling = Promise.all(
      polls.map((poll) => poll.catch((error: Error) => this.#host.fail([String(error.stack)]))),
    );
  }

  /** A to-device message ends each member's last poll. */
  async stopPolling(): Promise<void> {
    if (this.#over.signal.aborted) return;
    this.#over.abort();
    const messages = Object.fromEntries(this.users.map(({ userId }) => [userId, { "*": {} }]));
    await persist(() => this.#owner.put(`/sendToDevice/org.example/${randomUUID()}`, { messages }));
    await this.#polling;
  }

  async play({ actions, away }: Script): Promise<void> {
    const absence = Promise.withResolvers<void>();
    if (away !== undefined) this.#members[away].absences.add(absence.promise);
    try {
      for (const action of actions) {
        // The member must poll while the lock lasts.
        if (action.does === "unlock") absence.resolve();
        await this.#act(action);
      }
    } finally {
      absence.resolve();
    }
  }

  /** With the faults over and the database still, a reply must be just what D1 gives. */
  async compareAtQuietPoints(): Promise<void> {
    const { count, fail } = this.#host;
    for (const member of this.#members) await member.sync(0);
    // A member may have been locked or logged out when it was their turn to rejoin.
    for (const room of CHAT_ROOMS) {
      for (const by of MEMBERS.keys()) {
        if (room === 0) await this.#act({ does: "ignore", by, room, whom: [] });
        await this.#act({ does: "join", by, room });
      }
    }
    await this.#owner.server.meter.settle();
    for (const member of this.#members) await member.sync(0);
    for (const actions of this.#plan.quietRounds) {
      await this.play({ actions });
      // Others hear of a status only when its window ends.
      await this.#owner.server.untilWoken();
      await this.#owner.server.meter.settle();
      for (const member of this.#members) {
        const { d1Calls, difference } = await member.compareWithD1();
        count(`replies compared with a forced read: ${d1Calls === 0 ? "without" : "with"} D1`);
        if (difference) fail([`Quiet: ${member.user.userId} was given ${difference}`]);
      }
    }
    for (const member of this.#members) {
      // A client misses the statuses that are set while it ignores their user.
      const { userId } = member.user;
      const heard = this.users.filter((other) => !this.#ignorings.has(`${userId} ${other.userId}`));
      fail(await member.checkHeld(heard));
    }
  }

  *checkToDevice(): Generator<string> {
    for (const { tag, userId } of this.#sentToDevice) {
      for (const { user, toDevice, hasLoggedOut } of this.#members) {
        const times = toDevice.filter((each) => each === tag).length;
        const due = Number(user.userId === userId);
        if (times > due || (times < due && !hasLoggedOut))
          yield `To-device: ${user.userId} got ${tag} ${times} times`;
      }
    }
  }

  #userOf(speaker: Speaker): User {
    if (speaker === "owner") return this.#owner;
    return speaker === "remote" ? this.#remote : this.#members[speaker].user;
  }

  async #act(action: ChatAction): Promise<unknown> {
    this.#host.count("chat actions");
    const member = this.#members[action.by as number];
    switch (action.does) {
      case "refresh":
        return member.refresh();
      case "log-out":
        return member.logOut();
      case "log-in-again":
        return member.logInAgain();
      case "lock":
        return this.#lock(this.#members[action.target]);
      case "unlock":
        return this.#unlock(this.#members[action.target]);
      default:
        return this.#request(action);
    }
  }

  #setLocked(userId: string, locked: boolean): Promise<Json> {
    const target = path`/_matrix/client/v1/admin/lock/${userId}`;
    return ok(persist(() => this.#owner.put(target, { locked })));
  }

  async #lock(member: Member): Promise<void> {
    const { userId } = member.user;
    const [refused, lifted] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
    this.#locks.set(userId, { member, refused, lifted });
    await this.#setLocked(userId, true);
    this.#host.audit.promises.locked.set(userId, { from: Date.now(), until: Infinity });
  }

  async #unlock({ user: { userId } }: Member): Promise<void> {
    const { refused, lifted } = this.#locks.get(userId)!;
    await Promise.race([refused.promise, sleep(LONGEST_LOCK_MS)]);
    this.#host.audit.promises.locked.get(userId)!.until = Date.now();
    await this.#setLocked(userId, false).finally(lifted.resolve);
  }

  /** A lock that failed may land after its unlock, so the user is unlocked once more. */
  async #afterLock(member: Member): Promise<void> {
    const lock = this.#locks.get(member.user.userId)!;
    if (lock.member === member) lock.refused.resolve();
    await lock.lifted.promise;
    await this.#setLocked(member.user.userId, false);
  }

  /** Any of these may be refused, since its user may just have been kicked, locked or logged out. */
  async #request(action: ChatAction): Promise<unknown> {
    const { promises } = this.#host.audit;
    const user = this.#userOf(action.by);
    const roomId = this.roomIds[action.room];
    const room = path`/rooms/${roomId}`;
    const target = this.#userOf("target" in action ? action.target : action.by).userId;
    const tag = randomUUID().slice(0, 8);
    const sent = this.#sent[action.room];
    const latest = sent.at(-1)!;
    const latestRoot = () => (latest.thread === "main" ? latest.id : latest.thread);
    const field = path`/profile/${target}/${STATUS}`;
    const put = (to: string, body: object) => persist(() => user.put(to, body));
    const post = (to: string, body: object) => persist(() => user.post(to, body));
    const send = async (type: string, content: object, thread = "main"): Promise<Reply> => {
      const query =
        action.does === "sticky" ? `?org.matrix.msc4354.sticky_duration_ms=${STICKY_MS}` : "";
      const reply = await put(`${room}/send/${type}/${tag}${query}`, content);
      if (reply.status === 200) sent.push({ id: reply.body.event_id, thread });
      return reply;
    };
    const text = { msgtype: "m.text", body: tag };

    switch (action.does) {
      case "text":
      case "sticky":
        return send("m.room.message", text);
      case "mention":
        return send("m.room.message", { ...text, "m.mentions": { user_ids: [target] } });
      case "encrypted":
        return send("m.room.encrypted", { algorithm: "m.megolm.v1.aes-sha2", ciphertext: tag });
      case "reply-in-thread": {
        const root = latestRoot();
        const relation = { rel_type: "m.thread", event_id: root };
        return send("m.room.message", { ...text, "m.relates_to": relation }, root);
      }
      case "set-status":
        return put(field, { [STATUS]: { text: tag } });
      case "clear-status":
        return persist(() => user.delete(field));
      case "subscribe":
      case "unsubscribe": {
        const to = `/_matrix/client/unstable/io.element.msc4306${room}${path`/thread/${latestRoot()}/subscription`}`;
        return action.does === "subscribe" ? put(to, {}) : persist(() => user.delete(to));
      }
      case "react": {
        const relation = { rel_type: "m.annotation", event_id: latest.id, key: tag };
        return put(`${room}/send/m.reaction/${tag}`, { "m.relates_to": relation });
      }
      case "redact": {
        const { status, body } = await put(room + path`/redact/${latest.id}/${tag}`, {});
        const made = { roomId, redactionId: body.event_id, returnedAt: Date.now() };
        return status === 200 && promises.withdrawals.push(made);
      }
      case "kick": {
        const askedAt = Date.now();
        // If an earlier try was stored, this one is refused, but only once that is in force.
        await post(`${room}/kick`, { user_id: target });
        return promises.withdrawals.push({
          roomId,
          kicked: target,
          askedAt,
          returnedAt: Date.now(),
        });
      }
      case "receipt":
        return post(room + path`/receipt/m.read/${latest.id}`, {});
      case "private-receipt":
        return post(room + path`/receipt/m.read.private/${latest.id}`, {});
      case "threaded-receipt":
        return post(room + path`/receipt/m.read/${latest.id}`, { thread_id: latest.thread });
      case "read-markers":
        return post(`${room}/read_markers`, {
          "m.fully_read": latest.id,
          "m.read": sent.at(-2)?.id,
        });
      case "type":
        if (!promises.typed.has(`${roomId} ${target}`))
          promises.typed.set(`${roomId} ${target}`, Date.now());
        return put(room + path`/typing/${target}`, { typing: true, timeout: TYPING_MS });
      case "stop-typing":
        return put(room + path`/typing/${target}`, { typing: false });
      case "to-device": {
        const messages = { [target]: { "*": { tag } } };
        const { status } = await put(`/sendToDevice/org.example/${tag}`, { messages });
        return status === 200 && this.#sentToDevice.push({ tag, userId: target });
      }
      case "ignore": {
        const ids = action.whom.map((speaker) => this.#userOf(speaker).userId);
        for (const id of ids) this.#ignorings.add(`${target} ${id}`);
        const content = { tag, ignored_users: Object.fromEntries(ids.map((id) => [id, {}])) };
        const reply = await put(path`/user/${target}/account_data/m.ignored_user_list`, content);
        return reply.status === 200 && promises.ignored.set(tag, Date.now());
      }
      default:
        return post(`${room}/${action.does}`, { user_id: target });
    }
  }
}
