// The notifier's side of continuity. When a sync replies, it hands the notifier what it knew. The
// notifier keeps that, with every wake that the sync has not acted on, for the device's next sync.
// All of this is in memory only: whatever is lost costs one read.
import { BoundedMap } from "../../platform/bounded-map.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { type Handoff, type Resumed, type Subscription, WAKE } from "./messages.ts";

/** A device has one handoff for /sync, and one for each sliding sync connection. */
const HANDOFFS_PER_USER = 16;
/** A backlog that would pass either limit is replaced by a plain wake. */
const BACKLOG = { wakes: 32, characters: 128_000 };
/** Beyond this, a notifier forgets the user for whom it keeps most, so nobody can crowd others out. */
const CHARACTERS_IN_ALL = 8_000_000;

/** A wake of any kind, as it is sent on a socket. */
type Wake = string;

/** What is kept for one user. */
interface Own {
  held: BoundedMap<string, Resumed & { key: string }>;
  /** The latest wakes sent on each socket, since a handoff may cross them on its way here. */
  sent: Map<WebSocket, Wake[]>;
  characters: number;
}

const lengthOf = (texts: readonly string[]): number =>
  texts.reduce((sum, { length }) => sum + length, 0);

function withWake(wakes: readonly Wake[], wake: Wake): Wake[] {
  const fits = wakes.length < BACKLOG.wakes && lengthOf(wakes) + wake.length <= BACKLOG.characters;
  return fits && wake !== WAKE ? [...wakes, wake] : [WAKE];
}

export class Handoffs {
  readonly #users = new Map<UserId, Own>();
  #characters = 0;

  get userIds(): UserId[] {
    return [...this.#users.keys()];
  }

  /** Whether the user has a handoff whose next sync could still do without D1. */
  takesWakes(userId: UserId): boolean {
    const held = [...(this.#users.get(userId)?.held.values() ?? [])];
    return held.some(({ backlog }) => !backlog.includes(WAKE));
  }

  /** Gives a handoff, once, to the sync that has its key. Its backlog counts as sent on the socket. */
  take(socket: WebSocket, { userId, handoff }: Subscription): Resumed | undefined {
    const held = handoff && this.#users.get(userId)?.held.get(handoff.slot);
    if (!held || held.key !== handoff.key) return undefined;
    this.#users.get(userId)?.held.delete(handoff.slot);
    this.#change(userId, ({ sent }) => sent.set(socket, held.backlog));
    return { state: held.state, backlog: held.backlog };
  }

  /** Notes a wake that is sent on these sockets, and adds it to each backlog that is still of use. */
  add(userId: UserId, sockets: readonly WebSocket[], wake: Wake): void {
    this.#change(userId, ({ held, sent }) => {
      for (const socket of sockets) sent.set(socket, withWake(sent.get(socket) ?? [], wake));
      for (const one of held.values())
        if (!one.backlog.includes(WAKE)) one.backlog = withWake(one.backlog, wake);
    });
  }

  /** Keeps a handoff. `count` is how many wakes its socket has been sent, hibernations included. */
  keep(
    socket: WebSocket,
    { userId, count }: { userId: UserId; count: number },
    { slot, key, consumed, state }: Handoff,
  ): void {
    const remembered = this.#users.get(userId)?.sent.get(socket) ?? [];
    const start = remembered.length - (count - consumed);
    const backlog = start >= 0 && consumed <= count ? remembered.slice(start) : [WAKE];
    this.#change(userId, ({ held }) => held.set(slot, { key, state, backlog }));
  }

  forgetSocket(userId: UserId, socket: WebSocket): void {
    this.#change(userId, ({ sent }) => sent.delete(socket));
  }

  /** Changes what is kept for a user, and then keeps the total within its bound. */
  #change(userId: UserId, change: (own: Own) => void): void {
    const own: Own = this.#users.get(userId) ?? {
      held: new BoundedMap(HANDOFFS_PER_USER),
      sent: new Map(),
      characters: 0,
    };
    change(own);
    const held = [...own.held.values()].flatMap(({ state, backlog }) => [state, ...backlog]);
    const characters = lengthOf([...held, ...[...own.sent.values()].flat()]);
    this.#characters += characters - own.characters;
    own.characters = characters;
    if (characters > 0) this.#users.set(userId, own);
    else this.#users.delete(userId);
    while (this.#characters > CHARACTERS_IN_ALL) this.#forgetLargest();
  }

  #forgetLargest(): void {
    const [userId, { characters }] = [...this.#users].reduce((largest, next) =>
      next[1].characters > largest[1].characters ? next : largest,
    );
    this.#characters -= characters;
    this.#users.delete(userId);
  }
}
