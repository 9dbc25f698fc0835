import { SLIDING } from "../../peers/element-x.ts";
import { type Json, ok, type Reply, type User } from "../../support/index.ts";

export { encryption, notifications, roomList, SLIDING } from "../../peers/element-x.ts";

export const oneList = (list: object = {}) => ({
  lists: { all: { ranges: [[0, 99]], timeline_limit: 10, required_state: [], ...list } },
});

/** A client's end of one connection. It repeats its latest body unless given another. */
export class Connection {
  readonly user: User;
  body: object;
  pos: string | undefined;

  constructor(user: User, body: object) {
    this.user = user;
    this.body = body;
  }

  /** Leaves `pos` as it is, as if the reply were lost. */
  request(timeout = 0): Promise<Reply> {
    return this.user.post(SLIDING, this.body, { query: { pos: this.pos, timeout } });
  }

  async sync(body = this.body, timeout = 0): Promise<Json> {
    this.body = body;
    const reply = await ok(this.request(timeout));
    this.pos = reply.pos;
    return reply;
  }

  /** The first reply that satisfies `predicate`. None that only the timeout brought counts. */
  async until(predicate: (reply: Json) => unknown): Promise<Json> {
    const deadline = Date.now() + 10_000;
    for (;;) {
      const reply = await this.sync(this.body, Math.max(0, deadline - Date.now()));
      if (Date.now() >= deadline)
        throw new Error(`No reply came in time: ${JSON.stringify(reply)}`);
      if (predicate(reply)) return reply;
    }
  }
}

export const ACCEPTED = "/_matrix/client/v4/sync";

/** A connection in the accepted dialect, which has no query parameters. */
export class AcceptedConnection extends Connection {
  override request(timeout = 0): Promise<Reply> {
    return this.user.post(ACCEPTED, { ...this.body, pos: this.pos, timeout });
  }
}

export async function connect(user: User, body: object): Promise<Connection> {
  const connection = new Connection(user, body);
  await connection.sync();
  return connection;
}

export const firstSync = (user: User, body: object): Promise<Json> => ok(user.post(SLIDING, body));

export const idsOf = (events: Json[] = []): string[] => events.map((event) => event.event_id);

export const stateKeysOf = (room: Json): string[] =>
  (room?.required_state ?? [])
    .map((event: Json) => `${event.type} ${event.state_key}`.trim())
    .sort();
