// The deep checks of Durable Objects. Each run has objects of its own, which no user shares.
import { randomInt } from "node:crypto";
import { defineJob } from "../../../core/jobs/job.ts";
import { Listener } from "../../../core/notifier/listener.ts";
import { notifierOf } from "../../../core/notifier/wake.ts";
import type { Server } from "../../../core/server/server.ts";
import { objectStub } from "../../../platform/bindings.ts";
import { randomLetters } from "../../../platform/random.ts";
import { canonicalJson } from "../../../protocol/canonical-json.ts";
import { operatorOf } from "../../../store/server/admin-log.ts";
import { failed, ok, REPORT_IT, type Verdict } from "./findings.ts";

/** An object hibernates after ten idle seconds. */
const IDLE_SECONDS = 15;
const WAKE_SECONDS = 3;

/** The later alarms are set from within an alarm, as those of every long job are. */
const ALARMS = 3;
const ALARMS_SECONDS = 18;
const POLL_MS = 200;

/** Waits as a sync does. A notifier stores nothing for this, so there is nothing to remove. */
export async function checkHibernation(server: Server): Promise<Verdict> {
  // No account has a negative key.
  const user = { userId: operatorOf(server).userId, userKey: -randomInt(1, 2 ** 40) };
  const listener = await Listener.connect(server, { ...user, typingAfter: Date.now() });
  try {
    const before = await notifierOf(server, user).instanceId();
    await listener.wakesBy(Date.now() + IDLE_SECONDS * 1000);
    await notifierOf(server, user).wake([user]);
    const isWoken = await listener.wakesBy(Date.now() + WAKE_SECONDS * 1000);
    if (listener.closed) {
      return failed(
        "The socket to an idle object closed.",
        `A deploy does that, so run the check again. Otherwise waiting syncs keep reconnecting. ${REPORT_IT}`,
      );
    }
    if (!isWoken) {
      return failed(
        `A wake did not arrive within ${WAKE_SECONDS} seconds.`,
        `Apps get new messages only when their sync times out. ${REPORT_IT}`,
      );
    }
    if ((await notifierOf(server, user).instanceId()) === before) {
      return failed(
        `The wake arrived, but the object had not hibernated after ${IDLE_SECONDS} idle seconds.`,
        `Chat works, but objects are billed for the time that syncs wait. ${REPORT_IT}`,
      );
    }
    return ok("An object hibernated with a socket open, and a wake then arrived on that socket.");
  } finally {
    listener.close();
  }
}

/** A job with nothing to do. Like any job, it looks a few times and then deletes its storage. */
export const ringAlarmsJob = defineJob<{ probeId: string }>("ring-alarms", { isListed: false });

export const ringAlarms = (): Promise<undefined> => Promise.resolve(undefined);

export async function checkAlarms(server: Server): Promise<Verdict> {
  const input = { probeId: randomLetters(16) };
  const name = canonicalJson({ kind: ringAlarmsJob.kind, ...input });
  const began = Date.now();
  await ringAlarmsJob.start(server, input);
  let finished = 0;
  while (finished < ALARMS && Date.now() < began + ALARMS_SECONDS * 1000) {
    await scheduler.wait(POLL_MS);
    finished = (await objectStub(server, "JOBS", name).status())?.idleChecks ?? 0;
  }
  if (finished >= ALARMS)
    return ok(`${ALARMS} alarms in a row rang and read D1, within ${Date.now() - began} ms.`);
  return failed(
    `${finished} of ${ALARMS} alarms rang and read D1 within ${ALARMS_SECONDS} seconds.`,
    `An alarm may be a minute late now and then, so run the check again. Federation, bridges and jobs all wait for alarms. ${REPORT_IT}`,
  );
}
