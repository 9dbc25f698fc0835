import { randomUUID } from "node:crypto";
import { ROOM_FEDERATION_LIMITS } from "../../src/platform/limits/federation.ts";
import { type Json, ok, path, type Reply } from "../support/index.ts";
import type { Audit } from "./audit.ts";
import { Device, persist } from "./device.ts";
import { type Network, PATIENCE_MS } from "./network.ts";
import { type Action, homeOf, type Plan, type RoomPlan, SERVERS } from "./plan.ts";

const ALGORITHM = "signed_curve25519";
/** More than a server asks for when it finds that events are missing. */
const FLOOD = ROOM_FEDERATION_LIMITS.missingEvents + 5;

/** An action that was answered with a 200. Its event or message carries the tag. */
export interface Acknowledged {
  action: Action;
  tag: string;
  eventId: string | undefined;
}

/** The users of one seed: what they do, and what they were told had worked. */
export class People {
  readonly roomIds: string[] = [];
  readonly devices: Device[] = [];
  readonly acknowledged: Acknowledged[] = [];
  /** Sets this seed's transaction IDs, keys and messages apart from those of earlier seeds. */
  readonly #prefix = randomUUID().slice(0, 8);
  readonly #network: Network;
  readonly #joins = new Map<string, Promise<Reply>>();
  #actions = 0;

  constructor(network: Network) {
    this.#network = network;
  }

  async gather({ rooms, clients }: Plan, audit: Audit): Promise<void> {
    for (const room of rooms) this.roomIds.push(await this.#createRoom(room));
    for (const [index, user] of this.#network.users.entries())
      this.devices.push(new Device(user, clients[index], this.roomIds, audit));
    for (const [room, { creator, members }] of rooms.entries()) {
      for (const user of members)
        await ok((await this.act({ does: "join", user, room, via: [homeOf(creator)] }))!);
    }
  }

  #createRoom({ version, visibility, creator, levels }: RoomPlan): Promise<string> {
    const { users } = this.#network;
    const power = users.map(({ userId }, user) => [userId, user === creator ? 100 : levels[user]]);
    return users[creator].createRoom({
      preset: "public_chat",
      room_version: version,
      topic: "First",
      initial_state: [
        { type: "m.room.history_visibility", content: { history_visibility: visibility } },
      ],
      power_level_content_override: { users: Object.fromEntries(power), events: {} },
    });
  }

  /** Returns the server's last word, where the action is one request. */
  async act(action: Action): Promise<Reply | undefined> {
    const device = this.devices[action.user];
    if (action.does === "sync" || action.does === "lose-sync") {
      await device.sync({ timeout: PATIENCE_MS, lost: action.does === "lose-sync" });
      return undefined;
    }
    if (action.does === "scroll") {
      await Array.fromAsync(device.scroll(this.roomIds[action.room], undefined, 20));
      return undefined;
    }
    if (action.does === "flood") {
      await Promise.all(Array.from({ length: FLOOD }, () => this.act({ ...action, does: "send" })));
      return undefined;
    }
    if (action.does === "race-for-keys") {
      const claim = { does: "claim-key" as const, room: action.room, target: action.user };
      await Promise.all([
        this.act({ ...action, does: "upload-keys" }),
        ...SERVERS.map((user) => this.act({ ...claim, user })),
      ]);
      return undefined;
    }
    if (action.does !== "join") return this.#perform(action);
    // No client offers to join a room that it is still joining.
    const key = `${action.user} ${action.room}`;
    const joining =
      this.#joins.get(key) ?? this.#perform(action).finally(() => this.#joins.delete(key));
    this.#joins.set(key, joining);
    return joining;
  }

  async #perform(action: Action): Promise<Reply> {
    const tag = `${this.#prefix}-${++this.#actions}`;
    const reply = await persist(() => this.#request(action, tag));
    if (reply.status !== 200) return reply;
    this.acknowledged.push({ action, tag, eventId: reply.body.event_id });
    for (const devices of Object.values<Json>(reply.body.one_time_keys ?? {}))
      this.#network.claimedKeys.push(...Object.values<Json>(devices).flatMap(Object.keys));
    return reply;
  }

  async #request(action: Action, tag: string): Promise<Reply> {
    const { users, servers } = this.#network;
    const user = users[action.user];
    const room = path`/rooms/${this.roomIds[action.room]}`;
    const { userId, deviceId } = users["target" in action ? action.target : action.user];
    switch (action.does) {
      case "send":
        return user.put(`${room}/send/m.room.message/${tag}`, { msgtype: "m.text", body: tag });
      case "topic":
        return user.put(`${room}/state/m.room.topic`, { topic: tag });
      case "visibility":
        return user.put(`${room}/state/m.room.history_visibility`, {
          history_visibility: action.visibility,
        });
      case "power": {
        const current = await user.get(`${room}/state/m.room.power_levels`);
        if (current.status !== 200) return current;
        current.body.users[userId] = action.level;
        return user.put(`${room}/state/m.room.power_levels`, current.body);
      }
      case "join": {
        const query = { via: action.via.map((server) => servers[server].name) };
        return user.post(path`/join/${this.roomIds[action.room]}`, { reason: tag }, { query });
      }
      case "to-device":
        return user.put(`/sendToDevice/org.example/${tag}`, {
          messages: { [userId]: { [deviceId]: { tag } } },
        });
      case "upload-keys":
        return user.post("/keys/upload", {
          one_time_keys: { [`${ALGORITHM}:${tag}a`]: "a", [`${ALGORITHM}:${tag}b`]: "b" },
        });
      case "claim-key":
        return user.post("/keys/claim", { one_time_keys: { [userId]: { [deviceId]: ALGORITHM } } });
      default:
        return user.post(`${room}/${action.does}`, { user_id: userId, reason: tag });
    }
  }
}
