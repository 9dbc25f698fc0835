// https://spec.matrix.org/v1.19/client-server-api/#get_matrixclientv1roomsroomidtimestamp_to_event
import type { Server } from "../../core/server/server.ts";
import { requireRoomAccess, type RoomAccess } from "../../core/timeline/access.ts";
import { requireSharedRoom } from "../../core/timeline/server-access.ts";
import { isVisible, see } from "../../core/timeline/visibility.ts";
import { DIRECTORY_LIMITS as LIMITS } from "../../platform/limits/search.ts";
import { notFound } from "../../protocol/errors.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { ignoreRemoteError } from "../../remote/errors.ts";
import { fetchEventAt } from "../../remote/queries.ts";
import { FOREVER } from "../../store/database/stream.ts";
import { listRoomServers } from "../../store/room/room-servers.ts";
import {
  findGapReaching,
  listEventsNear,
  type TimeSearch,
  type TimedEvent,
} from "../../store/timeline/event-times.ts";
import { viewFirstEvents, type Viewer } from "../../store/timeline/event-views.ts";
import { findGap } from "../../store/timeline/gaps.ts";
import { backfillTowards, reachEventJob } from "../federation/reach-event.ts";

/** The pages of history that are backfilled to reach a date while the client waits. */
const BACKFILLS_PER_JUMP = 5;
/** The most events that a job then backfills in the background. */
const EVENTS_PER_JUMP = 10_000;

type Dated = Pick<TimedEvent, "id" | "sentAt">;

interface Jump extends TimeSearch {
  roomId: RoomId;
}

/** How many of the events nearest to a time are checked for one that the viewer may see. */
const NEAREST_EVENTS_CHECKED = 20;

function answerWith(event: Dated | undefined): { event_id: EventId; origin_server_ts: number } {
  if (!event) throw notFound("There is no event in that direction from that time");
  return { event_id: event.id, origin_server_ts: event.sentAt };
}

/**
 * The nearest event that the viewer may see. If history visibility hides every candidate, the
 * viewer's latest joined range is searched instead.
 */
async function findNearestVisible(
  { db }: Server,
  viewer: Viewer,
  access: RoomAccess,
  jump: Jump,
): Promise<TimedEvent | undefined> {
  const spans = [
    { from: 0, upTo: access.historyUpTo },
    { from: access.stateFrom, upTo: access.stateUpTo },
  ];
  for (const span of spans) {
    const near = await listEventsNear(db, jump.roomId, jump, {
      ...span,
      limit: NEAREST_EVENTS_CHECKED,
    });
    const [keys, moved] = [near.map(({ key }) => key), near.flatMap((event) => event.moved ?? [])];
    const { views } = await db.run(viewFirstEvents(viewer, keys, moved));
    const visible = views.filter((view) => view.inHistory && isVisible(see(view, viewer.userId)));
    const nearest = near.find(({ id }) => visible.some((view) => view.id === id));
    if (nearest || near.length < NEAREST_EVENTS_CHECKED) return nearest;
  }
  return undefined;
}

/** The nearest event that other servers know of, if it is nearer than ours. */
async function askForNearer(
  server: Server,
  jump: Jump,
  ours: Dated | undefined,
): Promise<Dated | undefined> {
  const distance = ({ sentAt }: Dated): number => (sentAt - jump.ts) * (jump.dir === "f" ? 1 : -1);
  const servers = await server.db.run(listRoomServers(jump.roomId, LIMITS.serversAsked + 1));
  const others = servers.filter((name) => name !== server.name).slice(0, LIMITS.serversAsked);
  const answers = await Promise.all(
    others.map((destination) =>
      fetchEventAt({ server, destination, roomId: jump.roomId }, jump).catch(ignoreRemoteError),
    ),
  );
  return [ours, ...answers]
    .filter((event) => event !== undefined)
    .filter((event) => distance(event) >= 0)
    .sort((a, b) => distance(a) - distance(b))
    .slice(0, 1)
    .find(({ id }) => id !== ours?.id);
}

export async function jumpToDate(server: Server, viewer: Viewer, jump: Jump): Promise<object> {
  const { roomId, ts, dir } = jump;
  const access = await requireRoomAccess(server, viewer, roomId);
  const [ours, position] = await Promise.all([
    findNearestVisible(server, viewer, access, jump),
    server.db.run(findGapReaching(roomId, ts)),
  ]);
  const mayBeInGap =
    position !== undefined &&
    position <= access.historyUpTo &&
    (!ours || dir === "b" || position <= ours.position);
  const theirs = mayBeInGap ? await askForNearer(server, jump, ours) : undefined;
  if (!theirs || position === undefined) return answerWith(ours);

  // History is backfilled in order, so a client can open the event only once all later ones are
  // here.
  const target = { roomId, eventId: theirs.id, position };
  for (let pages = 0; pages < BACKFILLS_PER_JUMP; pages++) {
    if (!(await backfillTowards(server, target)))
      return answerWith(await findNearestVisible(server, viewer, access, jump));
  }
  const gap = await server.db.run(findGap(roomId, position));
  const downTo = (gap?.filledTo ?? 0) - EVENTS_PER_JUMP;
  await reachEventJob.start(server, { ...target, downTo });
  return answerWith(theirs);
}

/**
 * Answers another server. Like backfill, it gives a server in the room the ID of any event, but not
 * its content.
 */
export async function serveEventAt(server: Server, origin: string, jump: Jump): Promise<object> {
  await requireSharedRoom(server, jump.roomId, origin);
  const span = { from: 0, upTo: FOREVER, limit: 1 };
  const [nearest] = await listEventsNear(server.db, jump.roomId, jump, span);
  return answerWith(nearest);
}
