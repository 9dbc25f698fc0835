import assert from "node:assert/strict";
import { signEvent } from "../../src/protocol/event-signing.ts";
import type { UnsignedPdu } from "../../src/protocol/events.ts";
import type { JsonObject } from "../../src/protocol/json.ts";
import { signRequest } from "../../src/protocol/x-matrix.ts";
import type { Tls } from "../../test/support/authority.ts";
import { CrowdedRoom, type Host, RULES, startHost, stopHost } from "../join/crowd.ts";
import {
  arrive,
  CYCLE_MS,
  JOBS_ENDING_MS,
  type Part,
  runCron,
  sampleCommute,
  sampleCron,
  sampleUpkeep,
  scatter,
  SERVER_NAME,
  WORKING_MS,
} from "./day.ts";
import { Desktop } from "./devices.ts";
import { DAY, MINUTE, type Sample, SECOND, type World } from "./world.ts";

const MEMBERS = 20_000;
const SERVERS = 200;
const A_DAY = { messages: 2000, joins: 300, ownMessages: 20, ownReceipts: 200 };
const RECEIPTS = 10;

interface Member {
  userId: string;
  host: Host;
  joinId: string;
}

/** One person here, in a room where 20,000 people on other servers talk day and night. */
export async function publicRoom(world: World, tls: Tls): Promise<Part[]> {
  const room = new CrowdedRoom();
  const hosts = await Promise.all(
    Array.from({ length: SERVERS }, () => startHost(tls, room.answer)),
  );
  try {
    room.fill(hosts, MEMBERS);
    return await sampleRoom(world, room, hosts);
  } finally {
    for (const host of hosts) stopHost(host);
  }
}

async function sampleRoom(world: World, room: CrowdedRoom, hosts: Host[]): Promise<Part[]> {
  const crowd = new Crowd(world, room, hosts);
  const desktop = await world.run(() => Desktop.register(world, "person"));
  const speak = async (): Promise<void> =>
    crowd.follow(await desktop.say(room.id, { encrypted: false }));
  await world.run(async () => {
    await desktop.call("POST", `/join/${room.id}?via=${hosts[0]?.name}`, {});
    await arrive(world, [desktop]);
    await speak();
    for (let index = 0; index < 2 * RECEIPTS; index++) await crowd.grow();
    // Indexing the members is part of joining, and not of an ordinary day.
    await runCron(world);
    await world.sleep(JOBS_ENDING_MS);
  });

  const spanMs = CYCLE_MS - MINUTE;
  const times = Math.round((A_DAY.messages * CYCLE_MS) / DAY);
  const chatter = (): Promise<unknown> =>
    Promise.all([
      scatter(world, { times, spanMs }, () => crowd.talk()),
      scatter(world, { times: (times * A_DAY.joins) / A_DAY.messages, spanMs }, () => crowd.grow()),
      world.sleep(CYCLE_MS),
    ]);
  /** Samples one activity with the alarms that follow it, in a span too short to hold much else. */
  const once = (activity: () => Promise<unknown>): Promise<Sample> =>
    world.sample(() => activity().then(() => world.sleep(10 * SECOND)));

  const watched = await world.sample(chatter);
  const receipt = await once(() => desktop.read(room.id, crowd.latestEventId));
  const message = await once(speak);
  const commute = await sampleCommute(world, [desktop]);
  desktop.close();
  await world.run(() => world.sleep(2 * CYCLE_MS));
  const unwatched = await world.sample(chatter);
  const [samples, share] = [A_DAY.messages / times, WORKING_MS / DAY];
  return [
    { name: "the room, watched", sample: watched, timesADay: samples * share },
    { name: "the room, unwatched", sample: unwatched, timesADay: samples * (1 - share) },
    { name: "own receipts", sample: receipt, timesADay: A_DAY.ownReceipts },
    { name: "own messages", sample: message, timesADay: A_DAY.ownMessages },
    commute,
    await sampleUpkeep(world, samples / 2),
    await sampleCron(world),
  ];
}

/** The room's other servers. Each thing that they have to tell comes in a transaction of its own. */
class Crowd {
  /** The event that the next will follow. */
  latestEventId = "";
  readonly #world: World;
  readonly #roomId: string;
  readonly #hosts: Host[];
  /** The auth events of a join: the power levels, and then the join rules. */
  readonly #joinAuth: string[];
  /** The members who take part, who are the latest to join. */
  readonly #active: Member[] = [];
  #depth: number;
  #transactions = 0;
  /** Events go one at a time, or one could overtake the event before it. */
  #sending: Promise<unknown> = Promise.resolve();

  constructor(world: World, room: CrowdedRoom, hosts: Host[]) {
    this.#world = world;
    this.#roomId = room.id;
    this.#hosts = hosts;
    const url = new URL(`https://localhost/_matrix/federation/v1/make_join/${room.id}/@any:one`);
    const { event } = JSON.parse(room.answer(url, "") ?? "") as {
      event: { auth_events: string[]; depth: number };
    };
    this.#joinAuth = event.auth_events;
    this.#depth = event.depth;
  }

  follow(eventId: string): void {
    this.latestEventId = eventId;
    this.#depth++;
  }

  async grow(): Promise<void> {
    const host = this.#hosts[this.#world.random(this.#hosts.length)] as Host;
    const userId = `@newcomer-${++this.#transactions}:${host.name}`;
    const content = { membership: "join", displayname: "A newcomer" };
    const fields = { type: "m.room.member", sender: userId, state_key: userId, content };
    this.#active.push({ userId, host, joinId: await this.#emit(host, fields, this.#joinAuth) });
  }

  async talk(): Promise<void> {
    const world = this.#world;
    const first = world.random(this.#active.length - RECEIPTS);
    const [{ userId, host, joinId }, ...readers] = this.#active.slice(first) as [
      Member,
      ...Member[],
    ];
    const type = (typing: boolean): Promise<void> =>
      this.#tell(host, "m.typing", { room_id: this.#roomId, user_id: userId, typing });
    await type(true);
    await world.sleep(3 * SECOND + world.random(12 * SECOND));
    await type(false);
    const content = { msgtype: "m.text", body: "A line of ordinary length. ".repeat(4) };
    const auth = [this.#joinAuth[0] as string, joinId];
    const id = await this.#emit(host, { type: "m.room.message", sender: userId, content }, auth);
    await Promise.all(
      readers.slice(0, RECEIPTS).map(async (reader) => {
        await world.sleep(2 * SECOND + world.random(30 * SECOND));
        const read = { [reader.userId]: { event_ids: [id], data: { ts: world.now } } };
        await this.#tell(reader.host, "m.receipt", { [this.#roomId]: { "m.read": read } });
      }),
    );
  }

  #emit(host: Host, fields: JsonObject, auth: string[]): Promise<string> {
    const sending = this.#sending.then(async () => {
      const unsigned = {
        ...fields,
        room_id: this.#roomId,
        origin_server_ts: this.#world.now,
        depth: this.#depth + 1,
        prev_events: [this.latestEventId],
        auth_events: auth,
      };
      const { id, pdu } = signEvent(unsigned as UnsignedPdu, RULES, host.key);
      assert.deepEqual(await this.#send(host, { pdus: [pdu] }), { pdus: { [id]: {} } });
      this.follow(id);
      return id;
    });
    this.#sending = sending;
    return sending;
  }

  async #tell(host: Host, type: string, content: JsonObject): Promise<void> {
    await this.#send(host, { pdus: [], edus: [{ edu_type: type, content }] });
  }

  #send({ name: origin, key }: Host, parts: JsonObject): Promise<unknown> {
    const uri = `/_matrix/federation/v1/send/${++this.#transactions}`;
    const content = { origin, origin_server_ts: this.#world.now, ...parts };
    const signed = { method: "PUT", uri, origin, destination: SERVER_NAME, content };
    const authorization = signRequest(signed, key);
    return this.#world.call({ method: "PUT", path: uri, authorization, body: content });
  }
}
