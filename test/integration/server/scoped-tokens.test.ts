import { generateIdentity, identityToRecipient } from "age-encryption";
import { expect, test } from "vitest";
import { myelin } from "../../launcher/command.ts";
import { ok, path, slow, type User, useServer } from "../../support/index.ts";
import { dump, rollBack, untilRecovered } from "../backup/archives.ts";
import { ADMIN, registerAdmin } from "../moderation/admin.ts";

const server = useServer();

const TOKENS = "/_myelin/admin/v1/tokens";
const identity = await generateIdentity();
const recipients = [await identityToRecipient(identity)];

const create = async (admin: User, name: string, scope = "backup"): Promise<string> =>
  (await ok(admin.post(TOKENS, { name, scope, ...(scope === "backup" && { recipients }) }))).token;

/** A call of the backup scope that changes nothing. */
const use = (token: string) => server.withToken(token).get("/_myelin/admin/v1/snapshots");

test("a token opens its own scope and nothing else", async () => {
  const admin = await registerAdmin(server);
  const [backup, metrics] = [await create(admin, "one"), await create(admin, "two", "metrics")];

  await ok(use(backup));
  expect(await use(metrics)).toBeRefused(403, "M_FORBIDDEN");
  expect(await use("myt_unknown")).toBeRefused(401, "M_UNKNOWN_TOKEN");
  const client = server.withToken(backup);
  for (const reply of [
    await client.post(TOKENS, { name: "more", scope: "metrics" }),
    await client.get(`${ADMIN}/v2/users`),
    await client.post("/_myelin/admin/v1/restore/begin", {}),
  ])
    expect(reply).toBeRefused(403, "M_FORBIDDEN");
  expect(await client.get("/account/whoami")).toBeRefused(401, "M_UNKNOWN_TOKEN");
  expect(await admin.post(TOKENS, { name: "one", scope: "metrics" })).toBeRefused(
    400,
    "M_INVALID_PARAM",
  );
  expect(JSON.stringify(await dump(server))).not.toContain(
    Buffer.from(backup).toString("hex").toUpperCase(),
  );
});

test("a backup token needs recipients, and a refusal does not repeat a secret key", async () => {
  const admin = await registerAdmin(server);
  for (const given of [undefined, [], ["age1wrong"], [...recipients, identity]]) {
    const reply = await admin.post(TOKENS, { name: "open", scope: "backup", recipients: given });
    expect(reply.status).toBe(400);
    expect(JSON.stringify(reply.body)).not.toContain(identity);
  }
});

test.for(["admin = 0", "locked = 1", "suspended = 1", "deactivated_at = 1"])(
  "a token stops with its maker's rights: %s",
  async (change) => {
    const admin = await registerAdmin(server);
    const token = await create(admin, change.split(" ")[0]);
    await server.query(`UPDATE users SET ${change} WHERE user_id = ?`, admin.userId);
    expect(await use(token)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  },
);

test("a revoked token stays revoked after a rollback", slow, async () => {
  const admin = await registerAdmin(server);
  const [revoked, kept] = [await create(admin, "revoked"), await create(admin, "kept")];
  const earlier = await dump(server);
  await ok(admin.delete(TOKENS + path`/${"revoked"}`));
  expect(await use(revoked)).toBeRefused(401, "M_UNKNOWN_TOKEN");

  await rollBack(server, earlier);
  expect(await use(revoked)).toBeRefused(401, "M_UNKNOWN_TOKEN");
  await untilRecovered(server);
  await ok(use(kept));
});

test("the command makes a token, lists it and revokes it", slow, async () => {
  const admin = await registerAdmin(server);
  const env = { MYELIN_URL: server.url, MYELIN_TOKEN: admin.accessToken };
  const run = async (...args: string[]) => (await myelin(["token", ...args], { env })).stdout;

  const token = (
    await run("create", "nightly", "--scope", "backup", "--encrypt-to", recipients[0])
  ).trim();
  await ok(use(token));
  expect(await run("list")).toContain(`nightly\tbackup\t${admin.userId}`);
  expect(await run("revoke", "nightly")).toBe("Revoked nightly.\n");
  expect(await use(token)).toBeRefused(401, "M_UNKNOWN_TOKEN");
});
