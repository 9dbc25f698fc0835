import { describe, expect, test } from "vitest";
import { Account, bodiesOf } from "../peers/account.ts";
import { DIRECTIONS, usePair } from "../peers/pair.ts";
import type { Json } from "../support/client.ts";

/** More than either server asks for when it fills a gap. */
const MISSED_MESSAGES = 70;

// State that was changed behind a partition, by users who had lost the right, must soft-fail.
const pair = usePair({ expected: /^Soft-failing <Event .*state_key=/ });

/** A room with a user on each side, both of whom have heard from the other. */
async function share(host: "myelin" | "synapse", guest: "myelin" | "synapse", version = "12") {
  const [alice, bob] = await Promise.all([
    Account.register(pair[host]),
    Account.register(pair[guest]),
  ]);
  const roomId = await alice.createRoom({ room_version: version, preset: "public_chat" });
  await bob.enter("join", roomId, alice.home);
  await alice.untilEvent(roomId, await bob.say(roomId, "Hello"));
  const last = await alice.say(roomId, "Welcome");
  await bob.untilEvent(roomId, last);
  return { alice, bob, roomId, last };
}

describe.for(DIRECTIONS)("a partition in a room made on $host", ({ host, guest }) => {
  test.for(["1", "10", "12"])("version %s: both end with the same state", async (version) => {
    const { alice, bob, roomId } = await share(host, guest, version);
    const carol = await Account.register(pair[guest]);
    const levels = await alice.inRoom("GET", roomId, "/state/m.room.power_levels/");
    const withBobAt = (level: number) => ({
      ...levels,
      users: { ...levels.users, [bob.userId]: level },
    });
    await bob.untilEvent(
      roomId,
      (await alice.setState(roomId, "m.room.power_levels", withBobAt(50))).event_id,
    );

    for (const side of Object.values(pair)) side.link.cut();
    await bob.setState(roomId, "m.room.name", { name: "Bob's" });
    await alice.setState(roomId, "m.room.name", { name: "Alice's" });
    await alice.setState(roomId, "m.room.topic", { topic: "Alice's" });
    await bob.setState(roomId, "m.room.topic", { topic: "Bob's" });
    await alice.setState(roomId, "m.room.join_rules", { join_rule: "invite" });
    await carol.enter("join", roomId);
    await bob.setState(roomId, "org.example.note", { by: "Bob" });
    await alice.setState(roomId, "m.room.power_levels", withBobAt(10));
    expect(await bob.state(roomId)).not.toEqual(await alice.state(roomId));

    for (const side of Object.values(pair)) side.link.heal();
    // Each hears the other's branch, and then a message that follows both.
    for (const [sender, receiver] of [
      [alice, bob],
      [bob, alice],
      [alice, bob],
    ]) {
      await receiver.untilEvent(roomId, await sender.say(roomId, "Still there?"));
    }
    expect(await bob.state(roomId)).toEqual(await alice.state(roomId));
    expect(await bob.inRoom("GET", roomId, "/state/m.room.power_levels/")).toEqual(withBobAt(10));
  });
});

describe.for(DIRECTIONS)("$guest is killed", ({ host, guest }) => {
  test("it gets every message that it missed once, and in order", async () => {
    const { alice, bob, roomId, last } = await share(host, guest);
    const { next_batch: since } = await bob.sync();
    await pair[guest].kill();
    const sticky = await alice.stick(roomId);
    const missed = Array.from({ length: MISSED_MESSAGES }, (_, index) => `Missed ${index}`);
    for (const body of missed) await alice.say(roomId, body);
    // The sender crashes too. Synapse then sends only its latest event, which leaves a real gap.
    await pair[host].kill();
    await Promise.all([pair[guest].restart(), pair[host].restart()]);
    await alice.say(roomId, "Back");

    // As a client would: follow the sync, and scroll back wherever it says that it skipped some.
    const seen: Json[] = [];
    await bob.untilSync(async (sync) => {
      const { events = [], limited, prev_batch: from } = sync.rooms?.join?.[roomId]?.timeline ?? {};
      if (limited)
        seen.push(...(await bob.history(roomId, { from, after: seen.at(-1)?.event_id ?? last })));
      seen.push(...events);
      return bodiesOf(seen).includes("Back");
    }, since);
    expect(bodiesOf(seen)).toEqual([...missed, "Back"]);
    await expect.poll(() => bob.stickyIds(roomId)).toEqual([sticky]);

    await alice.untilEvent(roomId, await bob.say(roomId, "Caught up"));
    for (const reader of [alice, bob]) {
      expect(bodiesOf(await reader.history(roomId))).toEqual([
        "Hello",
        "Welcome",
        ...missed,
        "Back",
        "Caught up",
      ]);
    }
  });
});
