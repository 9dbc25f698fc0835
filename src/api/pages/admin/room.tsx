import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import { quarantineRoomMedia } from "../../../features/media/quarantine.ts";
import { startPurge } from "../../../features/moderation/purge.ts";
import type { RoomId } from "../../../protocol/identifiers.ts";
import { findBlock } from "../../../store/blocked-rooms.ts";
import {
  findRoomOverview,
  listJoinedUsers,
  type RoomOverview,
} from "../../../store/room-overviews.ts";
import { listPurgesOf, type Purge } from "../../../store/room-purges.ts";
import { flag, roomId as roomIdField } from "../../schemas.ts";
import { Checkbox, Notice } from "../components.tsx";
import { localUrl } from "../locations.ts";
import { page } from "../page.tsx";
import { confirmView, consoleView } from "./frame.tsx";
import { Action, Badge, Facts, formatCount, Stats, Time, UserLink } from "./parts.tsx";
import { listQuery, pageAt, PagedTable } from "./table.tsx";

/** A room ID may hold a slash, so it goes in the query. */
export const roomUrl = (roomId: RoomId, path = "/admin/room"): string =>
  localUrl(path, { room_id: roomId });

const whichRoom = z.object({ room_id: roomIdField });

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
        ID: room.room_id,
        Address: text(room.canonical_alias),
        Topic: text(room.topic),
        Creator: text(room.creator),
        Version: room.version,
        "Join rule": text(room.join_rules),
        History: text(room.history_visibility),
        Encryption: text(room.encryption),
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
    access: "console",
    query: listQuery.extend(whichRoom.shape),
    async handle({ server, request, query: { room_id: roomId, from } }) {
      const [room, block, [purge], members] = await server.db.batch([
        findRoomOverview(roomId),
        findBlock(roomId),
        listPurgesOf(roomId),
        listJoinedUsers(roomId, pageAt(from)),
      ]);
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
            <p class="empty">This server does not hold {roomId}.</p>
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
          {room && (
            <PagedTable
              request={request}
              from={from}
              rows={members}
              empty="Nobody is in this room."
              columns={{
                Member: ({ userId, isLocal }) =>
                  isLocal ? <UserLink userId={userId} /> : <bdi>{userId}</bdi>,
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
    access: "console",
    recentSignIn: true,
    query: whichRoom,
    handle: ({ query: { room_id: roomId } }) =>
      confirmView("Rooms", {
        title: "Purge this room?",
        content: (
          <>
            <p>
              This server’s users leave <strong>{roomId}</strong>, and its history is deleted here
              for good. Other servers keep their copies, and uploaded files stay.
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
      }),
  }),

  page({
    method: "POST",
    path: "/admin/room/purge",
    access: "console",
    recentSignIn: true,
    query: whichRoom,
    form: z.object({ block: flag.default(false) }),
    async handle({ server, session, query: { room_id: roomId }, form }) {
      await startPurge(server, session, { roomId, block: form.block });
      return { redirect: roomUrl(roomId) };
    },
  }),

  page({
    method: "GET",
    path: "/admin/room/quarantine",
    access: "console",
    query: whichRoom,
    handle: ({ query: { room_id: roomId } }) =>
      confirmView("Rooms", {
        title: "Quarantine this room’s media?",
        content: (
          <p>
            This server stops serving the files that were sent to <strong>{roomId}</strong>, in any
            room. It cannot see the files in encrypted messages. Each file has to be released by
            itself.
          </p>
        ),
        button: "Quarantine media",
        cancelUrl: roomUrl(roomId),
      }),
  }),

  page({
    method: "POST",
    path: "/admin/room/quarantine",
    access: "console",
    query: whichRoom,
    async handle({ server, session, query }) {
      await quarantineRoomMedia(server, session, query.room_id);
      return { redirect: "/admin/media/quarantined" };
    },
  }),
];
