// Parses IDs that an admin typed or pasted into a form or a URL. Each error says what to type.
import * as z from "zod";
import type { Server } from "../../../core/server/server.ts";
import { parseLoginName } from "../../../features/auth/usernames.ts";
import { invalidParam } from "../../../protocol/errors.ts";
import { isRoomId, isUserId, type RoomId, type UserId } from "../../../protocol/identifiers.ts";
import { type Mxc, readMxc } from "../../../protocol/media.ts";
import { count } from "../../http/schemas.ts";

/** Accepts any text, so that errors come from the parsers below and not from the schema. */
export const typedText = z.string().trim().default("");

/** No report has the ID 0, so one that is no number is not found. */
export const reportId = count(Number.MAX_SAFE_INTEGER).catch(0);

export const reportQuery = z.object({ id: reportId });

export function parseRoomId(text: string): RoomId {
  if (isRoomId(text)) return text;
  const what = text.includes("#") ? "a room’s address or link, not its ID" : "not a room ID";
  throw invalidParam(
    `That is ${what}. An ID starts with “!”, and apps show it in the room’s settings`,
  );
}

export function parseUserId(server: Server, text: string): UserId {
  const userId = isUserId(text) ? text : text && parseLoginName(server, text);
  if (userId) return userId;
  throw invalidParam(`That is not a username, or an address such as @ann:${server.name}`);
}

export function parseFileAddress(text: string): Mxc {
  const mxc = readMxc(text);
  if (mxc) return mxc;
  throw invalidParam("That is not a file’s address, which looks like mxc://example.org/abc");
}
