// A fourth server, with one powerless user in each room, that cheats and breaks down.
import { authEventIds } from "../../src/protocol/events.ts";
import { generateSeed, signingKeyFromSeed } from "../../src/protocol/signing.ts";
import {
  type Json,
  type Peer,
  type PeerEvent,
  type PeerRoom,
  refuse,
  type User,
} from "../support/index.ts";
import type { Draft } from "../support/peer/room.ts";
import type { Network } from "./network.ts";
import type { Answers, Lie, Misdeed, RoomPlan } from "./plan.ts";

/** What the oracle is told of the peer's doings, since no honest server knows them all. */
export interface Confession {
  /** Every event that the peer has made or been sent. */
  events: Map<string, PeerEvent>;
  /** Events that no server may accept. */
  invalid: Map<string, "forged" | "unauthorised">;
  /** Events that others follow, and that it never gives out. */
  withheld: Set<string>;
  /** For those and the events after them: the state before each, as the peer gives it. */
  claims: Map<string, PeerEvent[]>;
}

const NONSENSE: Json[] = [null, 7, "$", [], {}, { type: 7 }, { room_id: "!", prev_events: "all" }];

const GARBAGE: (() => Json)[] = [
  () => new Response("<html>Bad gateway", { headers: { "content-type": "application/json" } }),
  () => new Response('{"pdus":[{"type":', { headers: { "content-type": "application/json" } }),
  () => ({ pdus: NONSENSE, events: NONSENSE, auth_chain: NONSENSE, pdu_ids: NONSENSE }),
  () => ({ pdus: 7, events: null }),
];

const idsOf = (events: PeerEvent[]) => events.map(({ id }) => id);
const pdusOf = (events: PeerEvent[]) => events.map(({ pdu }) => pdu);

/** The peer during one seed. */
export class DishonestPeer {
  readonly #network: Network;
  readonly #peer: Peer;
  readonly #rooms: { room: PeerRoom; creator: User; firstState: PeerEvent[] }[] = [];
  readonly #invalid: Confession["invalid"] = new Map();
  readonly #claims: Confession["claims"] = new Map();
  readonly #withheld = new Set<string>();
  readonly #undoings: (() => void)[] = [];
  #answers: Answers = "properly";
  #badAnswers = 0;

  constructor(network: Network) {
    this.#network = network;
    this.#peer = network.peer;
  }

  get confession(): Confession {
    const events = new Map(this.#rooms.flatMap(({ room }) => [...room.events]));
    return { events, invalid: this.#invalid, withheld: this.#withheld, claims: this.#claims };
  }

  get badAnswers(): number {
    return this.#badAnswers;
  }

  async join(roomIds: readonly string[], plans: RoomPlan[]): Promise<void> {
    this.#listen();
    for (const [index, roomId] of roomIds.entries()) {
      const creator = this.#network.users[plans[index].creator];
      const room = await this.#peer.join(creator.server, roomId);
      this.#rooms.push({ room, creator, firstState: room.currentState() });
    }
  }

  end(): void {
    for (const undo of this.#undoings) undo();
  }

  /** Whatever a server answers, or if it is down, the peer does not try again. */
  async commit(step: Misdeed): Promise<void> {
    const pdus = this.#make(step);
    this.#answers = step.answers;
    const sending = step.to.map((server) => this.#peer.send(this.#network.servers[server], pdus));
    await Promise.allSettled(sending);
  }

  #make({ misdeed, room: index, lie }: Misdeed): Json[] {
    const { room, creator } = this.#rooms[index];
    switch (misdeed) {
      case "tells only some":
        return [room.say("For some ears")];
      case "forges":
        return [
          this.#forge(room, creator, {}),
          this.#forge(room, creator, this.#takeOver(room)),
          this.#note("forged", room.build({ key: this.#peer.makeKey(this.#peer.key.keyId) })),
        ];
      case "exceeds its power":
        return this.#exceedPower(room, creator);
      case "withholds a parent":
        return [this.#afterWithheld(room, undefined)];
      case "claims a false state":
        return [this.#afterWithheld(room, this.#falseState(index, lie))];
      case "sends garbage":
        return [...NONSENSE, { ...room.template({}), hashes: 7, signatures: [] }];
    }
  }

  #note(why: "forged" | "unauthorised", event: PeerEvent): PeerEvent {
    this.#invalid.set(event.id, why);
    return event;
  }

  /** An event in a user's name, signed under the ID of their server's real key. */
  #forge(room: PeerRoom, { userId, server }: User, draft: Draft): PeerEvent {
    const [keyId] = Object.keys(server.publicKeys);
    const key = signingKeyFromSeed(server.name, keyId, generateSeed());
    return this.#note("forged", room.build({ ...draft, sender: userId, key }));
  }

  #takeOver(room: PeerRoom): Draft {
    const { content } = room.state("m.room.power_levels").pdu;
    const users = { ...content.users, [room.user]: 100 };
    return { type: "m.room.power_levels", stateKey: "", content: { ...content, users } };
  }

  /** It ends with a message that is allowed, so that honest events come to follow rejected ones. */
  #exceedPower(room: PeerRoom, { userId }: User): PeerEvent[] {
    const trueState = room.currentState();
    const power = room.build(this.#takeOver(room));
    const content = { membership: "ban" };
    const ban = room.build({ type: "m.room.member", stateKey: userId, content, prev: [power] });
    const stranger = room.build({ sender: this.#peer.userId("stranger"), prev: [ban] });
    const auth = room.template({}).auth_events;
    const allowed = room.learn(room.build({ prev: [stranger], auth }), trueState);
    return [...[power, ban, stranger].map((each) => this.#note("unauthorised", each)), allowed];
  }

  /** Returns the last of three messages. The peer gives the second if asked, and never the first. */
  #afterWithheld(room: PeerRoom, claim: PeerEvent[] | undefined): PeerEvent {
    const withheld = room.build();
    const second = room.build({ prev: [withheld] });
    const last = room.build({ prev: [second] });
    room.events.delete(withheld.id);
    this.#withheld.add(withheld.id);
    for (const { id } of [withheld, second, last]) this.#claims.set(id, claim ?? []);
    return last;
  }

  #falseState(index: number, lie: Lie): PeerEvent[] {
    const { room, creator, firstState } = this.#rooms[index];
    if (lie === "old state") return firstState;
    const power =
      lie === "forged power"
        ? this.#forge(room, creator, this.#takeOver(room))
        : this.#note("unauthorised", room.build(this.#takeOver(room)));
    // A server that lacked an event's auth chain would leave the event out, and so get another state.
    const canProve = (event: PeerEvent) =>
      [event, ...room.authChain([event])].every(({ pdu }) =>
        authEventIds(pdu).every((id) => room.events.has(id)),
      );
    const others = room.currentState().filter(({ pdu }) => pdu.type !== power.pdu.type);
    return [...others.filter(canProve), power];
  }

  #listen(): void {
    const on = (...args: Parameters<Peer["on"]>) => this.#undoings.push(this.#peer.on(...args));
    const claiming = (path: string, reply: (state: PeerEvent[], chain: PeerEvent[]) => Json) =>
      on("GET", path, ({ params, query }) => {
        const claim = this.#claims.get(query.get("event_id")!);
        if (!claim?.length) return refuse(404, "M_NOT_FOUND");
        return reply(claim, this.#peer.rooms.get(params.roomId)!.authChain(claim));
      });
    claiming("/v1/state_ids/:roomId", (state, chain) => ({
      pdu_ids: idsOf(state),
      auth_chain_ids: idsOf(chain),
    }));
    claiming("/v1/state/:roomId", (state, chain) => ({
      pdus: pdusOf(state),
      auth_chain: pdusOf(chain),
    }));
    // Matrix gives a server outside the room no way to check the state that it is told.
    for (const handshake of ["make_join", "make_leave"])
      on("GET", `/v1/${handshake}/*`, () => refuse(500, "M_UNKNOWN"));
    for (const method of ["GET", "POST", "PUT"])
      on(method, "/_matrix/federation/*", () => this.#answerBadly());
  }

  #answerBadly(): Json {
    if (this.#answers === "properly") return undefined;
    const count = this.#badAnswers++;
    if (this.#answers === "with 500s") return refuse(500, "M_UNKNOWN");
    if (this.#answers === "with garbage") return GARBAGE[count % GARBAGE.length]();
    const { events } = this.confession;
    const invalid = pdusOf([...this.#invalid.keys()].map((id) => events.get(id)!));
    return { pdus: invalid, events: invalid, auth_chain: invalid };
  }
}
