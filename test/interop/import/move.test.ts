// A Synapse that federates with another is filled, stopped, imported, and replaced by Myelin.
import { expect, onTestFinished, test } from "vitest";
import { Account, bodiesOf, escape } from "../../peers/account.ts";
import { SYNAPSE_COMPLAINT } from "../../peers/pair.ts";
import { startPostgres } from "../../peers/postgres.ts";
import { pythonWith } from "../../peers/python.ts";
import { requirePython, type SynapseOptions } from "../../peers/synapse.ts";
import type { Json } from "../../support/client.ts";
import { readEverything } from "./reading.ts";
import { newAuthority, type Site, startSite } from "./site.ts";

const FILE = "What was uploaded to Synapse";

/** The release of December 2024, with packages of its time where later ones do not suit it. */
const oldPython = () =>
  pythonWith("matrix-synapse", "1.121.1", [
    "prometheus-client==0.21.1",
    "pyopenssl==24.3.0",
    "service-identity==24.2.0",
    "twisted==24.11.0",
    "setuptools<80",
  ]);

const SOURCES: Record<string, () => Promise<SynapseOptions>> = {
  "on SQLite": async () => ({}),
  async "on Postgres"() {
    const postgres = await startPostgres();
    onTestFinished(() => postgres.stop());
    return { postgres };
  },
  "that was upgraded after two years": async () => ({ python: await oldPython() }),
};

async function fillLocalRooms(alice: Account, bob: Account) {
  const visibility = {
    type: "m.room.history_visibility",
    content: { history_visibility: "joined" },
  };
  const roomId = await alice.createRoom({
    name: "Local",
    preset: "public_chat",
    visibility: "public",
    room_alias_name: "local",
    initial_state: [visibility],
  });
  await alice.say(roomId, "before Bob came");
  await bob.enter("join", roomId);
  const root = await alice.say(roomId, "a root");
  await bob.say(roomId, "in its thread", {
    "m.relates_to": { rel_type: "m.thread", event_id: root },
  });
  const typo = await alice.say(roomId, "a tpyo");
  await alice.say(roomId, "* a typo", {
    "m.new_content": { msgtype: "m.text", body: "a typo" },
    "m.relates_to": { rel_type: "m.replace", event_id: typo },
  });
  const regret = await bob.say(roomId, "a regret");
  await bob.inRoom("PUT", roomId, `/redact/${escape(regret)}/1`, { reason: "Oops" });
  const read = await alice.say(roomId, "read by Bob");
  await bob.inRoom("POST", roomId, "/read_markers", { "m.read": read, "m.fully_read": read });
  await alice.say(roomId, "unread");
  await alice.say(roomId, "a mention", { "m.mentions": { user_ids: [bob.userId] } });
  await bob.call("PUT", `/user/${escape(bob.userId)}/rooms/${escape(roomId)}/tags/m.favourite`, {
    order: 0.5,
  });

  const leftId = await alice.createRoom({ preset: "public_chat" });
  await bob.enter("join", leftId);
  await alice.say(leftId, "while Bob was in");
  await bob.inRoom("POST", leftId, "/leave", {});
  await alice.say(leftId, "after Bob left");
  return roomId;
}

async function fillSharedRooms(alice: Account, bob: Account, carol: Account) {
  const ours = await alice.createRoom({ preset: "public_chat", room_version: "1" });
  await carol.enter("join", ours, alice.home);
  await alice.untilEvent(ours, await carol.say(ours, "from the peer"));

  const theirs = await carol.createRoom({ preset: "public_chat", room_version: "11" });
  for (let n = 1; n <= 12; n++) await carol.say(theirs, `to be backfilled ${n}`);
  await alice.enter("join", theirs, carol.home);
  await carol.untilEvent(theirs, await alice.say(theirs, "from Synapse"));
  await expect.poll(async () => bodiesOf(await alice.history(theirs))).toHaveLength(13);

  const invitedTo = await carol.createRoom({
    name: "Invited",
    room_version: "10",
    invite: [bob.userId],
  });
  const knocking = { type: "m.room.join_rules", content: { join_rule: "knock" } };
  const closed = await carol.createRoom({
    name: "Knocked",
    room_version: "10",
    initial_state: [knocking],
  });
  await bob.enter("knock", closed, carol.home);
  return { ours, theirs, invitedTo };
}

async function fillAccount(user: Account) {
  const id = escape(user.userId);
  const upload = await user.call(
    "POST",
    "/_matrix/media/v3/upload",
    new Blob([FILE], { type: "text/plain" }),
  );
  await user.call("PUT", `/profile/${id}/displayname`, { displayname: "Ålice" });
  await user.call("PUT", `/user/${id}/account_data/org.example.note`, { text: "kept 🌱" });
  await user.call("PUT", "/pushrules/global/content/cake", {
    pattern: "cake",
    actions: ["notify"],
  });
  const { filter_id } = await user.call("POST", `/user/${id}/filter`, {
    room: { timeline: { limit: 2 } },
  });
  return {
    media: upload.content_uri.slice("mxc://".length) as string,
    filter: filter_id as string,
  };
}

/** Every token that paging back through a room gives, each with the events before those that came with it. */
async function collectTokens(user: Account, roomId: string): Promise<Record<string, string[]>> {
  const ids = await idsBefore(user, roomId);
  const before = (event: Json) => ids.slice(0, ids.indexOf(event.event_id));
  const { events, prev_batch } = (await user.sync()).rooms.join[roomId].timeline;
  const found = { [prev_batch]: before(events[0]) };
  for (let from = ""; ;) {
    const { chunk, end } = await user.inRoom("GET", roomId, `/messages?dir=b&limit=3${from}`);
    if (!end) return found;
    found[end] = before(chunk.at(-1));
    from = `&from=${escape(end)}`;
  }
}

const idsBefore = async (user: Account, roomId: string, from?: string) =>
  (await user.history(roomId, { from })).map(({ event_id }) => event_id as string);

async function upgrade({ synapse }: Site): Promise<void> {
  await synapse.shutDown();
  await synapse.restart(await requirePython());
}

test.for(Object.keys(SOURCES))("nobody notices the move of a Synapse %s", async (source) => {
  const [authority, options] = [await newAuthority(), await SOURCES[source]()];
  const config = { room_list_publication_rules: [{ action: "allow" }] };
  const [site, peer] = await Promise.all([
    startSite(authority, { ...options, config }),
    startSite(authority),
  ]);
  const [alice, bob, carol] = await Promise.all(
    [site, site, peer].map((home) => Account.register(home)),
  );
  const { media, filter } = await fillAccount(alice);
  const local = await fillLocalRooms(alice, bob);
  const { ours, theirs, invitedTo } = await fillSharedRooms(alice, bob, carol);
  if (options.python) await upgrade(site);

  const tokens = await collectTokens(alice, theirs);
  expect(Object.keys(tokens).join(" ")).toMatch(/\bt\d+--\d/);
  const since = (await alice.sync()).next_batch;
  await bob.call("PUT", "/sendToDevice/m.test/1", {
    messages: { [alice.userId]: { "*": { n: 1 } } },
  });
  peer.link.cut();
  const unsent = await alice.say(ours, "not yet sent");
  const before = [await readEverything(alice), await readEverything(bob)];
  expect(before[1].joined[local].unread).toEqual([2, 1]);
  expect(JSON.stringify(before[1])).not.toMatch(/before Bob came|after Bob left|a regret/);
  const { verify_keys } = await alice.call("GET", "/_matrix/key/v2/server");

  const { server } = await site.move();
  const peerLog = (await peer.synapse.log()).length;

  const resumed = await alice.call("GET", `/sync?since=${escape(since)}&filter=${filter}`);
  expect(resumed.to_device.events).toMatchObject([{ sender: bob.userId, content: { n: 1 } }]);
  expect(resumed.rooms.join[ours].timeline.events).toMatchObject([{}, { event_id: unsent }]);
  expect(resumed.device_lists.changed).toContain(carol.userId);
  expect([await readEverything(alice), await readEverything(bob)]).toEqual(before);
  for (const [from, ids] of Object.entries(tokens))
    expect(await idsBefore(alice, theirs, from), from).toEqual(ids);
  const download = await bob.fetch("GET", `/_matrix/client/v1/media/download/${media}`);
  expect(await download.text()).toBe(FILE);
  expect(await alice.call("GET", "/_matrix/key/v2/server")).toMatchObject({ verify_keys });

  peer.link.heal();
  await carol.untilEvent(ours, unsent);
  await bob.enter("join", invitedTo, peer);
  for (const [roomId, user] of [
    [ours, alice],
    [theirs, alice],
    [invitedTo, bob],
  ] as const) {
    await carol.untilEvent(roomId, await user.say(roomId, "from Myelin"));
    await user.untilEvent(roomId, await carol.say(roomId, "to Myelin"));
    expect(await user.state(roomId)).toEqual(await carol.state(roomId));
  }
  const found: Json = await alice.call("GET", `/directory/room/${escape(`#local:${site.name}`)}`);
  expect(found.room_id).toBe(local);
  expect((await peer.synapse.log()).slice(peerLog)).not.toMatch(SYNAPSE_COMPLAINT);
  expect(server.output.stdout + server.output.stderr).not.toContain('"level":"error"');
});
