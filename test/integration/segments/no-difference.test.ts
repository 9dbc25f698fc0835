import { expect, test } from "vitest";
import { movedAmong, TINY_TARGET } from "../../support/history.ts";
import { slow, startServer } from "../../support/index.ts";
import { History } from "./random-history.ts";
import { readAsAdmin, readAsUsers } from "./random-reads.ts";

const [first, last = first] = (process.env.MYELIN_TEST_SEEDS ?? "1").split("-").map(Number);
const SEEDS = Array.from({ length: last - first + 1 }, (_, index) => first + index);

test.for(SEEDS)(
  "a server that moves everything it can answers as one that moves nothing, with seed %i",
  { ...slow, timeout: 240_000 },
  async (seed) => {
    const [moving, still] = [
      new History(await startServer({ vars: TINY_TARGET }), seed, { moves: true }),
      new History(await startServer(), seed, { moves: false }),
    ];
    const onBoth = <Result>(step: (history: History) => Promise<Result>) =>
      Promise.all([step(moving), step(still)]);

    /** For each route, whether any of its replies held a message. */
    const gaveEvents = new Map<string, boolean>();
    async function compare(stage: string): Promise<void> {
      const [ours, theirs] = await onBoth(async (history) => {
        await readAsUsers(history);
        await readAsAdmin(history);
        return history.takeTranscript();
      });
      for (const [index, entry] of theirs.entries())
        expect(ours[index], `${stage}: step ${index}, ${entry[0]}`).toEqual(entry);
      expect(ours).toHaveLength(theirs.length);
      for (const [name, outcome] of ours.filter(([name]) => name.includes(" for "))) {
        const [route] = name.split(" ");
        gaveEvents.set(route, gaveEvents.get(route) || /"sent \d+"/.test(JSON.stringify(outcome)));
      }
    }

    const early = await onBoth(async (history) => {
      await history.begin();
      await history.act(15);
      const position = await history.head();
      for (const steps of [70, 50]) {
        await history.act(steps);
        await history.move();
      }
      return position;
    });
    await compare("all has moved");

    // These redact, edit, answer and report moved events, and leave stale copies in their segments.
    await onBoth((history) => history.act(50));
    await compare("some has come back");

    await onBoth(async (history) => {
      await history.eraseUser();
      await history.move();
      await history.purge();
      await history.expire(early[history === moving ? 0 : 1]);
      await history.act(20);
      await history.move();
    });
    await compare("some has been erased");

    expect([...gaveEvents].filter(([, gave]) => !gave)).toEqual([]);
    const ids = moving.sent.map(({ id }) => id);
    expect((await movedAmong(moving.server, ids)).length).toBeGreaterThanOrEqual(
      ids.length - moving.rooms.length,
    );
    const [{ segments, stubs }] = await moving.server.query(
      `SELECT (SELECT count(*) FROM segments) AS segments, count(*) AS stubs FROM events
       WHERE event_key NOT IN (SELECT event_key FROM event_json)`,
    );
    expect(segments).toBeGreaterThan(moving.rooms.length);
    expect(stubs).toBeGreaterThan(ids.length / 5);
    expect(stubs).toBeLessThan(ids.length * 0.8);
    expect(await still.server.query("SELECT 1 FROM segments")).toEqual([]);
  },
);
