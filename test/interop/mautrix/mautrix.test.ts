import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { ServerProcess, temporaryFolder } from "../../launcher/process.ts";
import { Account, escape } from "../../peers/account.ts";
import { freePort } from "../../peers/process.ts";
import { pythonWith } from "../../peers/python.ts";
import type { Json } from "../../support/client.ts";

/** What the framework needs to generate a registration. */
const EXTRAS = ["ruamel.yaml==0.19.1", "commonmark==0.9.2"];
const SCRIPT = join(import.meta.dirname, "relay.py");

/** Returns once the bridge has pinged itself through the server. The result ends it as a crash would. */
async function startBridge(python: string, args: string[]) {
  const child = spawn(python, [SCRIPT, "run", ...args], { stdio: ["ignore", "pipe", "inherit"] });
  const closed = once(child, "close");
  const crash = async () => {
    child.kill("SIGKILL");
    await closed;
  };
  onTestFinished(crash);
  const [first] = await Promise.race([once(child.stdout, "data"), closed]);
  expect(String(first)).toContain("ready");
  return crash;
}

test("a mautrix bridge relays both ways, and misses nothing while it or the server is down", async () => {
  const python = await pythonWith("mautrix", "0.21.1", EXTRAS);
  const folder = temporaryFolder();
  onTestFinished(() => rm(folder, { recursive: true }));
  const port = String(await freePort());
  await promisify(execFile)(python, [SCRIPT, "generate", folder, "", port]);
  await using server = await ServerProcess.start([
    "--appservice",
    join(folder, "registration.yaml"),
  ]);
  const start = () => startBridge(python, [folder, server.url, port]);

  const network = async (): Promise<Json[]> => {
    const lines = await readFile(join(folder, "network.jsonl"), "utf8").catch(() => "");
    return lines
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  };
  const relayed = async () => (await network()).flatMap(({ text }) => text ?? []);
  const fromNetwork = async (message: object) => {
    const body = JSON.stringify({ nick: "ada", at: 1_000_000, ...message });
    const reply = await fetch(`http://127.0.0.1:${port}/say`, { method: "POST", body });
    expect(reply.status).toBe(200);
  };

  // The bridge makes the room when somebody asks for its alias.
  const crash = await start();
  const alice = await Account.register({ name: "localhost", url: server.url });
  const { room_id: room } = await alice.enter("join", "#relay_lobby:localhost");
  await fromNetwork({ room, text: "Hello, Matrix" });
  const events = await alice.history(room);
  expect(events.at(-1)).toMatchObject({
    sender: "@relay_ada:localhost",
    origin_server_ts: 1_000_000,
    content: { body: "Hello, Matrix" },
  });
  expect(await alice.call("GET", "/profile/@relay_ada:localhost")).toEqual({ displayname: "Ada" });
  await alice.say(room, "Hello, network");
  await expect.poll(network).toContainEqual({ sender: alice.userId, text: "Hello, network" });

  await alice.inRoom("PUT", room, `/typing/${escape(alice.userId)}`, {
    typing: true,
    timeout: 30_000,
  });
  await expect.poll(network).toContainEqual({ typing: [alice.userId] });
  const messages = {
    "@relay-bot:localhost": {
      BRIDGE: { action: "request_cancellation", request_id: "1", requesting_device_id: "A" },
    },
  };
  await alice.call("PUT", "/sendToDevice/m.room_key_request/1", { messages });
  await expect.poll(network).toContainEqual({ to_device: "BRIDGE", sender: alice.userId });

  // It registers a user of its network on hearing that they have been invited.
  const direct = await alice.createRoom({ invite: ["@relay_bo:localhost"], is_direct: true });
  const members = async () =>
    Object.keys((await alice.inRoom("GET", direct, "/joined_members")).joined);
  await expect.poll(members).toContain("@relay_bo:localhost");

  await crash();
  const missed = Array.from({ length: 40 }, (_, n) => `While it was down: ${n}`);
  for (const text of missed.slice(0, 20)) await alice.say(room, text);
  await server.kill();
  await server.restart();
  for (const text of missed.slice(20)) await alice.say(room, text);
  await start();
  await alice.say(room, "Welcome back");
  await expect.poll(relayed).toEqual(["Hello, network", ...missed, "Welcome back"]);

  await fromNetwork({ room, text: "Thank you" });
  expect((await alice.history(room)).at(-1).content.body).toBe("Thank you");
});
