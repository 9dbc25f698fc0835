// What a room's state does not say of its local users: out-of-band memberships, and who forgot it.
import { exactJson } from "../../../src/protocol/canonical-json.ts";
import { type Pdu, toStrippedEvent } from "../../../src/protocol/events.ts";
import { isUserId, serverNameOf } from "../../../src/protocol/identifiers.ts";
import { isJsonObject, parseJsonObject } from "../../../src/protocol/json.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { changeMembership } from "./main-line.ts";
import { findNode, type Node } from "./nodes.ts";
import { findRoom, NO_ROOM, readPdu, touchRoom } from "./rooms.ts";

interface Row {
  room_id: string;
  user_id: string;
  event_id: string;
  membership: string;
  forgotten: number | null;
  /** Only for an invite or a knock. */
  json: string | null;
}

const MEMBERSHIPS = `
  SELECT c.room_id, c.user_id, c.event_id, c.membership, m.forgotten, j.json
  FROM local_current_membership AS c LEFT JOIN room_memberships AS m ON m.event_id = c.event_id
  LEFT JOIN event_json AS j ON j.event_id = c.event_id AND c.membership IN ('invite', 'knock')`;

/** The room as another server described it. */
function descriptionOf({ json, membership }: Row): Pdu[] {
  const { unsigned } = parseJsonObject(json ?? "{}");
  const given = isJsonObject(unsigned) ? unsigned[`${membership}_room_state`] : undefined;
  return (Array.isArray(given) ? given.filter(isJsonObject) : []) as Pdu[];
}

function carry({ draft }: Import, row: Row, userKey: number, event: Node): boolean {
  const { room_key, event_key } = event;
  const isOwn = "user_key = ? AND room_key = ?";
  const held = draft.get<{ event_key: number; membership: string; position: number }>(
    `SELECT event_key, membership, position FROM memberships WHERE ${isOwn}`,
    userKey,
    room_key,
  );
  if (held?.event_key !== event_key || held.membership !== row.membership) {
    if (row.membership === "join" || held?.membership === "join") return false;
    const position = Math.max(event_key, held?.position ?? 0);
    const description = descriptionOf(row);
    // Synapse does not keep which server took a knock. One that set the room's state is likely to be in it.
    const resident = description.map(({ sender }) => sender).find(isUserId);
    changeMembership(draft, {
      user_key: userKey,
      room_key,
      membership: row.membership,
      event_key,
      position,
      stripped_state: exactJson([...description, readPdu(draft, event_key)].map(toStrippedEvent)),
      via: row.membership === "knock" && resident ? serverNameOf(resident) : undefined,
    });
    touchRoom(draft, room_key, position);
  }
  if (row.forgotten && ["leave", "ban"].includes(row.membership))
    draft.run(`UPDATE memberships SET forgotten = 1 WHERE ${isOwn}`, userKey, room_key);
  return true;
}

export const memberships: Converter = {
  name: "Memberships",
  async convert(run) {
    const { source, draft, report } = run;
    for await (const row of source.rows<Row>(MEMBERSHIPS)) {
      const leaveOut = (reason: string): void =>
        report.leaveOut("memberships", reason, `${row.user_id} in ${row.room_id}`);
      const [room, userKey] = [findRoom(draft, row.room_id), draft.userKey(row.user_id)];
      const event = room && findNode(draft, room.key, row.event_id);
      if (!event) leaveOut(NO_ROOM);
      else if (!userKey) leaveOut("their user has no account");
      else if (!carry(run, row, userKey, event)) leaveOut("the room's state contradicts them");
    }
  },
};
