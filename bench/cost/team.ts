import assert from "node:assert/strict";
import { ENCRYPTED_EVENT_RULE_ID } from "../../src/protocol/push/default-rules.ts";
import {
  arrive,
  CYCLE_MS,
  leave,
  type Part,
  sampleCommute,
  sampleCron,
  sampleUpkeep,
  scatter,
  WORKING_MS,
} from "./day.ts";
import { Desktop, type Phone } from "./devices.ts";
import { startPushGateway } from "./push-gateway.ts";
import { MINUTE, SECOND, type World } from "./world.ts";

export const TEAM_SIZE = 25;
const MESSAGES_A_DAY_EACH = 80;
const ROOM_SIZE = 10;
const ROOMS_EACH = 4;
/** The share of a room's members who send a receipt for each message. */
const READERS = 1 / 2;
/** Clients replace a key after 100 messages or a week, and whenever a device leaves. */
const MESSAGES_PER_KEY = 33;
/** From the first keystroke of a message to its last read marker, at most. */
const EXCHANGE_MS = MINUTE;

/**
 * Everybody has set each room to "mentions only". `pushed` leaves the rule of MSC4028 on, as it is by
 * default, and `unpushed` switches it off.
 */
type MentionsOnly = "pushed" | "unpushed";

interface Person {
  desktop: Desktop;
  phone: Phone;
}

interface Room {
  id: string;
  members: Person[];
  mentionsOnly?: MentionsOnly;
}

/** People at desktops for ten hours, with phones on push, who talk in encrypted rooms of ten. */
export async function team(
  world: World,
  size = TEAM_SIZE,
  mentionsOnly?: MentionsOnly,
): Promise<Part[]> {
  const { people, rooms } = await world.run(() => setUp(world, size));
  if (mentionsOnly)
    for (const room of rooms) await world.run(() => setMentionsOnly(room, mentionsOnly));
  const desktops = people.map(({ desktop }) => desktop);
  const talk = (room: Room, index: number): Promise<void> =>
    exchange(world, room, { withNewKey: index % MESSAGES_PER_KEY === MESSAGES_PER_KEY - 1 });
  // What setting up leaves to do is no part of an ordinary day.
  await sampleUpkeep(world, 0);
  await world.run(async () => {
    await arrive(world, desktops);
    // Everybody talks first, so that the sample replaces receipts and markers as an ordinary day does.
    await Promise.all(rooms.map((room) => talk(room, 0)));
  });

  const perMs = (size * MESSAGES_A_DAY_EACH) / WORKING_MS;
  const times = Math.round(perMs * CYCLE_MS);
  const sample = await world.sample(() =>
    Promise.all([
      scatter(world, { times, spanMs: CYCLE_MS - EXCHANGE_MS }, (index) =>
        talk(rooms[index % rooms.length] as Room, index),
      ),
      world.sleep(CYCLE_MS),
    ]),
  );
  const commute = await sampleCommute(world, desktops);
  leave(desktops);
  return [
    {
      name: "working hours",
      sample,
      timesADay: (size * MESSAGES_A_DAY_EACH) / times,
    },
    commute,
    await sampleUpkeep(world, (size * MESSAGES_A_DAY_EACH) / (times + rooms.length)),
    await sampleCron(world),
  ];
}

export async function registerPeople(world: World, size: number): Promise<Person[]> {
  const givePhone = await startPushGateway(world);
  const people: Person[] = [];
  for (let index = 0; index < size; index++) {
    const desktop = await Desktop.register(world, `person-${index}`);
    people.push({ desktop, phone: await givePhone(desktop.userId) });
  }
  return people;
}

export async function makeRoom(members: Person[]): Promise<Room> {
  const id = await (members[0] as Person).desktop.createRoom();
  for (const { desktop } of members.slice(1)) await desktop.call("POST", `/join/${id}`, {});
  return { id, members };
}

async function setUp(world: World, size: number): Promise<{ people: Person[]; rooms: Room[] }> {
  const people = await registerPeople(world, size);
  const rooms: Room[] = [];
  for (let first = 0; first < size; first += ROOM_SIZE / ROOMS_EACH) {
    const members = [...people, ...people].slice(Math.floor(first)).slice(0, ROOM_SIZE);
    rooms.push(await makeRoom(members));
  }
  return { people, rooms };
}

async function setMentionsOnly(room: Room, mentionsOnly: MentionsOnly): Promise<void> {
  room.mentionsOnly = mentionsOnly;
  for (const { desktop } of room.members) {
    await desktop.call("PUT", `/pushrules/global/room/${room.id}`, { actions: [] });
    await desktop.call("PUT", `/pushrules/global/override/${ENCRYPTED_EVENT_RULE_ID}/enabled`, {
      enabled: mentionsOnly === "pushed",
    });
  }
}

/** One message, and all that comes of it. Those who read it do so at different moments. */
export async function exchange(
  world: World,
  { id, members, mentionsOnly }: Room,
  { withNewKey }: { withNewKey: boolean },
): Promise<void> {
  const turn = world.random(members.length);
  const [sender, ...others] = [...members.slice(turn), ...members.slice(0, turn)] as [
    Person,
    ...Person[],
  ];
  if (withNewKey) {
    const devices = members.flatMap(({ desktop, phone }) => [desktop, phone]);
    await sender.desktop.shareKey(id, devices);
    for (const { phone } of members) phone.needsKey = true;
  }
  const eventId = await sender.desktop.say(id, { encrypted: true });
  await Promise.all(
    others.slice(0, members.length * READERS).map(async ({ desktop }) => {
      await world.sleep(2 * SECOND + world.random(30 * SECOND));
      await desktop.read(id, eventId);
    }),
  );
  for (const { desktop, phone } of others) {
    assert.ok(desktop.seen.has(eventId), `${desktop.userId} was not sent ${eventId}`);
    const isPushed = mentionsOnly !== "unpushed";
    assert.equal(phone.shown.has(eventId), isPushed, `The push of ${eventId} to ${phone.userId}`);
  }
}
