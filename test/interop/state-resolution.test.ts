import { execFile } from "node:child_process";
import { isDeepStrictEqual, promisify } from "node:util";
import { describe, expect, test } from "vitest";
import { requirePython } from "../peers/synapse.ts";
import { randomMerges } from "../protocol/state-resolution/random-room.ts";
import { idsOf, resolveWholeStates } from "../protocol/state-resolution/whole-states.ts";

const describeRoom = (merges) => {
  const { rules, events } = merges.at(-1).input;
  return JSON.stringify({
    version: rules.version,
    pdus: Object.fromEntries(events.map(({ id, pdu }) => [id, pdu])),
    merges: merges.map(({ input }) => ({
      eventCount: input.events.length,
      states: input.states.map(idsOf),
      rejected: input.rejected,
    })),
  });
};

/** Every merge of `count` random rooms, with our result and Synapse's. */
async function resolveOnBoth(version, count) {
  const rooms = [];
  for (let seed = 0; seed < count; seed++) rooms.push(await randomMerges(version, seed));
  const driver = `${import.meta.dirname}/state-resolution.py`;
  const running = promisify(execFile)(await requirePython(), [driver], { maxBuffer: 2 ** 28 });
  // If the driver stops early, its own error says more than the broken pipe does.
  running.child.stdin.on("error", () => {}).end(rooms.map(describeRoom).join("\n"));
  const answers = (await running).stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  return rooms.flatMap((merges, seed) =>
    merges.map(({ input, resolved }, index) => ({
      seed,
      input,
      ours: idsOf(resolved),
      theirs: answers[seed][index],
    })),
  );
}

describe("state resolution against Synapse's", { timeout: 300_000 }, () => {
  test.each([
    { version: "1", count: 300 },
    { version: "2", count: 200 },
    { version: "10", count: 400 },
    { version: "11", count: 400 },
    { version: "12", count: 1000 },
  ])("$count random rooms of version $version resolve alike", async ({ version, count }) => {
    const merges = await resolveOnBoth(version, count);
    for (const { seed, ours, theirs } of merges) expect(ours, `seed ${seed}`).toEqual(theirs);

    // Agreement would say little if the rooms merged only once, or if one side always won.
    const mixed = merges.filter(({ input, ours }) =>
      input.states.every((state) => !isDeepStrictEqual(idsOf(state), ours)),
    );
    expect(merges.length).toBeGreaterThan(2 * count);
    expect(mixed.length).toBeGreaterThan(count);
  });

  test.each([
    { version: "2", mistake: "v1" },
    { version: "11", mistake: "v2.1" },
    { version: "12", mistake: "v2" },
  ])("using $mistake in version $version would be noticed", async ({ version, mistake }) => {
    let differences = 0;
    for (const { input, theirs } of await resolveOnBoth(version, 60)) {
      const wrong = await resolveWholeStates({
        ...input,
        rules: { ...input.rules, stateResolution: mistake },
      });
      if (!isDeepStrictEqual(idsOf(wrong), theirs)) differences++;
    }
    expect(differences).toBeGreaterThan(0);
  });
});
