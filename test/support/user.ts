import { randomUUID } from "node:crypto";
import { Client, type Json, ok, path, type Query } from "./client.ts";
import type { Server } from "./server.ts";

const SYNC_UNTIL_MS = 10_000;

/** One logged-in device. Its conveniences throw unless the reply is a 200. */
export class User extends Client {
  declare accessToken: string;
  readonly userId: string;
  readonly deviceId: string;
  password: string;
  /** The `next_batch` of this device's latest sync. */
  nextBatch: string | undefined;

  constructor(server: Server, login: Json, password: string) {
    super(server, login.access_token);
    this.userId = login.user_id;
    this.deviceId = login.device_id;
    this.password = password;
  }

  /** Logs in another device. */
  async login(fields: object = {}): Promise<User> {
    const { server, password } = this;
    const identifier = { type: "m.id.user", user: this.userId };
    const request = { type: "m.login.password", identifier, password, ...fields };
    return new User(server, await ok(server.anonymous.post("/login", request)), password);
  }

  /** Returns the room's ID. */
  async createRoom(options: object = {}): Promise<string> {
    return (await ok(this.post("/createRoom", options))).room_id;
  }

  /** Returns the room's ID. */
  async join(roomIdOrAlias: string): Promise<string> {
    return (await ok(this.post(path`/join/${roomIdOrAlias}`, {}))).room_id;
  }

  async invite(roomId: string, invitee: User | string): Promise<void> {
    const userId = typeof invitee === "string" ? invitee : invitee.userId;
    await ok(this.post(path`/rooms/${roomId}/invite`, { user_id: userId }));
  }

  async leave(roomId: string): Promise<void> {
    await ok(this.post(path`/rooms/${roomId}/leave`, {}));
  }

  /** Returns the event's ID. */
  async send(roomId: string, message: string | object, type = "m.room.message"): Promise<string> {
    const content = typeof message === "string" ? { msgtype: "m.text", body: message } : message;
    const target = path`/rooms/${roomId}/send/${type}/${randomUUID()}`;
    return (await ok(this.put(target, content))).event_id;
  }

  /** Returns the event's ID. */
  async setState(roomId: string, type: string, content: object, stateKey = ""): Promise<string> {
    return (await ok(this.put(path`/rooms/${roomId}/state/${type}/${stateKey}`, content))).event_id;
  }

  /** One sync, which is an initial one unless `params` has `since`. */
  async sync(params: Query = {}): Promise<Json> {
    const body = await ok(this.get("/sync", params));
    this.nextBatch = body.next_batch;
    return body;
  }

  /** Syncs onwards from `nextBatch`, and returns the first reply that satisfies `predicate`. */
  async syncUntil(predicate: (sync: Json) => unknown, params: Query = {}): Promise<Json> {
    const deadline = Date.now() + SYNC_UNTIL_MS;
    let since = "since" in params ? params.since : this.nextBatch;
    const seen: Json[] = [];
    while (Date.now() < deadline) {
      const timeout = Math.max(0, deadline - Date.now());
      const body = await this.sync({ timeout, ...params, since });
      // A change that only the timeout brought to light was not delivered.
      if (Date.now() < deadline && predicate(body)) return body;
      since = body.next_batch;
      seen.push(body);
    }
    throw new Error(
      `No sync satisfied the predicate in time. The last: ${JSON.stringify(seen.slice(-3))}`,
    );
  }

  /** One page of history, newest first unless `params` has `dir`. */
  messages(roomId: string, params: Query = {}): Promise<Json> {
    return ok(this.get(path`/rooms/${roomId}/messages`, { dir: "b", ...params }));
  }
}
