import { setTimeout as sleep } from "node:timers/promises";
import type { FaultRule } from "../meter/records.ts";
import type { Server } from "../support/index.ts";
import type { Network } from "./network.ts";
import type { Action, Fault, ObjectRef } from "./plan.ts";

/** How long a step waits for something that a fault may be holding up. */
export const STEP_MS = 200;

interface Host {
  network: Network;
  /** The plan's rooms and users, and then the chat's. */
  roomIds: () => string[];
  userIds: () => string[];
  /** Starts an action. Resolves when it ends, and never rejects. */
  start: (action: Action) => Promise<unknown>;
  count: (what: string, times?: number) => void;
}

interface Lasting {
  /** The server whose meter holds it, and forgets it when killed. */
  heldBy?: Server;
  stepsLeft: number;
  end: () => Promise<void>;
}

/** Injects a plan's faults, and counts those that strike. */
export class Faults {
  readonly #host: Host;
  readonly #lasting = new Set<Lasting>();
  readonly #evictions: Promise<unknown>[] = [];
  /** The servers to which a wake was never delivered, so that a sync may have waited in vain. */
  readonly lostWakes = new Set<Server>();

  constructor(host: Host) {
    this.#host = host;
  }

  async inject(step: Fault): Promise<void> {
    const { network, count } = this.#host;
    const server = network.servers[step.server];
    switch (step.fault) {
      case "cut":
        for (const other of step.from.map((index) => network.servers[index])) {
          await this.#cut(server, other, step.steps);
          if (step.bothWays) await this.#cut(other, server, step.steps);
        }
        return count("fault: links cut");
      case "evict": {
        // The runtime evicts only an object that is running, and waits until it is idle.
        const evicting = this.#object(server, step.object).evict();
        const counted = evicting.then(() => count("fault: objects evicted")).catch(() => {});
        this.#evictions.push(counted);
        return Promise.race([counted, sleep(STEP_MS)]);
      }
      case "crash":
        await this.#object(server, step.object).abort();
        return count("fault: objects crashed");
      case "kill":
        return this.#kill(server);
      case "interrupt":
        return this.#interrupt(server, step);
      default:
        await this.addRule(server, step.rule, { name: step.fault, steps: step.steps });
    }
  }

  /** Ends the faults whose time is up. */
  async tick(): Promise<void> {
    await this.#end((each) => each.stepsLeft-- <= 0);
  }

  async endAll(): Promise<void> {
    await this.#end(() => true);
  }

  async untilEvicted(): Promise<void> {
    await Promise.all(this.#evictions);
  }

  /** They end together, because a late call may have to pass through another of them. */
  async #end(isOver: (lasting: Lasting) => boolean): Promise<void> {
    const over = [...this.#lasting].filter(isOver);
    for (const each of over) this.#lasting.delete(each);
    await Promise.all(over.map(({ end }) => end()));
  }

  async addRule(server: Server, rule: FaultRule, { name, steps }: { name: string; steps: number }) {
    const { meter } = server;
    const id = await meter.command("addFault", rule);
    const end = async () => {
      // A late call may be held by a fault that ends later.
      const released = meter.command("releaseFault", id).catch(() => {});
      await Promise.race([released, sleep(STEP_MS)]);
      const hits = await meter.command("faultHits", id);
      this.#host.count(`fault: ${name}, ${rule.effect}`, hits);
      if (rule.effect === "lose" && hits > 0) this.lostWakes.add(server);
    };
    const lasting = { heldBy: server, stepsLeft: steps, end };
    this.#lasting.add(lasting);
    const strikesBefore = async (moment: Promise<unknown>): Promise<boolean> => {
      let isOver = false;
      void moment.then(() => (isOver = true));
      for (let pause = 10; ; pause = Math.min(pause * 2, 40)) {
        const hasStruck = (await meter.command("faultHits", id)) > 0;
        if (hasStruck || isOver) return hasStruck;
        await sleep(pause);
      }
    };
    return { lasting, strikesBefore };
  }

  async #cut(from: Server, to: Server, steps: number): Promise<void> {
    const heal = await from.cutOff(to.name);
    const end = async () => {
      await heal();
      await from.meter.command("hurry", [["OutboxObject", to.name]]);
    };
    this.#lasting.add({ stepsLeft: steps, end });
  }

  async #kill(server: Server): Promise<void> {
    for (const each of this.#lasting) if (each.heldBy === server) this.#lasting.delete(each);
    await server.restart();
    this.#host.count("fault: processes killed");
  }

  async #interrupt(server: Server, step: Extract<Fault, { fault: "interrupt" }>): Promise<void> {
    const { start, count } = this.#host;
    const room = this.#object(server, { className: "RoomObject", of: step.during.room });
    const { lasting, strikesBefore } = await this.addRule(server, step.rule, {
      name: "d1",
      steps: 0,
    });
    const struck = await strikesBefore(Promise.race([start(step.during), sleep(5 * STEP_MS)]));

    if (step.by === "kill") await this.#kill(server);
    else await (step.by === "crash" ? room.abort() : room.replace());
    if (struck) count(`fault: ${step.by} during a commit`);
    if (step.meanwhile) await Promise.race([start(step.meanwhile), sleep(2 * STEP_MS)]);
    await this.#end((each) => each === lasting);
  }

  #object(server: Server, { className, of }: ObjectRef) {
    const { network, roomIds, userIds } = this.#host;
    if (className === "NotifierObject") return server.notifier;
    if (className === "OutboxObject") return server.object(className, network.servers[of].name);
    return server.object(className, (className.startsWith("User") ? userIds() : roomIds())[of]);
  }
}
