// Plays a seeded history on a server. Two servers given one seed do the same things, under other IDs.
import { expect } from "vitest";
import { moveEverything } from "../../support/history.ts";
import { type Json, ok, path, type Reply, type Server, type User } from "../../support/index.ts";
import { picker } from "../../support/picker.ts";
import { ADMIN, registerAdmin, storeSetting } from "../moderation/admin.ts";

export const WORDS = ["apple", "birch", "cedar", "dune", "elm"];
const VISIBILITIES = ["shared", "joined", "invited", "world_readable"];
/** Nine of these fill a segment, so that a short history has several. */
const PADDING = "-".repeat(30_000);
const PATIENTLY = { timeout: 30_000, interval: 20 };

/** These differ between two servers whatever they do. Tokens are followed, so their meaning is tested. */
const UNEQUAL = new Set(
  `age origin_server_ts ts received_ts next_batch prev_batch next_token start end pos bump_stamp
   auth_events prev_events hashes signatures presence`.split(/\s+/),
);

interface Sent {
  id: string;
  roomId: string;
  sender: User;
  type: string;
}

export class History {
  readonly server: Server;
  readonly pick: ReturnType<typeof picker>;
  readonly #moves: boolean;
  admin!: User;
  users: User[] = [];
  readonly rooms: string[] = [];
  readonly sent: Sent[] = [];
  /** The events that others have tried to relate to, once for each try. */
  readonly parents: Sent[] = [];
  /** A sync token of each user from time to time. */
  readonly tokens: { user: User; since: string }[] = [];
  /** What was done or read, and its outcome. */
  transcript: [string, Json][] = [];
  #transactions = 0;

  constructor(server: Server, seed: number, { moves }: { moves: boolean }) {
    this.server = server;
    this.pick = picker(seed * 7919);
    this.#moves = moves;
  }

  async begin(): Promise<void> {
    this.admin = await registerAdmin(this.server);
    for (const name of ["ann", "ben", "cat", "dan"])
      this.users.push(await this.server.register(name));
    for (const room_version of ["10", "12"]) {
      const roomId = await this.users[0].createRoom({ preset: "public_chat", room_version });
      this.rooms.push(roomId);
      for (const user of this.users.slice(1, 3)) await user.join(roomId);
    }
  }

  /** Both servers run their upkeep, though only one has anything to move. */
  move = (): Promise<unknown> =>
    this.#moves ? moveEverything(this.server) : this.server.runScheduled();

  async act(steps: number): Promise<void> {
    const actions = Object.entries(this.#actions()).flatMap(([name, [weight, action]]) =>
      Array.from({ length: weight }, () => ({ name, action })),
    );
    for (let step = 0; step < steps; step++) {
      const { name, action } = this.pick(actions);
      const reply = await action(this.pick(this.users), this.pick(this.rooms));
      this.transcript.push([name, reply?.status]);
    }
    for (const user of this.users)
      this.tokens.push({ user, since: (await user.sync()).next_batch });
  }

  async #send(user: User, roomId: string, type: string, content: object): Promise<Reply> {
    const txnId = `t${++this.#transactions}`;
    const reply = await user.put(path`/rooms/${roomId}/send/${type}/${txnId}`, content);
    if (reply.status === 200)
      this.sent.push({ id: reply.body.event_id, roomId, sender: user, type });
    return reply;
  }

  /** A notice notifies nobody, so nothing keeps its row in D1. */
  #text(): object {
    return {
      msgtype: this.pick(["m.notice", "m.notice", "m.notice", "m.text"]),
      body: `${this.pick(WORDS)} ${this.pick(WORDS)} ${this.#transactions}`,
      padding: this.pick([PADDING, "", ""]),
    };
  }

  #actions(): Record<string, [number, (user: User, roomId: string) => Promise<Reply> | undefined]> {
    const { pick } = this;
    const say = (user: User, roomId: string, extra: object = {}) =>
      this.#send(user, roomId, "m.room.message", { ...this.#text(), ...extra });
    /** Acts on an earlier event: any, one of the latest, or one of the first, which so gather children. */
    const on = (action: (target: Sent, user: User) => Promise<Reply>) => (user: User) => {
      const target = pick(
        pick([this.sent, this.sent, this.sent.slice(-5), this.sent.slice(20, 26)]),
      );
      return target && action(target, user);
    };
    const to = (parent: Sent, rel_type: string, key?: string) => {
      this.parents.push(parent);
      return { "m.relates_to": { rel_type, event_id: parent.id, key } };
    };
    const edit = (target: Sent, user: User) =>
      say(user, target.roomId, { "m.new_content": this.#text(), ...to(target, "m.replace") });
    const mxc = () => `mxc://localhost/file${this.#transactions}`;
    const [owner] = this.users;
    return {
      say: [24, say],
      encrypted: [
        4,
        (user, roomId) => this.#send(user, roomId, "m.room.encrypted", { ciphertext: "x" }),
      ],
      custom: [3, (user, roomId) => this.#send(user, roomId, "org.example.ping", {})],
      mention: [
        2,
        (user, roomId) =>
          say(user, roomId, { "m.mentions": { user_ids: [pick(this.users).userId] } }),
      ],
      file: [3, (user, roomId) => say(user, roomId, { url: mxc() })],
      inline: [2, (user, roomId) => say(user, roomId, { formatted_body: `<img src="${mxc()}">` })],
      reply: [8, on((target, user) => say(user, target.roomId, to(target, "m.thread")))],
      refer: [2, on((target, user) => say(user, target.roomId, to(target, "m.reference")))],
      edit: [
        5,
        on((target) => edit(target, this.users.includes(target.sender) ? target.sender : owner)),
      ],
      forge: [1, on(edit)],
      react: [
        5,
        on((target, user) =>
          this.#send(user, target.roomId, "m.reaction", to(target, "m.annotation", "+")),
        ),
      ],
      redact: [
        4,
        on(({ roomId, id }) =>
          owner.put(path`/rooms/${roomId}/redact/${id}/${`t${++this.#transactions}`}`, {
            reason: "No",
          }),
        ),
      ],
      receipt: [
        3,
        on(({ roomId, id }, user) =>
          user.post(path`/rooms/${roomId}/receipt/m.read/${id}`, pick([{}, { thread_id: "main" }])),
        ),
      ],
      report: [
        2,
        on(({ roomId, id }, user) =>
          user.post(path`/rooms/${roomId}/report/${id}`, { reason: "Rude" }),
        ),
      ],
      join: [4, (user, roomId) => user.post(path`/join/${roomId}`, {})],
      leave: [
        1,
        (user, roomId) =>
          user === owner ? undefined : user.post(path`/rooms/${roomId}/leave`, {}),
      ],
      invite: [
        1,
        (user, roomId) => owner.post(path`/rooms/${roomId}/invite`, { user_id: user.userId }),
      ],
      rename: [
        1,
        (user, roomId) =>
          user.put(path`/rooms/${roomId}/state/m.room.member/${user.userId}`, {
            membership: "join",
            displayname: pick(WORDS),
          }),
      ],
      visibility: [
        2,
        (_, roomId) =>
          owner.put(path`/rooms/${roomId}/state/m.room.history_visibility/`, {
            history_visibility: pick(VISIBILITIES),
          }),
      ],
      ignore: [
        1,
        (user) =>
          user.put(path`/user/${user.userId}/account_data/m.ignored_user_list`, {
            ignored_users: { [pick(this.users.filter((other) => other !== user)).userId]: {} },
          }),
      ],
    };
  }

  /** The third user, who has been in every room from the start, erases their account. */
  async eraseUser(): Promise<void> {
    const [user] = this.users.splice(2, 1);
    // Deactivation would leave the rooms in no fixed order.
    for (const roomId of this.rooms) await user.post(path`/rooms/${roomId}/leave`, {});
    await ok(this.admin.post(ADMIN + path`/v1/deactivate/${user.userId}`, { erase: true }));
  }

  /** Purges a room's history up to one of its early events. */
  async purge(): Promise<void> {
    const roomId = this.pick(this.rooms);
    const { id } = this.pick(this.sent.filter((event) => event.roomId === roomId).slice(10, 20));
    const body = { purge_up_to_event_id: id, delete_local_events: true };
    const started = await this.admin.post(ADMIN + path`/v1/purge_history/${roomId}`, body);
    this.transcript.push(["purge", started.status]);
    if (started.status !== 200) return;
    const status = () =>
      ok(this.admin.get(`${ADMIN}/v1/purge_history_status/${started.body.purge_id}`));
    await expect.poll(status, PATIENTLY).toEqual({ status: "complete" });
  }

  head = async (): Promise<number> =>
    (await this.server.query("SELECT position FROM stream"))[0].position;

  /** Has retention erase all that had arrived by a stream position. */
  async expire(position: number): Promise<void> {
    const { server } = this;
    await server.query("DELETE FROM stream_marks");
    await server.query(
      "INSERT INTO stream_marks VALUES (?, ?)",
      Date.now() - 31 * 86_400_000,
      position,
    );
    const undo = await storeSetting(server, "MESSAGE_RETENTION_DAYS", "30");
    await server.runScheduled();
    const listDue = () =>
      server.query(
        `SELECT event_key FROM events WHERE event_key > (SELECT expired_to FROM retention) AND event_key <= ?1
         UNION ALL SELECT segment_key FROM segments
         WHERE expired_to < last_key AND max(first_key, expired_to + 1) <= ?1`,
        position,
      );
    await expect.poll(listDue, PATIENTLY).toEqual([]);
    await undo();
  }

  /** The transcript since the last call, with IDs replaced by names that both servers share. */
  async takeTranscript(): Promise<[string, Json][]> {
    const names = new Map(this.sent.map(({ id }, index) => [id, `sent ${index}`]));
    for (const [room, roomId] of this.rooms.entries()) {
      names.set(roomId, `room ${room}`);
      const unmoved = await this.server.query(
        `SELECT event_id FROM events JOIN rooms USING (room_key)
         WHERE room_id = ? AND (state_key IS NOT NULL OR type = 'm.room.redaction') ORDER BY event_key`,
        roomId,
      );
      for (const [index, { event_id }] of unmoved.entries())
        names.set(event_id, `${index} of room ${room}`);
    }
    const text = JSON.stringify(this.transcript, (key, value) =>
      value !== undefined && (UNEQUAL.has(key) || value === PADDING) ? "…" : value,
    );
    this.transcript = [];
    return JSON.parse(text.replaceAll(/[$!][\w-]+(:localhost)?/g, (id) => names.get(id) ?? id));
  }
}
