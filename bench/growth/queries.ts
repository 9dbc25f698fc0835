// D1 runs one query at a time, so the number of calls to it bounds how many can be online.
import assert from "node:assert/strict";
import type { Call } from "../../test/meter/records.ts";
import { Deployment } from "./deployment.ts";
import { type Findings, table } from "./findings.ts";

export async function queries(): Promise<Findings> {
  await using deployment = await Deployment.start("metered");
  const [alice, bob] = await Promise.all([deployment.register(), deployment.register()]);
  const room = await alice.createRoom();
  await bob.join(room);
  await alice.send(room);
  const { next_batch: since } = await bob.sync({ set_presence: "online" });
  const poll = (timeout: string): ReturnType<typeof bob.sync> =>
    bob.sync({ since, timeout, set_presence: "online" });

  /** The calls to D1 that the request with this method caused: those that read, and those that wrote. */
  async function count(method: string, action: () => Promise<unknown>): Promise<string[]> {
    const { logged } = await deployment.settle();
    await action();
    await deployment.settle();
    const log = await deployment.command<Call[]>("logSince", logged);
    const { cause } = log.find(({ from }) => from.startsWith(method)) as Call;
    const calls = log.filter((call) => call.kind === "d1" && call.cause === cause);
    const writes = calls.filter(({ rowsWritten }) => rowsWritten > 0).length;
    return [calls.length - writes, writes].map(String);
  }

  const idle = await count("GET", () => poll("100"));
  const woken = await count("GET", async () => {
    const [reply] = await Promise.all([
      poll("10000"),
      deployment.settle().then(() => alice.send(room)),
    ]);
    assert.ok(reply.rooms?.join?.[room]);
  });
  const send = await count("PUT", () => alice.send(room));
  return {
    lines: table(
      ["Calls to D1", "Reading", "Writing"],
      [
        ["A sync that waits and finds nothing", ...idle],
        ["A sync that waits and is woken", ...woken],
        ["A send", ...send],
      ],
    ),
    misses: [],
  };
}
