// Seeded reads of a `History`, by every route that can reach old events.
import { type Json, ok, path, type Reply, type User } from "../../support/index.ts";
import { ADMIN } from "../moderation/admin.ts";
import { SLIDING } from "../sliding-sync/connection.ts";
import { type History, WORDS } from "./random-history.ts";

const V1 = "/_matrix/client/v1";

const outcomeOf = ({ status, body }: Reply): Json => ({ status, body });

/** Follows a list's tokens to its end. */
async function allPages(read: (from?: string) => Promise<Reply>, tokenOf: (body: Json) => string) {
  const pages: Json[] = [];
  let from: string | undefined;
  do {
    const reply = await read(from);
    pages.push(outcomeOf(reply));
    from = reply.status === 200 ? tokenOf(reply.body) : undefined;
  } while (from && pages.length < 100);
  return pages;
}

/** The order of a room's state, or of a user's rooms, is not specified. */
const sorted = (events: Json[] = []): Json[] =>
  events.toSorted((a, b) => `${a.type} ${a.state_key}`.localeCompare(`${b.type} ${b.state_key}`));

function readersOf(history: History, user: User): Record<string, () => Promise<Json>> {
  const { pick, users, rooms, sent } = history;
  const { id, roomId } = pick(pick([sent, sent, sent.slice(20, 26)]));
  const room = path`/rooms/${roomId}`;
  const [dir, limit] = [pick(["b", "f"]), pick([7, 20, 60])];
  const filter = pick<object>([
    {},
    { lazy_load_members: true },
    { types: ["org.example.*", "m.room.encrypted"] },
    { not_types: ["m.reaction"], not_senders: [users[0].userId] },
    { senders: [pick(users).userId] },
    { contains_url: true },
    { contains_url: false },
  ]);
  const query = { dir, limit, filter: JSON.stringify(filter) };
  const pageOn = async (from: string, way: string, target = room) =>
    outcomeOf(await user.get(`${target}/messages`, { dir: way, from, limit: 3 }));
  const listing = (target: string, choices: object) =>
    allPages(
      (from) => user.get(V1 + room + target, { ...choices, from }),
      (body) => body.next_batch,
    );
  const { since } = pick(history.tokens.filter((token) => token.user === user));

  /** The pages before a sync's timelines show where their `prev_batch` points. */
  async function withEarlier(sections: Json, tokenOf: (entry: Json) => string | undefined) {
    const earlier: Json[] = [];
    for (const each of rooms) {
      const token = sections?.[each] && tokenOf(sections[each]);
      earlier.push(token && (await pageOn(token, "b", path`/rooms/${each}`)));
    }
    return { sections, earlier };
  }

  async function sync(token?: string) {
    const timeline = { ...filter, limit: pick([1, 10, 100]) };
    const state = { lazy_load_members: pick([true, false]) };
    const asked = JSON.stringify({ room: { timeline, state, include_leave: true } });
    const { rooms: found } = await user.sync({ since: token, filter: asked });
    const sections = { ...found?.leave, ...found?.join };
    for (const entry of Object.values<Json>(sections)) entry.state = sorted(entry.state?.events);
    return withEarlier(sections, (entry) => entry.timeline?.prev_batch);
  }

  return {
    messages: () =>
      allPages(
        (from) => user.get(`${room}/messages`, { ...query, from }),
        (body) => body.end,
      ),
    event: async () => outcomeOf(await user.get(room + path`/event/${id}`)),
    oldEvent: async () => outcomeOf(await user.get(path`/events/${id}`)),
    async context() {
      const { status, body } = await user.get(room + path`/context/${id}`, {
        ...query,
        dir: undefined,
      });
      if (status !== 200) return status;
      const between = await user.get(`${room}/messages`, {
        dir: "f",
        from: body.start,
        to: body.end,
        limit: 100,
      });
      const around = [
        await pageOn(body.start, "b"),
        await pageOn(body.end, "f"),
        outcomeOf(between),
      ];
      return { ...body, state: sorted(body.state), around };
    },
    async relations() {
      const listings: Json[] = [];
      for (const kind of ["", "", "/m.thread", "/m.replace/m.room.message"]) {
        const parent = pick(history.parents.filter((event) => event.roomId === roomId));
        const choices = { dir, limit: 2, recurse: pick([true, false]) };
        listings.push(await listing(path`/relations/${parent.id}` + kind, choices));
      }
      return listings;
    },
    threads: () => listing("/threads", { limit: 4, include: pick(["all", "participated"]) }),
    async jump() {
      const { body } = await users[0].get(room + path`/event/${id}`);
      const ts = body.origin_server_ts ?? (dir === "f" ? 0 : Date.now());
      return outcomeOf(
        await user.get(`${V1}${room}/timestamp_to_event`, {
          dir,
          ts: ts + pick([0, dir === "f" ? 1 : -1]),
        }),
      );
    },
    search() {
      const room_events = {
        search_term: pick(WORDS),
        order_by: pick(["rank", "recent"]),
        filter: { limit },
        event_context: { before_limit: 2, after_limit: 3, include_profile: true },
      };
      return allPages(
        (next_batch) =>
          user.post("/search", { search_categories: { room_events } }, { query: { next_batch } }),
        (body) => body.search_categories.room_events.next_batch,
      );
    },
    notifications: () =>
      allPages(
        (from) => user.get("/notifications", { from, limit, only: pick([undefined, "highlight"]) }),
        (body) => body.next_token,
      ),
    firstSync: () => sync(),
    laterSync: () => sync(since),
    async slidingSync() {
      const lists = {
        all: {
          ranges: [[0, 9]],
          timeline_limit: limit,
          required_state: [["m.room.member", "$LAZY"]],
        },
      };
      const { rooms: found = {} } = await ok(user.post(SLIDING, { lists }));
      for (const entry of Object.values<Json>(found))
        entry.required_state = sorted(entry.required_state);
      return withEarlier(found, (entry) => entry.prev_batch);
    },
    async initialSync() {
      const { status, body } = await user.get(`${room}/initialSync`, { limit });
      const all = await ok(user.get("/initialSync", { limit, archived: true }));
      const ofRooms = rooms.map(
        (each) => all.rooms.find(({ room_id }) => room_id === each)?.messages,
      );
      return { status, messages: body.messages, ofRooms };
    },
    events: () =>
      allPages(
        (from = since) => user.get("/events", { from, timeout: 0 }),
        (body) => body.chunk.length > 0 && body.end,
      ),
  };
}

/** Reads by each route, as each user. */
export async function readAsUsers(history: History): Promise<void> {
  for (const user of history.users) {
    for (const name of Object.keys(readersOf(history, user)))
      history.transcript.push([
        `${name} for ${user.userId}`,
        await readersOf(history, user)[name](),
      ]);
  }
}

export async function readAsAdmin({ admin, rooms, transcript }: History): Promise<void> {
  for (const roomId of rooms) {
    const { local } = await ok(admin.get(ADMIN + path`/v1/room/${roomId}/media`));
    transcript.push(["media", local.toSorted()]);
    const { event_reports } = await ok(admin.get(`${ADMIN}/v1/event_reports`, { room_id: roomId }));
    for (const { id } of event_reports)
      transcript.push(["report", outcomeOf(await admin.get(`${ADMIN}/v1/event_reports/${id}`))]);
  }
}
