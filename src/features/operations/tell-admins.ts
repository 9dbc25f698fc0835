import type { Server } from "../../core/server/server.ts";
import { DAY_MS } from "../../platform/durations.ts";
import { listAdmins, markProblemTold, recordProblems } from "../../store/operations/problems.ts";
import { offerNotice, textNotice } from "../moderation/server-notices.ts";
import { findProblems, type Problem, readSigns } from "./problems.ts";

/** A problem that comes back within this time is the same one, and is not told again. */
const REMEMBERED_MS = DAY_MS;
/** The rest wait for the next run, so that the other tasks keep their share of its calls. */
const NOTICES_PER_RUN = 50;

const nameOf = ({ kind, subject }: Problem): string => `${kind} ${subject}`;

function describe({ settings }: Server, { text, page }: Problem): string {
  if (!page) return text;
  return `${text} See ${page.name} in the admin console, at ${settings.PUBLIC_URL}${page.path}`;
}

/** The upkeep task that sends each admin one notice for each new problem. */
export async function tellAdmins(server: Server): Promise<void> {
  const { db } = server;
  // A check that fails once is no reason to disturb anybody.
  const problems = (await findProblems(server, await readSigns(server))).filter(
    ({ kind }) => kind !== "unchecked",
  );
  const now = Date.now();
  const untold = await db.run(
    recordProblems(problems.map(nameOf), { now, forgetBefore: now - REMEMBERED_MS }),
  );
  const admins = untold.length > 0 ? await listAdmins(db) : [];
  if (admins.length === 0) return;
  for (const { name, beganAt } of untold.slice(0, Math.ceil(NOTICES_PER_RUN / admins.length))) {
    const problem = problems.find((each) => nameOf(each) === name);
    if (!problem) continue;
    // The transaction ID makes it safe to repeat a run that failed halfway.
    const transaction = { deviceKey: 0, endpoint: "problem", txnId: `${name} ${beganAt}` };
    for (const admin of admins)
      await offerNotice(server, admin, { ...textNotice(describe(server, problem)), transaction });
    await db.run(markProblemTold(name));
  }
}
