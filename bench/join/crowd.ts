// The other side of a large join: many servers on loopback, and one room that they share.
import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { createServer, type Server } from "node:https";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { ROOM_FEDERATION_LIMITS } from "../../src/platform/limits/federation.ts";
import { type SignedEvent, signEvent } from "../../src/protocol/event-signing.ts";
import type { UnsignedPdu } from "../../src/protocol/events.ts";
import type { JsonObject } from "../../src/protocol/json.ts";
import { findRoomRules, type RoomRules } from "../../src/protocol/room-versions.ts";
import { buildKeyDocument } from "../../src/protocol/server-keys.ts";
import { generateSeed, type SigningKey, signingKeyFromSeed } from "../../src/protocol/signing.ts";
import type { Tls } from "../../test/support/authority.ts";

const DAY_MS = 86_400_000;
const MESSAGES = 150;

export const RULES = findRoomRules("12") as RoomRules;

export interface Host {
  name: string;
  key: SigningKey;
  listener: Server;
}

export type Answer = (url: URL, body: string) => string | undefined;

/** A server that publishes its keys, and leaves other requests to `answer`. */
export async function startHost({ cert, key }: Tls, answer: Answer): Promise<Host> {
  const listener = createServer({ cert, key });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  const name = `localhost:${(listener.address() as AddressInfo).port}`;
  const signingKey = signingKeyFromSeed(name, "ed25519:bench", generateSeed());
  async function replyTo(request: IncomingMessage): Promise<string | undefined> {
    const url = new URL(request.url ?? "", `https://${name}`);
    const body = await text(request);
    if (url.pathname.includes("/v1/send/")) return '{"pdus":{}}';
    if (url.pathname !== "/_matrix/key/v2/server") return answer(url, body);
    return JSON.stringify(buildKeyDocument(signingKey, [], Date.now() + DAY_MS));
  }
  listener.on("request", (request, response) => {
    void replyTo(request).then((reply) =>
      response
        .writeHead(reply ? 200 : 404, { "Content-Type": "application/json" })
        .end(reply ?? "{}"),
    );
  });
  return { name, key: signingKey, listener };
}

export function stopHost({ listener }: Host): void {
  listener.close().closeAllConnections();
}

export const listOf = (events: SignedEvent[]): string =>
  `[${events.map(({ json }) => json).join(",")}]`;

/** A public room whose history is one line: its set-up, every join, and then some messages. */
export class CrowdedRoom {
  id = "";
  /** Whether its servers honour `omit_members`. */
  omitsMembers = false;
  protected readonly events: SignedEvent[] = [];
  /** The power levels and the join rules. */
  protected joinAuth: SignedEvent[] = [];
  #setUp: SignedEvent[] = [];
  #servers: string[] = [];
  readonly #prepared = new Map<string, string>();

  /** One member in ten has also changed their name, which leaves a join in the auth chain alone. */
  fill(hosts: Host[], members: number): void {
    const [{ name, key }] = hosts as [Host];
    const sender = `@founder:${name}`;
    const set = (type: string, content: JsonObject, auth: SignedEvent[]): SignedEvent =>
      this.#add({ type, sender, state_key: "", content }, auth, key);
    this.id = set("m.room.create", { room_version: RULES.version }, []).roomId;
    const founder = this.#add(joinOf(sender), [], key);
    const power = set("m.room.power_levels", {}, [founder]);
    this.joinAuth = [power, set("m.room.join_rules", { join_rule: "public" }, [founder, power])];
    this.#setUp = [...this.events];
    this.#servers = hosts.slice(0, members).map((host) => host.name);

    for (let index = 1; index < members; index++) {
      const host = hosts[index % hosts.length] as Host;
      const userId = `@member-${index}:${host.name}`;
      const first = this.#add(joinOf(userId), this.joinAuth, host.key);
      if (index % 10 === 0) this.#add(joinOf(userId), [...this.joinAuth, first], host.key);
    }
    for (let index = 0; index < MESSAGES; index++) {
      const content = { msgtype: "m.text", body: `Message ${index}` };
      this.#add({ type: "m.room.message", sender, content }, [founder, power], key);
    }
  }

  readonly answer: Answer = ({ pathname, searchParams }) => {
    const [, , , , endpoint, , subject = ""] = pathname.split("/").map(decodeURIComponent);
    const indexOf = (name: string): number =>
      this.events.findLastIndex(({ id }) => id === searchParams.get(name));
    switch (endpoint) {
      case "make_join": {
        const event = this.next(joinOf(subject), this.joinAuth);
        return JSON.stringify({ room_version: RULES.version, event });
      }
      case "send_join": {
        if (this.omitsMembers && searchParams.get("omit_members") === "true") {
          const state = listOf(this.#setUp.filter(({ pdu }) => pdu.type !== "m.room.member"));
          return `{"members_omitted":true,"servers_in_room":${JSON.stringify(this.#servers)},"state":${state},"auth_chain":${listOf(this.#setUp)}}`;
        }
        const { state, chain } = this.#before(this.events.length);
        return `{"state":${listOf(state)},"auth_chain":${listOf(chain)}}`;
      }
      case "backfill": {
        const page = this.events
          .slice(0, indexOf("v") + 1)
          .slice(-Number(searchParams.get("limit")));
        return `{"pdus":${listOf(page.toReversed())}}`;
      }
      case "state_ids":
      case "state":
        return this.#stateReply(endpoint, indexOf("event_id"));
      case "event": {
        const wanted = decodeURIComponent(pathname.slice(pathname.lastIndexOf("/") + 1));
        return `{"pdus":${listOf([this.events.findLast(({ id }) => id === wanted) ?? []].flat())}}`;
      }
      default:
        return undefined;
    }
  };

  /** Builds the replies that follow a join, so that building them is not timed with it. */
  prepare(): void {
    const last = this.events.length - 1;
    const beforeFirstPage = last - ROOM_FEDERATION_LIMITS.backfillEvents;
    this.#prepared.set(`state ${last}`, this.#stateReply("state", last));
    for (const index of [last, beforeFirstPage])
      this.#prepared.set(`state_ids ${index}`, this.#stateReply("state_ids", index));
  }

  /** An event that the room lacks is taken to be a join that follows all the others. */
  #stateReply(endpoint: string, index: number): string {
    const prepared = this.#prepared.get(`${endpoint} ${index}`);
    if (prepared) return prepared;
    const { state, chain } = this.#before(index < 0 ? this.events.length : index);
    if (endpoint === "state") return `{"pdus":${listOf(state)},"auth_chain":${listOf(chain)}}`;
    return JSON.stringify({
      pdu_ids: state.map(({ id }) => id),
      auth_chain_ids: chain.map(({ id }) => id),
    });
  }

  #before(end: number): { state: SignedEvent[]; chain: SignedEvent[] } {
    const earlier = this.events.slice(0, end).filter(({ pdu }) => pdu.state_key !== undefined);
    const state = new Map(
      earlier.map((event) => [`${event.pdu.type} ${event.pdu.state_key}`, event]),
    );
    const cited = new Set<unknown>(earlier.flatMap(({ pdu }): unknown[] => pdu.auth_events));
    return {
      state: [...state.values()],
      chain: earlier.filter(({ id }, index) => index === 0 || cited.has(id)),
    };
  }

  protected next(fields: JsonObject, auth: SignedEvent[]): JsonObject {
    return {
      ...fields,
      ...(this.id && { room_id: this.id }),
      origin_server_ts: Date.now(),
      depth: this.events.length + 1,
      prev_events: this.events.slice(-1).map(({ id }) => id),
      auth_events: auth.map(({ id }) => id),
    };
  }

  #add(fields: JsonObject, auth: SignedEvent[], key: SigningKey): SignedEvent {
    const event = signEvent(this.next(fields, auth) as UnsignedPdu, RULES, key);
    this.events.push(event);
    return event;
  }
}

export const joinOf = (userId: string): JsonObject => ({
  type: "m.room.member",
  sender: userId,
  state_key: userId,
  content: {
    membership: "join",
    displayname: `The member called ${userId}`,
    avatar_url: `mxc://example.org/${"a".repeat(24)}`,
  },
});
