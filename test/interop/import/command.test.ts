// What `myelin import` refuses, what it leaves alone, and how it resumes.
import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Connection } from "../../../cli/client/connection.ts";
import { readConfig } from "../../../cli/import/frame/config.ts";
import { checkSynapse, importSynapse } from "../../../cli/import/import-synapse.ts";
import { bearerOfSetUpToken } from "../../../src/platform/operator-tokens.ts";
import { newFolder } from "../../integration/backup/archives.ts";
import { myelin, refusal } from "../../launcher/command.ts";
import { ServerProcess } from "../../launcher/process.ts";
import { Account, bodiesOf } from "../../peers/account.ts";
import type { Homeserver } from "../../peers/process.ts";
import { startSynapse } from "../../peers/synapse.ts";

const SETUP_TOKEN = "5c0f1b7e9a3d4c62b8e1";

let synapse: Homeserver;
let alice: Account;
let roomId: string;
let mediaPath: string;

beforeAll(async () => {
  synapse = await startSynapse({ config: { auto_join_rooms_for_guests: false } });
  alice = await Account.register({ name: "localhost", url: synapse.url });
  roomId = await alice.createRoom({});
  await alice.say(roomId, "hello");
  const upload = await alice.call("POST", "/_matrix/media/v3/upload", new Blob(["a file"]));
  mediaPath = `/_matrix/client/v1/media/download/${upload.content_uri.slice("mxc://".length)}`;
});
afterAll(() => synapse?.stop());

const hashesIn = (folder: string) =>
  fs
    .readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .map((file) => `${file} ${createHash("sha256").update(fs.readFileSync(file)).digest("hex")}`);

/** A copy of the stopped Synapse, which a test may change. */
async function copySynapse() {
  await synapse.shutDown();
  const folder = await newFolder();
  fs.cpSync(synapse.directory, folder, { recursive: true });
  const file = join(folder, "homeserver.yaml");
  fs.writeFileSync(file, fs.readFileSync(file, "utf8").replaceAll(synapse.directory, "."));
  function change(sql: string, ...values: string[]) {
    using sqlite = new DatabaseSync(join(folder, "homeserver.db"));
    sqlite.prepare(sql).run(...values);
  }
  return { folder, file, change };
}

async function run(file: string, ...flags: string[]) {
  const scratch = await newFolder();
  return myelin(["import", file, `--scratch=${scratch}`, ...flags]);
}

/** Checks in this process, with some more options. */
async function check(file: string, options: object = {}) {
  const scratch = await newFolder();
  fs.writeFileSync(join(scratch, "more.yaml"), JSON.stringify(options));
  return checkSynapse(readConfig([file, "more.yaml"], scratch), { scratch, progress() {} });
}

test("a Synapse that is running can be checked, but not imported", async () => {
  const [file, data] = [
    join(synapse.directory, "homeserver.yaml"),
    join(await newFolder(), "data"),
  ];
  const { status, stdout } = await run(file, "--check");
  expect(status).toBe(0);
  expect(stdout).toMatch(/^Would move:\n[^]* 1 accounts\n[^]* 1 rooms\n/);
  expect(stdout).toMatch(/not carried over: .*auto_join_rooms_for_guests/);
  expect(stdout).toMatch(/[\d.]+ MB in D1[^]*adds \$0\.00 a month/);
  expect(await run(file, `--data=${data}`)).toEqual(refusal("Synapse is still using .* Stop it"));
  expect(fs.existsSync(data)).toBe(false);
});

test("an unknown schema and a missing file are refused with the fix", async () => {
  const { folder, file, change } = await copySynapse();
  change("UPDATE schema_version SET version = 999");
  expect(await run(file, "--check")).toEqual(refusal("has schema 999.* Upgrade Myelin"));
  change("UPDATE schema_version SET version = 60");
  await expect(check(file)).rejects.toThrow(/has schema 60.* Upgrade Synapse/);
  fs.writeFileSync(join(folder, "homeserver.db"), "not a database".repeat(100));
  await expect(check(file)).rejects.toThrow(/Cannot read .*homeserver.db/);
  fs.rmSync(join(folder, "homeserver.db"));
  await expect(check(file)).rejects.toThrow("database names ./homeserver.db, which is not there");
});

test("a restriction that Myelin cannot enforce stops the import until it is given up", async () => {
  const { folder, file, change } = await copySynapse();
  change(`INSERT INTO refresh_tokens (id, user_id, device_id, token, expiry_ts, ultimate_session_expiry_ts)
    SELECT 99, user_id, device_id, 'syr_limited', 9000000000000, 9000000000000 FROM access_tokens`);
  change("UPDATE access_tokens SET refresh_token_id = 99");
  const bridge = { id: "b", url: null, as_token: "a", hs_token: "h", sender_localpart: "b" };
  fs.writeFileSync(
    join(folder, "bridge.yaml"),
    JSON.stringify({ ...bridge, namespaces: {}, ip_range_whitelist: ["127.0.0.1"] }),
  );
  const options = { block_non_admin_invites: true, app_service_config_files: ["bridge.yaml"] };
  const give_up = [
    "block_non_admin_invites",
    "app_service_config_files.ip_range_whitelist",
    "refresh_token_lifetime",
    "session_lifetime",
  ];
  await expect(check(file, options)).rejects.toThrow(`give_up: [${give_up.join(", ")}]`);
  const more = join(folder, "more.yaml");
  fs.writeFileSync(more, JSON.stringify({ ...options, give_up: give_up.slice(0, -1) }));
  const data = join(folder, "data");
  expect((await run(file, more, `--data=${data}`)).stderr).toMatch("enforce session_lifetime, so");
  expect(fs.existsSync(data)).toBe(false);
  const { notes } = await check(file, { ...options, give_up });
  expect(notes.filter((note) => note.includes("is given up"))).toHaveLength(give_up.length);
});

test("an oversized row is named with the fix", async () => {
  const { file, change } = await copySynapse();
  const long = JSON.stringify({ text: "é".repeat(1_000_000) });
  change(
    "INSERT INTO account_data VALUES (?, 'org.example.long', 99, ?, NULL)",
    alice.userId,
    long,
  );
  expect((await check(file)).omissions).toMatchObject([
    {
      reason: expect.stringMatching(/over the 2 MB.*shorten them/),
      examples: [`org.example.long of ${alice.userId}`],
    },
  ]);
  change("UPDATE profiles SET displayname = ?", long);
  await expect(check(file)).rejects.toThrow(/in profiles: it is over the 2 MB.* Shorten or delete/);
});

test("state groups are read from a database of their own", async () => {
  const { folder, file, change } = await copySynapse();
  const { moved } = await check(file);
  fs.copyFileSync(join(folder, "homeserver.db"), join(folder, "state.db"));
  for (const table of ["state_groups", "state_groups_state", "state_group_edges"])
    change(`DROP TABLE ${table}`);
  const databases = {
    second: { name: "sqlite3", args: { database: "state.db" }, data_stores: ["state"] },
    first: { name: "sqlite3", args: { database: "homeserver.db" }, data_stores: ["main"] },
  };
  expect((await check(file, { database: null, databases })).moved).toEqual(moved);
});

test("nothing is lost when the server that loads a folder is replaced", async () => {
  const [{ file, change }, data] = [await copySynapse(), `--data=${await newFolder()}`];
  // One server loads the objects of a hundred users.
  const names = Array.from({ length: 130 }, (_, nth) => `user${nth}`);
  const fill = (table: string, cells: string) =>
    change(
      `INSERT INTO ${table} SELECT ${cells}
       FROM (SELECT key, value, '@' || value || ':' || ? AS user_id FROM json_each(?))`,
      "localhost",
      JSON.stringify(names),
    );
  fill("users (name, creation_ts)", "user_id, 1");
  fill("devices (user_id, device_id)", "user_id, 'PHONE'");
  fill("access_tokens (id, user_id, device_id, token)", "1000 + key, user_id, 'PHONE', value");
  fill(
    "device_inbox (user_id, device_id, stream_id, message_json)",
    "user_id, 'PHONE', 2, json_object('type', value, 'sender', user_id, 'content', json('{}'))",
  );
  expect(await run(file, data)).toMatchObject({ status: 0, stderr: "" });

  await using server = await ServerProcess.start([data]);
  for (const name of names) {
    const headers = { Authorization: `Bearer ${name}` };
    const response = await fetch(`${server.url}/_matrix/client/v3/sync`, { headers });
    expect(await response.json()).toMatchObject({ to_device: { events: [{ type: name }] } });
  }
});

/** Imports in a process of its own, which is killed when it first shows progress in a stage. */
const KILLED_IMPORT = `
  const [modules, file, scratch, stage] = process.argv.slice(1);
  const { readConfig } = await import(modules + "frame/config.ts");
  const { importSynapse } = await import(modules + "import-synapse.ts");
  await importSynapse(readConfig([file], scratch), scratch + "/data", {
    scratch,
    progress(now, done) {
      console.log(now);
      if (now === stage && done > 0) process.kill(process.pid, "SIGKILL");
    },
  });`;

test("a conversion that is killed goes on with the step that it was in", async () => {
  const [{ file }, scratch] = [await copySynapse(), await newFolder()];
  const modules = new URL("../../../cli/import/", import.meta.url).href;
  function stagesUntil(stage: string): string[] {
    const args = ["--input-type=module", "-e", KILLED_IMPORT, modules, file, scratch, stage];
    const { signal, stdout, stderr } = spawnSync(process.execPath, args, { encoding: "utf8" });
    expect(signal, stderr).toBe("SIGKILL");
    return [...new Set(stdout.trim().split("\n"))];
  }
  expect(stagesUntil("Media")).toContain("Accounts");
  expect(stagesUntil("Events")[0]).toBe("Media");
  expect(stagesUntil("Writing")[0]).toBe("Events");

  const data = `--data=${join(scratch, "data")}`;
  const resumed = await myelin(["import", file, data, `--scratch=${scratch}`]);
  const whole = await run(file, `--data=${join(await newFolder(), "data")}`);
  const reportOf = ({ stdout }: { stdout: string }) => stdout.split("Start it with")[0];
  expect(resumed).toMatchObject({ status: 0, stderr: "" });
  expect(reportOf(resumed)).toBe(reportOf(whole));

  await using server = await ServerProcess.start([data]);
  alice.home.url = server.url;
  expect(bodiesOf(await alice.history(roomId))).toEqual(["hello"]);
  expect(await (await alice.fetch("GET", mediaPath)).text()).toBe("a file");
});

test("an import into a deployed server resumes, unless Synapse has changed, and writes nothing of Synapse's", async () => {
  const [{ folder, file, change }, scratch] = [await copySynapse(), await newFolder()];
  await using server = await ServerProcess.start([`--var=SETUP_TOKEN=${SETUP_TOKEN}`]);
  const flags = [file, `--scratch=${scratch}`, `--url=${server.url}`];
  expect(
    await myelin(["import", ...flags, "--setup-token=a-wrong-token-of-some-length"]),
  ).toMatchObject({ status: 1 });
  expect(fs.readdirSync(scratch)).toEqual([]);

  /** Returns whether Synapse was converted. */
  async function interrupt(startOver = false): Promise<boolean> {
    const stages: string[] = [];
    function progress(stage: string) {
      stages.push(stage);
      if (stages.filter((one) => one === "Loading").length === 5) throw new Error("Cut off");
    }
    const connection = new Connection(server.url, bearerOfSetUpToken(SETUP_TOKEN));
    const options = { scratch, startOver, progress };
    await expect(importSynapse(readConfig([file], folder), connection, options)).rejects.toThrow(
      /Run the same command again[^]*is kept in/,
    );
    return stages.includes("Writing");
  }
  expect(await interrupt()).toBe(true);
  expect(await interrupt()).toBe(false);
  change("UPDATE profiles SET displayname = 'Changed since'");
  expect(await myelin(["import", ...flags, `--setup-token=${SETUP_TOKEN}`])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("--start-over"),
  });
  expect(await interrupt(true)).toBe(true);

  const before = hashesIn(folder);
  expect(await myelin(["import", ...flags, `--setup-token=${SETUP_TOKEN}`])).toMatchObject({
    status: 0,
    stdout: expect.stringContaining("Imported localhost."),
  });
  expect(hashesIn(folder)).toEqual(before);
  expect(fs.readdirSync(scratch)).toEqual([]);
  alice.home.url = server.url;
  expect(bodiesOf(await alice.history(roomId))).toEqual(["hello"]);
  expect(await alice.call("GET", `/profile/${alice.userId}`)).toEqual({
    displayname: "Changed since",
  });
});
