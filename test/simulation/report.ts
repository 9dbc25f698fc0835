// Keeps all that is known of a failing seed, since a second run may not meet the same race.
import fs from "node:fs";
import path from "node:path";
import { dump } from "../integration/backup/archives.ts";
import type { Network } from "./network.ts";
import type { Run } from "./run.ts";

const REPORTS = path.join(import.meta.dirname, "../../.cache/simulation");

const asLines = (values: readonly unknown[]): string[] =>
  values.map((each) => JSON.stringify(each));

/** The violations, the plans, each room's graph and the servers' logs. */
export function describeRun(run: Run, { users, log }: Network): string {
  const { plan, chat, moves = [] } = run.plans;
  const { steps, ...setting } = plan;
  const names = users.map(({ userId }) => userId);
  const turns = steps.map((step, index) => ({ step, ...chat.turns[index], move: moves[index] }));
  return [
    ...new Set(run.violations),
    ...asLines([names, setting, { server: chat.server, clients: chat.clients }, ...turns]),
    ...run.graphs.flatMap((graph) => graph.describe()),
    ...log,
  ].join("\n");
}

/** Returns the report's folder. A server that is down gives its error in place of its files. */
export async function saveReport(seed: number, run: Run, network: Network): Promise<string> {
  fs.mkdirSync(REPORTS, { recursive: true });
  const folder = fs.mkdtempSync(path.join(REPORTS, `seed-${seed}-`));
  const save = (name: string, text: string) => fs.writeFileSync(path.join(folder, name), text);
  save("report.txt", describeRun(run, network));
  const syncs = run.exchanges.map(({ user, ...exchange }) => ({ user: user.userId, ...exchange }));
  save("syncs.jsonl", asLines(syncs).join("\n"));
  for (const [index, server] of network.servers.entries()) {
    try {
      const calls = await server.meter.command("logSince", 0);
      const trips = calls.filter(({ kind }) => kind !== "storage");
      save(`server-${index}-calls.jsonl`, asLines(trips).join("\n"));
      save(`server-${index}-database.json`, JSON.stringify(await dump(server), undefined, 1));
    } catch (error) {
      save(`server-${index}-error.txt`, String(error));
    }
  }
  return path.relative(process.cwd(), folder);
}
