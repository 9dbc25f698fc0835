// Has the servers move their history to segments during a seed, and interrupts them.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { type Json, ok, path, type Server, type User } from "../support/index.ts";
import { persist } from "./device.ts";
import { type Faults, STEP_MS } from "./faults.ts";
import { short } from "./graph.ts";
import { History } from "./history.ts";
import type { MoveTurn } from "./move-plan.ts";
import { type Network, PATIENCE_MS } from "./network.ts";
import { readStoredEvents } from "./stored.ts";

const JOB = { kind: "move-history" };
const JOB_NAME = JSON.stringify(JOB);

interface Host {
  network: Network;
  faults: Faults;
  /** The owner of the chat's rooms, who adds messages to the first of them. */
  owner: User;
  chatRoomId: () => string;
  /** Resolves when the work ends, and never rejects. */
  track: (work: Promise<unknown>) => Promise<void>;
  count: (what: string, times?: number) => void;
}

/** Starts the job as upkeep does, without the cost of upkeep's other tasks. */
async function startJob(server: Server): Promise<void> {
  await server.query("UPDATE history_mover SET exhausted = 0, resting = 0");
  await server.meter.command("invoke", "JobObject", JOB_NAME, "start", [JOB]);
}

/** Waits until nothing more can move, and no segment holds a stale copy. */
export async function moveAll(server: Server): Promise<void> {
  const isDone = `SELECT exhausted, NOT EXISTS (SELECT 1 FROM recalled_events) AS isFresh
    FROM history_mover`;
  await startJob(server);
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline;) {
    await sleep(STEP_MS / 2);
    const [{ exhausted, isFresh }] = await server.query(isDone);
    if (exhausted && isFresh) return;
    await server.meter.command("hurry", [["JobObject", JOB_NAME]]);
  }
  throw new Error(`Moving never ended on ${server.name}`);
}

export class Moves {
  readonly #host: Host;
  /** The owner's messages, oldest first. A redacted one has no body. */
  readonly #messages: { id: string; body: string | undefined }[] = [];

  constructor(host: Host) {
    this.#host = host;
  }

  async take(turn: MoveTurn): Promise<void> {
    const { network, faults, count } = this.#host;
    const server = network.servers[turn.server];
    await this.#briefly(this.#say().then(() => this.#say()));
    const name = `move, ${turn.at}`;
    const fault = await faults.addRule(server, turn.rule, { name, steps: turn.steps });
    await (turn.by === "job" ? startJob(server) : this.#runUpkeep(turn.server, 0));
    const struck = await fault.strikesBefore(sleep(10 * STEP_MS));

    const target = this.#messages.at(-1 - turn.age) ?? this.#messages[0];
    if (turn.meanwhile && target) await this.#briefly(this.#change(target, turn.meanwhile));
    if (turn.followedBy === "a crash") await server.object("JobObject", JOB_NAME).abort();
    if (turn.followedBy === "a kill") await faults.inject({ fault: "kill", server: turn.server });
    if (turn.followedBy === "a second mover") await this.#runUpkeep(turn.server, 5 * STEP_MS);
    if (struck && turn.followedBy) count(`fault: ${turn.followedBy} during a move, ${turn.at}`);
    if (turn.readFault)
      await faults.addRule(server, turn.readFault, { name: "reading a segment", steps: 4 });
  }

  /** Each event that D1 was ever given must still be there or in a segment, as it was last written. */
  async check(roomIds: readonly string[]): Promise<string[]> {
    const found: string[] = [];
    for (const server of this.#host.network.servers) {
      const stored = await readStoredEvents(server, roomIds);
      const history = await History.read(server, []);
      for (const { event_key, json } of history.rowsAt(Infinity, "event_json", {})) {
        if (!roomIds.includes(JSON.parse(json).room_id)) continue;
        const held = stored.find((event) => event.event_key === event_key)?.json;
        if (held !== json) found.push(`Moved: ${server.name} has ${held} in place of ${json}`);
      }
      this.#host.count("events moved to segments", stored.filter((each) => each.hasMoved).length);
    }
    return [...found, ...(await this.#checkMessages())];
  }

  async #checkMessages(): Promise<string[]> {
    const { owner, chatRoomId, count } = this.#host;
    const events: Json[] = [];
    let from: string | undefined;
    do {
      const page = await owner.messages(chatRoomId(), { from, limit: 100 });
      events.push(...page.chunk);
      from = page.end;
    } while (from);
    count("old messages redacted among moves", this.#messages.filter(({ body }) => !body).length);
    return this.#messages.flatMap(({ id, body }) => {
      const shown = events
        .filter(({ event_id }) => event_id === id)
        .map((each) => each.content.body);
      if (shown.length === 1 && shown[0] === body) return [];
      return `Moved: ${short(id)} is shown as ${JSON.stringify(shown)}, not as ${body ?? "redacted"}`;
    });
  }

  /** A fault may be holding the work up, so the seed goes on without it. */
  async #briefly(work: Promise<unknown>, ms = 3 * STEP_MS): Promise<void> {
    await Promise.race([this.#host.track(work), sleep(ms)]);
  }

  #runUpkeep(server: number, waitMs: number): Promise<void> {
    const admin = this.#host.network.admins[server];
    return this.#briefly(ok(persist(() => admin.post("/_myelin/admin/v1/upkeep", {}))), waitMs);
  }

  #put(action: string, body: object): Promise<Json> {
    const { owner, chatRoomId } = this.#host;
    const target = `${path`/rooms/${chatRoomId()}`}/${action}/${randomUUID()}`;
    return ok(persist(() => owner.put(target, body)));
  }

  /** A notice notifies nobody, so it leaves no stub when it moves. */
  async #say(): Promise<void> {
    const body = randomUUID().slice(0, 8);
    const msgtype = this.#messages.length % 3 === 0 ? "m.text" : "m.notice";
    const { event_id: id } = await this.#put("send/m.room.message", { msgtype, body });
    this.#messages.push({ id, body });
  }

  async #change(message: { id: string; body: unknown }, how: "redact" | "react"): Promise<void> {
    if (how === "redact") {
      await this.#put(path`redact/${message.id}`, {});
      message.body = undefined;
    } else {
      const relation = { rel_type: "m.annotation", event_id: message.id, key: randomUUID() };
      await this.#put("send/m.reaction", { "m.relates_to": relation });
    }
  }
}
