// Keeps every sync that a seed's clients make, and has each checked against its server's history.
import type { Server } from "../support/index.ts";
import { type Exchange, parseToken, tokenIn, toldOf } from "./exchanges.ts";
import { History, type Viewer } from "./history.ts";
import { Promises, ReplyCheck } from "./replies.ts";

type Markers = Map<string, string | undefined>;

export class Audit {
  readonly exchanges: Exchange[] = [];
  readonly promises = new Promises();
  readonly #count: (what: string) => void;
  /** Epochs that ended in a rollback, which took their history with it. */
  readonly #lostEpochs = new Set<string>();
  readonly #checked = new Set<Exchange>();
  /** The fully read markers that the holder of each sync token has been given. */
  readonly #markers = new Map<string | undefined, Markers>();

  constructor(count: (what: string) => void) {
    this.#count = count;
  }

  loseEpoch(epoch: string): void {
    this.#lostEpochs.add(epoch);
  }

  /** Only a rollback lets a server forget a connection. It may do so before it has noticed. */
  mayForget(token: string | undefined): boolean {
    return token !== undefined && this.#lostEpochs.has(parseToken(token).epoch);
  }

  /** Checks the replies that a server has given since the last check, and returns the violations. */
  async check(server: Server): Promise<string[]> {
    const due = this.exchanges.filter(
      (exchange) => exchange.user.server === server && !this.#checked.has(exchange),
    );
    const history = await History.read(server, [...new Set(due.flatMap(({ roomIds }) => roomIds))]);
    const viewers = new Map<string, Viewer>();
    const violations: string[] = [];
    for (const exchange of due) {
      this.#checked.add(exchange);
      const { user, roomIds, asked, since, body, d1Calls } = exchange;
      const { epoch } = parseToken(tokenIn(body));
      const heldMarkers = this.#noteMarkers(exchange);
      if (since === undefined || parseToken(since).epoch !== epoch) continue;
      if (this.#lostEpochs.has(epoch)) {
        this.#count("replies not checked, between a rollback and its recovery");
        continue;
      }
      if (!viewers.has(user.userId))
        viewers.set(user.userId, await history.viewer(user.userId, roomIds));
      const viewer = viewers.get(user.userId)!;
      const check = new ReplyCheck(exchange, {
        history,
        viewer,
        promises: this.promises,
        heldMarkers,
      });
      const label = `Reply: ${user.userId} (${asked.dialect}, ${d1Calls} calls to D1, ${since} to ${tokenIn(body)})`;
      violations.push(...check.violations().map((violation) => `${label} ${violation}`));

      const kind = asked.dialect === "sliding" ? "sliding sync" : "/sync";
      this.#count(`replies checked: ${kind}, ${d1Calls === 0 ? "without" : "with"} D1`);
      for (const what of check.takenFromNews) this.#count(`taken from news and checked: ${what}`);
    }
    return violations;
  }

  /** Notes the markers that a client has after a reply, and returns those that it had before. */
  #noteMarkers(exchange: Exchange): Markers {
    const held = this.#markers.get(exchange.since) ?? new Map();
    const after = exchange.roomIds.map(
      (id) => [id, toldOf(exchange, id).fullyRead ?? held.get(id)] as const,
    );
    this.#markers.set(tokenIn(exchange.body), new Map(after));
    return held;
  }
}
