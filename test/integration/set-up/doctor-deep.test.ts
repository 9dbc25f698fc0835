// Each deep check passes on a sound server, and fails when the meter breaks what it checks.
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, expect, test } from "vitest";
import type { DeepCheck, Finding } from "../../../src/features/operations/doctor/findings.ts";
import { myelin, refusal } from "../../launcher/command.ts";
import type { Differences } from "../../meter/records.ts";
import { ok, slow, type User, useServer } from "../../support/index.ts";
import { registerAdmin } from "../moderation/admin.ts";

const SETUP_TOKEN = "k7-93hs81-0d2m-q5w8";
const server = useServer({ vars: { SETUP_TOKEN } });
let admin: User;

beforeAll(async () => void (admin = await registerAdmin(server)));

async function run(check: DeepCheck): Promise<string> {
  const { status, detail } = await ok(admin.post("/_myelin/admin/v1/doctor/deep", { check }));
  return `${status}: ${detail}`;
}

const pretend = (differences: Differences) => server.meter.command("pretend", differences);
const listFiles = async () => (await (await server.r2()).list()).objects.map(({ key }) => key);
const readSchema = () => server.query("SELECT type, name FROM sqlite_master ORDER BY name");

async function namesOf(className: string, pattern: RegExp): Promise<string[]> {
  const objects = (await server.meter.objects()).filter((each) => each.className === className);
  return objects.map(({ name }) => name).filter((name) => pattern.test(name));
}

test.for<[DeepCheck, Differences, RegExp]>([
  ["d1_region", {}, /^unknown/],
  ["d1_region", { d1Region: "WEUR" }, /^ok: D1 is in WEUR/],
  ["d1_region", { d1Region: "MOON" }, /^failed: .*MOON/],
  ["triggers", {}, /^ok/],
  ["triggers", { triggers: "silent" }, /^failed: .*did not fire/],
  ["scrypt", {}, /^ok/],
  ["scrypt", { scrypt: "capped" }, /^failed: .*above the limit/],
  ["scrypt", { scrypt: "wrong" }, /^failed: .*came out wrong/],
  ["thumbnails", {}, /^ok/],
  ["thumbnails", { images: "exhausted" }, /^failed: .*9422/],
  ["thumbnails", { images: "unchanged" }, /^failed: .*64×48/],
  ["r2", {}, /^ok/],
  ["alarms", {}, /^ok/],
])("%s with %j gives %s, and leaves nothing", async ([check, differences, verdict]) => {
  const schema = await readSchema();
  await pretend(differences);
  expect(await run(check)).toMatch(verdict);
  expect(await readSchema()).toEqual(schema);
  expect(await listFiles()).toEqual([]);
});

test("triggers fail if D1 refuses to make one", async () => {
  await server.meter.fault({ sql: /CREATE TRIGGER/, effect: "fail-before" });
  expect(await run("triggers")).toMatch(/^failed: .*D1_ERROR/);
});

test("R2 fails if it loses a write or ignores a delete, and a job removes what is left", async () => {
  await server.meter.fault({ binding: "MEDIA", method: "put", effect: "lose" });
  expect(await run("r2")).toMatch(/^failed: .*reading it, reading a range, listing it\.$/);
  await server.meter.fault({ binding: "MEDIA", method: "delete", effect: "lose" });
  expect(await run("r2")).toMatch(/^failed: .*: deleting it\.$/);
  expect(await listFiles()).toHaveLength(1);
  for (const name of await namesOf("JobObject", /remove-probe/))
    await server.object("JobObject", name).runAlarm();
  expect(await listFiles()).toEqual([]);
});

test("the latency fails when D1 is an ocean away", slow, async () => {
  await server.meter.delay(150);
  expect(await run("d1_latency")).toMatch(/^failed: A call to D1 takes \d{3,} ms/);
});

test("a crash in the middle of R2's check leaves nothing for good", slow, async () => {
  const fault = await server.meter.fault({ binding: "MEDIA", method: "get", effect: "hold" });
  const running = run("r2").catch(() => "crashed");
  await fault.untilHit();
  const [key = ""] = await listFiles();
  const [name = ""] = await namesOf("JobObject", new RegExp(key.slice("doctor/".length)));
  await server.restart();
  expect(await running).toBe("crashed");
  expect(await listFiles()).toEqual([key]);

  const job = server.object("JobObject", name);
  while (await job.runAlarm());
  expect(await listFiles()).toEqual([]);
  expect(await server.meter.command("invoke", "JobObject", name, "status", [])).toBeUndefined();
});

// These all wait for an object to hibernate, so they share one wait.
test(
  "a lost wake, an object that stays awake or drops its socket, and stuck alarms fail",
  slow,
  async () => {
    const seen = new Set(await namesOf("NotifierObject", /^-/));
    async function startWaiting() {
      const verdict = run("hibernation");
      const findNew = async () =>
        (await namesOf("NotifierObject", /^-/)).find((name) => !seen.has(name));
      await expect.poll(findNew).toBeDefined();
      const name = (await findNew()) ?? "";
      seen.add(name);
      await server.meter.settle();
      return { verdict, name, object: server.object("NotifierObject", name) };
    }

    const dropped = await startWaiting();
    await dropped.object.abort();
    expect(await dropped.verdict).toMatch(/^failed: /);

    const [lost, awake] = [await startWaiting(), await startWaiting()];
    await server.meter.fault({ method: "wake", target: lost.name, effect: "lose" });
    await server.meter.fault({ from: "JobObject.alarm", effect: "hold", times: "always" });
    const alarms = run("alarms");
    while (!(await Promise.race([awake.verdict, sleep(1000)]))) await awake.object.alarmTime();

    expect(await awake.verdict).toMatch(/^failed: .*had not hibernated/);
    expect(await lost.verdict).toMatch(/^failed: A wake did not arrive/);
    expect(await alarms).toMatch(/^failed: 0 of 3 alarms/);
  },
);

test("the command gives every verdict, and no secret", slow, async () => {
  await pretend({ d1Region: "WEUR", scrypt: "capped" });
  const args = ["doctor", "--deep", "--json", "--url", server.url];
  const { status, stdout, stderr } = await myelin([...args, "--token", admin.accessToken]);
  const findings: Finding[] = JSON.parse(stdout).findings;
  expect(Object.fromEntries(findings.map((each) => [each.check, each.status]))).toMatchObject({
    server: "ok",
    bindings: "ok",
    // A busy machine may be slow.
    d1_latency: expect.any(String),
    d1_region: "ok",
    triggers: "ok",
    hibernation: "ok",
    alarms: "ok",
    scrypt: "failed",
    r2: "ok",
    thumbnails: "ok",
  });
  expect(status).toBe(1);
  const [{ seed }] = await server.query("SELECT seed FROM signing_keys");
  for (const secret of [admin.accessToken, admin.userId, SETUP_TOKEN, seed, "X-Matrix"])
    expect(stdout + stderr).not.toContain(secret);

  expect(await myelin(args)).toEqual(refusal("needs --token"));
  expect(await myelin([...args, "--token", "wrong"])).toEqual(refusal("token"));
});
