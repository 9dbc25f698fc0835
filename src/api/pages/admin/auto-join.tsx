import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import {
  type AutoJoinRoom,
  createAutoJoinRoom,
  forgetAutoJoins,
  listAutoJoinRooms,
  retryAutoJoins,
} from "../../../features/operations/auto-join-rooms.ts";
import { Id } from "../../html/components.tsx";
import { page } from "../../html/page.tsx";
import { roomAlias } from "../../http/schemas.ts";
import { consoleView, inConsole } from "./frame.tsx";
import { Action, Badge, plural, Prose } from "./parts.tsx";
import { Table } from "./table.tsx";

export const AUTO_JOIN_PATH = "/admin/auto-join";

const REPAIRS = {
  create: { act: createAutoJoinRoom, done: "The room has been created, and you are its admin." },
  retry: { act: retryAutoJoins, done: "Those who were left out are being put into the room." },
  forget: { act: forgetAutoJoins, done: "Those who were left out will not be put into the room." },
};

function Status({ room }: { room: AutoJoinRoom }): JSX.Element {
  if ("problem" in room) {
    return (
      <>
        <Badge kind="error">Not working</Badge>
        <Prose class="hint" of={`${room.problem}.`} />
      </>
    );
  }
  const { local, inviter } = room.entrance;
  return local ? (
    <>
      <Badge kind="success">Ready</Badge>
      {inviter && <Prose class="hint" of={`Invites are sent in the name of ${inviter}.`} />}
    </>
  ) : (
    <>
      <Badge kind="warning">Not joined yet</Badge>
      <span class="hint">Unless the room is public, join it yourself first.</span>
    </>
  );
}

const LeftOut = ({ room }: { room: AutoJoinRoom }): JSX.Element =>
  room.stalled ? (
    <>
      {plural(room.stalled.members, "member")}
      {"entrance" in room && room.stalled.problem && (
        <Prose class="hint" of={`At the last attempt: ${room.stalled.problem}.`} />
      )}
    </>
  ) : (
    <span class="muted">nobody</span>
  );

function Repairs({ room }: { room: AutoJoinRoom }): JSX.Element {
  const button = (repair: keyof typeof REPAIRS, label: string): JSX.Element => (
    <Action url={AUTO_JOIN_PATH} label={label} fields={{ alias: room.alias, repair }} />
  );
  return (
    <div class="buttons">
      {"problem" in room && room.canBeCreated && button("create", "Create the room")}
      {room.stalled && "entrance" in room && button("retry", "Try again")}
      {room.stalled && button("forget", "Leave them out")}
    </div>
  );
}

export const autoJoinPages = [
  page({
    method: "GET",
    path: AUTO_JOIN_PATH,
    ...inConsole("Invitations"),
    handle: async ({ server }) =>
      consoleView(
        "Invitations",
        "Rooms for new members",
        <>
          <p class="muted">
            Every new member is put into the rooms that you choose. A room that only an invitation
            names is listed here if somebody could not get in.
          </p>
          <Table
            rows={await listAutoJoinRooms(server)}
            empty="New members start with no rooms."
            columns={{
              Room: ({ alias }) => <Id of={alias} />,
              Status: (room) => <Status room={room} />,
              "Left out": (room) => <LeftOut room={room} />,
              "": (room) => <Repairs room={room} />,
            }}
          />
          <div class="buttons">
            <a class="button" href="/admin/setting?name=AUTO_JOIN_ROOMS">
              Choose the rooms
            </a>
          </div>
        </>,
      ),
  }),

  page({
    method: "POST",
    path: AUTO_JOIN_PATH,
    ...inConsole("Invitations"),
    form: z.object({ alias: roomAlias, repair: z.enum(["create", "retry", "forget"]) }),
    async handle({ server, session, form: { alias, repair } }) {
      const { act, done } = REPAIRS[repair];
      await act(server, session, alias);
      return { redirect: AUTO_JOIN_PATH, done };
    },
  }),
];
