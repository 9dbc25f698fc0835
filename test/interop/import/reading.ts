// All that a user can read, in a form in which two homeservers should agree.
import { type Account, escape } from "../../peers/account.ts";
import type { Json } from "../../support/client.ts";

const mapValues = async (record: Json = {}, convert: (value: Json, key: string) => unknown) => {
  const result: Json = {};
  for (const [key, value] of Object.entries(record)) result[key] = await convert(value, key);
  return result;
};

const byType = (events: Json[] = []) =>
  Object.fromEntries(
    events.flatMap(({ type, content }) => (type === "m.push_rules" ? [] : [[type, content]])),
  );

function describeEvent({
  event_id,
  type,
  sender,
  state_key,
  content,
  origin_server_ts,
  unsigned,
}: Json) {
  const { "m.thread": thread, "m.replace": edit } = unsigned?.["m.relations"] ?? {};
  return {
    event_id,
    type,
    sender,
    state_key,
    content,
    origin_server_ts,
    redactedBy: unsigned?.redacted_because?.event_id,
    thread: thread && [thread.count, thread.latest_event.event_id],
    edit: edit?.event_id,
  };
}

const receiptsIn = (events: Json[] = []): string[] =>
  events
    .filter(({ type }) => type === "m.receipt")
    .flatMap(({ content }) => Object.entries<Json>(content))
    .flatMap(([eventId, types]) =>
      Object.entries<Json>(types).flatMap(([type, users]) =>
        Object.entries<Json>(users).map(([user, { ts, thread_id }]) =>
          [eventId, type, user, ts, thread_id].join(),
        ),
      ),
    )
    .toSorted();

const nameIn = (events: Json[]) => events.find(({ type }) => type === "m.room.name")?.content;

export async function readEverything(user: Account) {
  const filter = escape(JSON.stringify({ room: { include_leave: true } }));
  const { rooms = {}, account_data } = await user.call("GET", `/sync?filter=${filter}`);
  const readRoom = async (_: Json, roomId: string) => ({
    state: await user.state(roomId),
    history: (await user.history(roomId)).map(describeEvent),
  });
  const { global } = await user.call("GET", "/pushrules/");
  const { devices } = await user.call("GET", "/devices");
  return {
    joined: await mapValues(rooms.join, async (room, roomId) => ({
      ...(await readRoom(room, roomId)),
      accountData: byType(room.account_data?.events),
      receipts: receiptsIn(room.ephemeral?.events),
      unread: [
        room.unread_notifications.notification_count,
        room.unread_notifications.highlight_count,
      ],
      aliases: (await user.inRoom("GET", roomId, "/aliases")).aliases.toSorted(),
    })),
    left: await mapValues(rooms.leave, readRoom),
    invited: await mapValues(rooms.invite, (room) => nameIn(room.invite_state.events)),
    knocked: await mapValues(rooms.knock, (room) => nameIn(room.knock_state.events)),
    accountData: byType(account_data?.events),
    ownRules: Object.values<Json[]>(global)
      .flat()
      .filter((rule) => !rule.default)
      .toSorted((a, b) => a.rule_id.localeCompare(b.rule_id)),
    profile: await user.call("GET", `/profile/${escape(user.userId)}`),
    devices: devices.map(({ device_id }: Json) => device_id).toSorted(),
    directory: (await user.call("GET", "/publicRooms")).chunk.map(({ room_id }: Json) => room_id),
  };
}
