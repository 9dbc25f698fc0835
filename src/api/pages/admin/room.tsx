import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import type { Server } from "../../../core/server/server.ts";
import { quarantineRoomMedia } from "../../../features/media/quarantine.ts";
import { startPurge } from "../../../features/moderation/start-purge.ts";
import { notFound } from "../../../protocol/errors.ts";
import type { RoomId } from "../../../protocol/identifiers.ts";
import { countMessagesInRoom } from "../../../store/moderation/message-counts.ts";
import { countReports } from "../../../store/moderation/reports.ts";
import {
  findRoomOverview,
  listJoinedUsers,
  type RoomOverview,
} from "../../../store/moderation/room-overviews.ts";
import { hasPartialState } from "../../../store/room/partial-state.ts";
import { findBlock } from "../../../store/room/blocked-rooms.ts";
import { listPurgesOf, type Purge } from "../../../store/room/room-purges.ts";
import { Checkbox, Id, Notice } from "../../html/components.tsx";
import { localUrl } from "../../html/locations.ts";
import { page } from "../../html/page.tsx";
import { flag } from "../../http/schemas.ts";
import { confirmView, consoleView, inConsole } from "./frame.tsx";
import {
  Action,
  Badge,
  Facts,
  formatCount,
  formatMessages,
  plural,
  Stats,
  Time,
  UserLink,
} from "./parts.tsx";
import { listQuery, pageAt, PagedTable } from "./table.tsx";
import { parseRoomId, typedText } from "./typed-ids.ts";

/** A room ID may hold a slash, so it goes in the query. */
export const roomUrl = (roomId: RoomId, path = "/admin/room"): string =>
  localUrl(path, { room_id: roomId });

const whichRoom = z.object({ room_id: typedText });

export const RoomBadges = ({ room }: { room: RoomOverview }): JSX.Element => (
  <>
    {room.purging === 1 && <Badge kind="warning">Being purged</Badge>}
    {room.blocked === 1 && <Badge kind="error">Blocked</Badge>}
    {room.room_type === "m.space" && <Badge>Space</Badge>}
    {room.encryption !== null && <Badge>Encrypted</Badge>}
    {room.public === 1 && <Badge>In the directory</Badge>}
  </>
);

const text = (value: string | null): JSX.Element =>
  value ? <bdi>{value.slice(0, 1000)}</bdi> : <span class="muted">none</span>;

const id = (value: string | null): JSX.Element =>
  value ? <Id of={value.slice(0, 255)} /> : text(null);

async function requireRoom({ db }: Server, typed: string): Promise<RoomOverview> {
  const room = await db.run(findRoomOverview(parseRoomId(typed)));
  if (!room) throw notFound("This server does not hold that room. It may have been purged");
  return room;
}

/** Names the room that a confirmation page is about. */
const Identity = ({ room }: { room: RoomOverview }): JSX.Element => (
  <Facts of={{ Name: text(room.name), Address: id(room.canonical_alias), ID: id(room.room_id) }} />
);

const Overview = ({ room }: { room: RoomOverview }): JSX.Element => (
  <>
    <Stats
      of={{
        Members: formatCount(room.joined_members),
        "From here": formatCount(room.joined_local_members),
        "State events": formatCount(room.state_events),
      }}
    />
    <Facts
      of={{
        ID: id(room.room_id),
        Address: id(room.canonical_alias),
        Topic: text(room.topic),
        Creator: id(room.creator),
        Version: room.version,
        "Join rule": text(room.join_rules),
        History: text(room.history_visibility),
        Encryption: id(room.encryption),
        Federated: room.federatable ? "yes" : "no",
      }}
    />
  </>
);

const PurgeNotice = ({ purge: { finishedAt, keepsData } }: { purge: Purge }): JSX.Element =>
  finishedAt === null ? (
    <Notice kind="warning">
      This room is being purged. Reload the page to see whether that is done.
    </Notice>
  ) : (
    <Notice kind="success">
      This room was {keepsData ? "shut down" : "purged"} <Time at={finishedAt} />.
    </Notice>
  );

export const roomPages = [
  page({
    method: "GET",
    path: "/admin/room",
    ...inConsole("Rooms"),
    query: listQuery.extend(whichRoom.shape),
    async handle({ server, request, query: { room_id: typed, from } }) {
      const roomId = parseRoomId(typed);
      const [room, block, [purge], isPartial] = await server.db.batch([
        findRoomOverview(roomId),
        findBlock(roomId),
        listPurgesOf(roomId),
        hasPartialState(roomId),
      ]);
      const joined = await listJoinedUsers(server.db, roomId, server.name);
      const members = joined?.slice(from, from + pageAt(from).limit) ?? [];
      return consoleView(
        "Rooms",
        room?.name?.slice(0, 100) || "Room",
        <>
          {purge && <PurgeNotice purge={purge} />}
          {block && (
            <Notice kind="warning">
              Blocked by <UserLink userId={block.blockedBy} /> <Time at={block.blockedAt} />.
            </Notice>
          )}
          {room ? (
            <Overview room={room} />
          ) : (
            <p class="empty">
              This server does not hold <Id of={roomId} />.
            </p>
          )}
          <div class="buttons">
            <Action
              url={block ? "/admin/rooms/unblock" : "/admin/rooms/block"}
              label={block ? "Unblock" : "Block"}
              fields={{ room_id: roomId }}
            />
            {room?.purging === 0 && (
              <>
                <a class="button quiet" href={roomUrl(roomId, "/admin/room/quarantine")}>
                  Quarantine its media
                </a>
                <a class="button danger" href={roomUrl(roomId, "/admin/room/purge")}>
                  Purge
                </a>
              </>
            )}
          </div>
          {room && <h2>Members</h2>}
          {isPartial && (
            <Notice kind="warning">
              This server has not fetched all of the room's members, so this list and the counts are
              incomplete.
            </Notice>
          )}
          {room && (
            <PagedTable
              request={request}
              from={from}
              rows={members}
              empty="Nobody is in this room."
              columns={{
                Member: ({ userId, isLocal }) =>
                  isLocal ? <UserLink userId={userId} /> : <Id of={userId} />,
              }}
            />
          )}
        </>,
      );
    },
  }),

  page({
    method: "GET",
    path: "/admin/room/purge",
    ...inConsole("Rooms"),
    recentSignIn: true,
    query: whichRoom,
    async handle({ server, query }) {
      const room = await requireRoom(server, query.room_id);
      const { room_id: roomId, joined_members: members, joined_local_members: local } = room;
      const messages = await server.db.run(countMessagesInRoom(roomId));
      const { reports } = await countReports(server.db, roomId);
      return confirmView("Rooms", {
        title: "Purge this room?",
        content: (
          <>
            <Identity room={room} />
            <Notice kind="warning">
              This removes {plural(local, "user")} of this server from the room, and deletes its
              whole history here for good: {formatMessages(messages)}
              {reports > 0 && ` and ${plural(reports, "open report")}`}.
            </Notice>
            <p>
              {members > local
                ? "Other servers in the room keep their copies."
                : "No other server is in the room, so this may be its only copy."}{" "}
              Uploaded files stay.
            </p>
            <Checkbox
              name="block"
              label="Block it too"
              hint="Otherwise users can join it again through another server."
            />
          </>
        ),
        button: "Purge room",
        cancelUrl: roomUrl(roomId),
      });
    },
  }),

  page({
    method: "POST",
    path: "/admin/room/purge",
    ...inConsole("Rooms"),
    recentSignIn: true,
    query: whichRoom,
    form: z.object({ block: flag.default(false) }),
    async handle({ server, session, query, form: { block } }) {
      const { room_id: roomId } = await requireRoom(server, query.room_id);
      await startPurge(server, session, { roomId, block });
      const done = `The purge has begun${block ? ", and the room is blocked" : ""}.`;
      return { redirect: roomUrl(roomId), done };
    },
  }),

  page({
    method: "GET",
    path: "/admin/room/quarantine",
    ...inConsole("Rooms"),
    query: whichRoom,
    async handle({ server, query }) {
      const room = await requireRoom(server, query.room_id);
      return confirmView("Rooms", {
        title: "Quarantine this room’s media?",
        content: (
          <>
            <Identity room={room} />
            <p>
              This server stops serving the files and inline images that were sent to this room,
              wherever else they appear. It cannot see those in encrypted messages. Each file has to
              be released by itself.
            </p>
          </>
        ),
        button: "Quarantine media",
        cancelUrl: roomUrl(room.room_id),
      });
    },
  }),

  page({
    method: "POST",
    path: "/admin/room/quarantine",
    ...inConsole("Rooms"),
    query: whichRoom,
    async handle({ server, session, query }) {
      const room = await requireRoom(server, query.room_id);
      const { count, truncated } = await quarantineRoomMedia(server, session, room.room_id);
      const done = [
        count === 0 ? "No file was added to quarantine." : `Quarantined ${plural(count, "file")}.`,
        room.encryption !== null && "The files of encrypted messages could not be seen.",
        truncated && "The room is so large that only its latest events were searched.",
      ];
      return { redirect: "/admin/media/quarantined", done: done.filter(Boolean).join(" ") };
    },
  }),
];
