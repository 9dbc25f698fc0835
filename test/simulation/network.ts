import { setTimeout as sleep } from "node:timers/promises";
import type { Bundle } from "../../cli/launcher/bundle.ts";
import { UNCONFIRMED_MEMBERSHIP_LIMITS } from "../../src/platform/limits/federation.ts";
import { registerAdmin } from "../integration/moderation/admin.ts";
import { TINY_TARGET } from "../support/history.ts";
import { type Server, startServer, type User } from "../support/index.ts";
import { Peer } from "../support/peer/peer.ts";
import { clearJournal, startJournal } from "./history.ts";
import { homeOf, SERVERS, USERS } from "./plan.ts";

/** Far longer than anything takes, even on a busy machine. */
export const PATIENCE_MS = 90_000;

/** Keeps a database above its target. A rollback copies rows, so the weight is in an index. */
const BALLAST = [
  "CREATE TABLE simulation_ballast AS SELECT 1000000 AS bytes",
  "CREATE INDEX simulation_weight ON simulation_ballast (zeroblob(bytes))",
];

/** Three servers and their users, which many seeds share. */
export class Network {
  readonly servers: Server[] = [];
  readonly users: User[] = [];
  /** One on each server. They own the chats' rooms, and never sync. */
  readonly admins: User[] = [];
  /** A scripted server, which takes part in some seeds and is dishonest. */
  readonly peer = new Peer();
  /** What the servers have logged, which is mostly the faults that they met. */
  readonly log: string[] = [];
  /** Every one-time key that has been handed out. */
  readonly claimedKeys: string[] = [];

  async start(bundle: Bundle): Promise<void> {
    const starting = SERVERS.map((index) => {
      const handleStructuredLogs = ({ message }: { message: string }) =>
        void this.log.push(`${new Date().toISOString()} server ${index}: ${message}`);
      const miniflare = { handleStructuredLogs };
      return startServer({ federate: true, vars: TINY_TARGET, bundle, miniflare });
    });
    await this.peer.start();
    this.servers.push(...(await Promise.all(starting)));
    for (const user of USERS) this.users.push(await this.servers[homeOf(user)].register("user"));
    for (const server of this.servers) {
      this.admins.push(await registerAdmin(server));
      await startJournal(server);
      for (const statement of BALLAST) await server.query(statement);
    }
    // A server that fails to fetch another's keys waits a long time before it asks again.
    for (const asker of this.users.slice(0, SERVERS.length))
      for (const { userId } of this.users) await asker.get(`/profile/${userId}`);
  }

  /** Forgets what the last seed left, so that a report holds one seed alone. */
  async clearRecords(): Promise<void> {
    this.log.length = 0;
    await Promise.all(
      this.servers.flatMap((server) => [clearJournal(server), server.meter.command("forgetLog")]),
    );
  }

  async stop(): Promise<void> {
    await Promise.all([...this.servers, this.peer].map((server) => server.stop()));
  }

  /** Rings one server's alarms now, in place of waiting out its back-offs. Returns those that were set. */
  hurry(server: Server, roomIds: readonly string[]): Promise<string[][]> {
    const others = this.servers.filter((other) => other !== server);
    return server.meter.command("hurry", [
      ...others.map(({ name }): [string, string] => ["OutboxObject", name]),
      ...roomIds.flatMap((id): [string, string][] => [
        ["RoomObject", id],
        ["JoinObject", id],
      ]),
    ]);
  }

  /** A failed join or invite is taken back by the clock, however early its alarm is rung. */
  async #ageUnconfirmedMemberships(): Promise<void> {
    const age = "UPDATE unconfirmed_memberships SET sent_at = sent_at - ?1, due_at = due_at - ?1";
    await Promise.all(
      this.servers.map((server) => server.query(age, UNCONFIRMED_MEMBERSHIP_LIMITS.settleMs)),
    );
  }

  /**
   * Runs the servers until none has anything left to do, and `isBusy` is false.
   * Returns the users who then have a sync waiting.
   */
  async settle(roomIds: readonly string[], isBusy = () => false): Promise<string[]> {
    const { servers } = this;
    const look = async () => {
      const all = await Promise.all(servers.map(({ meter }) => meter.command("activity")));
      return {
        calls: all.map(({ logged }) => logged).join(),
        running: all.flatMap(({ running }) => running),
        waitingOn: all.flatMap(({ waitingOn }) => waitingOn),
      };
    };
    await Promise.all(servers.map(({ meter }) => meter.command("forgetCalls")));
    let armed: string[][] = [];
    let before = await look();
    let pause = 10;
    for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline;) {
      await sleep(pause);
      let now = await look();
      // Looking costs the servers time too.
      pause = now.calls === before.calls && now.running.length === 0 ? 10 : Math.min(pause * 2, 80);
      if (now.calls === before.calls) {
        const wasBusy = isBusy() || now.running.length > 0;
        armed = (await Promise.all(servers.map((each) => this.hurry(each, roomIds)))).flat();
        now = await look();
        const isQuiet = armed.length + now.running.length === 0 && now.calls === before.calls;
        if (isQuiet && !wasBusy) return now.waitingOn;
        if (!wasBusy && armed.some(([className]) => className === "JoinObject"))
          await this.#ageUnconfirmedMemberships();
      }
      before = now;
    }
    const left = { running: before.running, armed, clientsRetrying: isBusy() };
    throw new Error(`The servers never settled: ${JSON.stringify(left)}`);
  }
}
