// What an admin is shown beside a reported message: the messages around it, and its files.
import type { Server } from "../../core/server/server.ts";
import type { SeenEvent } from "../../core/timeline/visibility.ts";
import { notFound } from "../../protocol/errors.ts";
import type { EventId, RoomId } from "../../protocol/identifiers.ts";
import { formatMxc, type Mxc } from "../../protocol/media.ts";
import type { BrowserSession } from "../../store/auth/browser-sessions.ts";
import type { Media } from "../../store/media/media.ts";
import { findReportedMessage, type ReportedMessage } from "../../store/moderation/reports.ts";
import { requireMedia } from "../media/download.ts";
import { listFilesIn } from "../media/room-media.ts";
import { readEventsAround } from "../rooms/history.ts";
import { requireReport } from "./reports.ts";
import { asOverseer } from "./room-history.ts";

const MESSAGES_AROUND = 10;
const MESSAGE_TYPES = ["m.room.message", "m.room.encrypted", "m.sticker"];
const FILES_PER_REPORT = 20;

/** An event and the messages on either side of it, the oldest first. */
export async function readConversation(
  server: Server,
  admin: BrowserSession,
  target: { roomId: RoomId; eventId: EventId },
): Promise<SeenEvent[]> {
  const { before, event, after } = await readEventsAround(server, asOverseer(admin), target, {
    limit: MESSAGES_AROUND,
    filter: { types: MESSAGE_TYPES },
  });
  return [...before.events.toReversed(), event, ...after.events];
}

/** The files of the message as it was reported, and then those of its other versions. */
export async function listReportedFiles({ reported, versions }: ReportedMessage): Promise<Mxc[]> {
  const files = await listFilesIn([reported, ...versions].map(({ content }) => content));
  return files.slice(0, FILES_PER_REPORT);
}

/** Finds a file that a report's message names, and fetches it if it is another server's. */
export async function requireReportedFile(
  server: Server,
  admin: BrowserSession,
  { id, uri }: { id: number; uri: string },
): Promise<Media> {
  const message = await findReportedMessage(server.db, await requireReport(server, id));
  const mxc = message && (await listReportedFiles(message)).find((file) => formatMxc(file) === uri);
  if (!mxc) throw notFound("The reported message has no such file");
  return requireMedia(server, mxc, { waitMs: 0, remoteFor: admin.userId });
}
