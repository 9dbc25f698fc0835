// Holds real long-polls in rooms of fifty, by the real clock, behind a D1 that takes a millisecond
// over each call and takes one at a time.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import type { Client } from "../client.ts";
import { Deployment, mapConcurrently } from "../growth/deployment.ts";
import { figure, type Findings, table, whole } from "../growth/findings.ts";
import { percentile } from "../measure.ts";
import { Person, type Sync } from "./person.ts";
import {
  D1_CALLS_PER_SECOND,
  MESSAGES_PER_SECOND_EACH,
  READING_MS,
  RECEIPT_DELAY_MS,
  TYPING_MS,
} from "./workload.ts";

export const ROOM_SIZE = 50;
/** Shorter than a sync's timeout, since a sync that timed out would hide that it was never woken. */
const LONGEST_DELIVERY_MS = 10_000;
/** One message's whole exchange fits in this, so the run is steady once it has passed. */
const WARM_UP_MS = TYPING_MS + READING_MS + RECEIPT_DELAY_MS;

interface Options {
  polls: number;
  minutes: number;
  /** The rate of messages, as a fraction of the workload's. */
  pace: number;
  /** Each room's members use these in turn. */
  syncs: readonly Sync[];
}

interface D1Thread {
  calls: number;
  queuedMs: number;
}

type Reading = D1Thread & { at: number };

/** The milliseconds from each request's start to each reply that told of it. */
interface Delays {
  messages: number[];
  receipts: number[];
}

class Room {
  readonly #people: Person[];
  readonly #sent: string[] = [];
  /** When each receipt was sent, by its event and its reader. */
  readonly #readAt = new Map<string, number>();
  #turns = 0;

  constructor(clients: Client[], roomId: string) {
    this.#people = clients.map(
      (client) =>
        new Person({ userId: client.userId, call: client.call.bind(client), sleep }, roomId),
    );
  }

  async open(syncs: readonly Sync[]): Promise<void> {
    await mapConcurrently([...this.#people.entries()], ([index, person]) =>
      person.open(syncs[index % syncs.length] as Sync, { withEncryption: false }),
    );
  }

  async poll(over: AbortSignal, delays: Delays): Promise<void> {
    for (const person of this.#people) {
      person.onEvent = ({ content }) => delays.messages.push(performance.now() - +content.body!);
      person.onReceipt = (eventId, reader) => {
        const readAt = this.#readAt.get(eventId + reader) ?? Number.NaN;
        if (reader !== person.userId) delays.receipts.push(performance.now() - readAt);
      };
    }
    await Promise.all(this.#people.map((person) => person.poll(over)));
  }

  /** One member types and sends, and all the others read. */
  async exchange(): Promise<void> {
    const sender = this.#people[this.#turns++ % ROOM_SIZE] as Person;
    await sender.type(true);
    await sleep(TYPING_MS);
    await sender.type(false);
    const eventId = await this.send(sender);
    const readers = this.#people.filter((person) => person !== sender);
    const reading = readers.map(async (reader, index) => {
      await sleep(((index + 1) * READING_MS) / readers.length);
      this.#readAt.set(eventId + reader.userId, performance.now());
      await reader.read(eventId);
    });
    await Promise.all(reading);
  }

  async send(sender = this.#people[0] as Person): Promise<string> {
    const eventId = await sender.send({ body: String(performance.now()) });
    this.#sent.push(eventId);
    return eventId;
  }

  checkDelivery(): void {
    for (const { received, userId } of this.#people)
      assert.deepEqual(received, this.#sent, `${userId} did not get each message once, in order`);
  }
}

async function gather(deployment: Deployment, { polls, syncs }: Options): Promise<Room[]> {
  const rooms: Room[] = [];
  while (rooms.length * ROOM_SIZE < polls) {
    const [creator, ...others] = (await deployment.registerMany(ROOM_SIZE)) as [Client];
    const roomId = await creator.createRoom();
    await mapConcurrently<Client, void>(others, (client) => client.join(roomId));
    rooms.push(new Room([creator, ...others], roomId));
    await deployment.command("forgetLog");
  }
  for (const room of rooms) await room.open(syncs);
  return rooms;
}

/** Starts exchanges at a steady rate, in each room in turn, and waits for the last to end. */
async function talk(
  rooms: Room[],
  { pace, over, fail }: { pace: number; over: AbortSignal; fail: (error: unknown) => void },
): Promise<void> {
  const everyMs = 1000 / (rooms.length * ROOM_SIZE * MESSAGES_PER_SECOND_EACH * pace);
  const exchanges: Promise<void>[] = [];
  for (const start = performance.now(); !over.aborted;) {
    exchanges.push((rooms[exchanges.length % rooms.length] as Room).exchange().catch(fail));
    await sleep(Math.max(start + exchanges.length * everyMs - performance.now(), 0));
  }
  await Promise.all(exchanges);
}

function spread(title: string, delays: number[]): string[] {
  const sorted = delays.toSorted((a, b) => a - b);
  const times = [50, 99, 100].map((rank) => `${whole(percentile(sorted, rank))} ms`);
  return [title, whole(sorted.length), ...times];
}

export async function crowd(options: Options): Promise<Findings> {
  const { polls, minutes, pace } = options;
  await using deployment = await Deployment.start("metered and inspected");
  const gauges = await deployment.gauges();
  const heap = async (): Promise<string> => {
    await deployment.command("forgetLog");
    return figure((await gauges.liveHeap()) / 1e6);
  };
  console.error(`Gathering ${whole(polls)} people`);
  const rooms = await gather(deployment, options);
  const heaps = [await heap()];
  await deployment.command("limitD1", 1000 / D1_CALLS_PER_SECOND);

  const failed = Promise.withResolvers<never>();
  const [pollingOver, talkOver] = [new AbortController(), new AbortController()];
  const delays: Delays = { messages: [], receipts: [] };
  const readD1 = async (): Promise<Reading> => ({
    ...(await deployment.command<D1Thread>("d1Thread")),
    at: performance.now(),
  });

  async function run(): Promise<{ readings: Reading[]; measured: Delays }> {
    const polling = rooms.map((room) => room.poll(pollingOver.signal, delays).catch(failed.reject));
    const talking = talk(rooms, { pace, over: talkOver.signal, fail: failed.reject });
    await sleep(WARM_UP_MS);
    delays.messages.length = delays.receipts.length = 0;
    const readings = [await readD1()];
    for (let minute = 1; minute <= minutes; minute++) {
      await sleep(60_000);
      readings.push(await readD1());
      heaps.push(await heap());
      console.error(`Minute ${minute}: ${heaps.at(-1)} MB`);
    }
    const measured = structuredClone(delays);
    talkOver.abort();
    await talking;
    await sleep(RECEIPT_DELAY_MS + 1000);
    for (const room of rooms) room.checkDelivery();
    pollingOver.abort();
    for (const room of rooms) await room.send();
    await Promise.all(polling);
    assert.deepEqual(await deployment.command("takeProblems"), []);
    return { readings, measured };
  }
  const { readings, measured } = await Promise.race([failed.promise, run()]).finally(() =>
    gauges.close(),
  );

  const shareOf = (from: Reading, to: Reading): number =>
    (to.calls - from.calls) / (D1_CALLS_PER_SECOND * ((to.at - from.at) / 1000));
  const [first, last] = [readings[0], readings.at(-1)] as [Reading, Reading];
  const share = shareOf(first, last);
  const percent = (fraction: number): string => `${figure(fraction * 100)}%`;
  const shares = readings.slice(1).map((to, index) => shareOf(readings[index] as Reading, to));
  const queued = (last.queuedMs - first.queuedMs) / (last.calls - first.calls);
  const misses: string[] = [];
  if (measured.messages.some((delay) => delay > LONGEST_DELIVERY_MS))
    misses.push("A message was delivered late");
  if (measured.receipts.some((delay) => delay > RECEIPT_DELAY_MS))
    misses.push("A receipt was delivered late");
  return {
    lines: [
      ...table(
        ["Minute", "Before", ...shares.map((_, index) => String(index + 1))],
        [
          ["D1's share in use", "", ...shares.map(percent)],
          ["Heap, MB", ...heaps],
        ],
      ),
      "",
      ...table(
        ["From the request to a member's reply", "Deliveries", "Median", "p99", "Slowest"],
        [spread("A message", measured.messages), spread("Another's receipt", measured.receipts)],
      ),
      "",
      `${whole(polls)} long-polls got each message once and in order, with no error.`,
      `At ${pace} of the workload's rate they used ${percent(share)} of D1, and a call queued for ${figure(queued)} ms on average.`,
      `Extrapolated, and not measured: at the whole rate, D1 would be full at ${figure((polls * pace) / share)} people online.`,
    ],
    misses,
  };
}
