// Emails users about the mentions and invites that they have missed. Hourly upkeep marks the stream
// and starts the job, which waits and then looks up to that mark. Sending an event does nothing here.
import { defineJob } from "../../core/jobs/job.ts";
import { isWithinSharedRateLimit } from "../../core/quotas/shared-rate-limits.ts";
import type { Server } from "../../core/server/server.ts";
import { HOUR_MS } from "../../platform/durations.ts";
import { canSendEmail, sendEmail } from "../../remote/email.ts";
import { positionAt } from "../../store/database/stream-marks.ts";
import { together } from "../../store/database/sql.ts";
import {
  advancePusher,
  listRecipients,
  markEmailed,
  type Recipient,
} from "../../store/push/email-pushers.ts";
import { findNotifications } from "../../store/push/notification-pages.ts";
import { findPushedEvent } from "../../store/push/pushes.ts";
import { findCurrentState } from "../../store/room/room-state.ts";
import { composeDigest, EVENTS_PER_EMAIL, type MissedEvent } from "./email-digest.ts";

/** How long a user has at least to read an event before it is emailed. */
const UNREAD_FOR_MS = 600_000;
/** The least time between two emails to an address. With hourly runs it comes to four hours. */
const QUIET_FOR_MS = 3.5 * HOUR_MS;
/** Each email costs the operator money. These have their own limit, and so never hold up a reset. */
const EMAILS_PER_SERVER = { burst: 200, perSecond: 1 / 60 };
const RECIPIENTS_PER_STEP = 25;

export const sendEmailsJob = defineJob("send-emails", { isListed: false });

const listDue = ({ db }: Server, markedBy: number): Promise<Recipient[]> =>
  db.run(
    listRecipients(positionAt(markedBy), {
      quietSince: Date.now() - QUIET_FOR_MS,
      limit: RECIPIENTS_PER_STEP,
    }),
  );

export async function startEmailsIfDue(server: Server): Promise<void> {
  if (!canSendEmail(server) || (await listDue(server, Date.now())).length === 0) return;
  await sendEmailsJob.start(server, undefined, { delayMs: UNREAD_FOR_MS });
}

/** The latest missed events, newest first. One more than an email lists shows that there are others. */
async function readMissed(
  { db }: Server,
  { userKey, after, upTo }: Recipient,
): Promise<MissedEvent[]> {
  const limit = EVENTS_PER_EMAIL + 1;
  const positions = await findNotifications(db, userKey, { after, upTo, limit, only: "missed" });
  if (positions.length === 0) return [];
  const found = await db.run(
    together(positions.map((position) => findPushedEvent(userKey, { position }))),
  );
  const encryption = [{ type: "m.room.encryption", stateKey: "" }];
  return db.run(
    together(
      found
        .filter((event) => event !== undefined)
        .map((event) =>
          findCurrentState(event.roomId, encryption).map(([state]) => ({
            ...event,
            isRoomEncrypted: state !== undefined,
          })),
        ),
    ),
  );
}

const mayEmail = (server: Server): Promise<boolean> =>
  isWithinSharedRateLimit(server, "email-notifying", EMAILS_PER_SERVER);

/**
 * The attempt is recorded first. So an email that fails, or whose fate is unknown, is tried again
 * only after the quiet time, with whatever is still unread then.
 */
async function email(server: Server, recipient: Recipient, missed: MissedEvent[]): Promise<void> {
  if (!(await server.db.run(markEmailed(recipient)))) return;
  const isSent = await sendEmail(
    server,
    recipient.address,
    composeDigest(server, recipient, missed),
  );
  if (isSent) await server.db.run(advancePusher(recipient));
}

/** Past the server's limit the job ends, and those who were not reached come first in the next hour. */
export async function sendEmails(server: Server): Promise<object | undefined> {
  if (!canSendEmail(server)) return undefined;
  const due = await listDue(server, Date.now() - UNREAD_FOR_MS);
  if (due.length === 0) return undefined;
  for (const recipient of due) {
    const missed = await readMissed(server, recipient);
    if (missed.length === 0) await server.db.run(advancePusher(recipient));
    else if (await mayEmail(server)) await email(server, recipient, missed);
    else return undefined;
  }
  return {};
}
