// A real Synapse whose signing in has passed to matrix-authentication-service. That program is not
// run: its rows are written by hand, into tables like its own.
import { argon2Sync, createHash, pbkdf2Sync, randomBytes, randomUUID } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { fingerprintMas } from "../../../cli/import/accounts/mas.ts";
import { readConfig } from "../../../cli/import/frame/config.ts";
import { myelin, refusal } from "../../launcher/command.ts";
import { Account } from "../../peers/account.ts";
import { type Postgres, startPostgres } from "../../peers/postgres.ts";
import type { Json } from "../../support/index.ts";
import { Caller } from "./caller.ts";
import { newAuthority, startSite } from "./site.ts";

const PEPPER = Buffer.from([0xff, 0x00, 0x0a]);
/** The same number, as the database and as everything else spells it. */
const ID = { uuid: "01890a5d-ac96-774b-bcce-b302099a8057", ulid: "01H455VB4PEX5VSKNK084SN02Q" };
const [PAST, FUTURE] = ["2020-01-01", "2100-01-01"];
const API = "urn:matrix:org.matrix.msc2967.client:api:*";

const unpadded = (bytes: Buffer) => bytes.toString("base64").replaceAll("=", "");

function argon2Hash(message: string): string {
  const nonce = randomBytes(16);
  const cost = { memory: 19_456, passes: 2, parallelism: 1, tagLength: 32 };
  const output = argon2Sync("argon2id", { message, nonce, secret: PEPPER, ...cost });
  return `$argon2id$v=19$m=19456,t=2,p=1$${unpadded(nonce)}$${unpadded(output)}`;
}

function pbkdf2Hash(password: string): string {
  const salt = randomBytes(16);
  const output = pbkdf2Sync(`${password}pinch`, salt, 1000, 32, "sha256");
  return `$pbkdf2-sha256$i=1000,l=32$${unpadded(salt)}$${unpadded(output)}`;
}

async function fill(postgres: Postgres, names: Record<"kept" | "closed", string>): Promise<void> {
  /** Returns the row's ID. */
  async function add(
    table: string,
    fields: Record<string, string | number | boolean>,
  ): Promise<string> {
    const key = `${table.slice(0, -1)}_id`;
    const row = { [key]: randomUUID(), created_at: "2025-01-01", ...fields };
    const values = Object.values(row).map((value) => `'${value}'`);
    await postgres.query(
      `INSERT INTO ${table} (${Object.keys(row).join()}) VALUES (${values.join()})`,
    );
    return (row as Json)[key];
  }
  const user_id = await add("users", { username: names.kept, can_request_admin: true });
  const fresh = await add("users", { username: "fresh" });
  const boss = await add("users", { username: "boss", can_request_admin: true });
  const mixed = await add("users", { username: "mixed", can_request_admin: true });
  const owner = await add("users", { username: "owner", can_request_admin: true });
  const locked = await add("users", { username: "locked", locked_at: PAST });
  await add("users", { username: names.closed, deactivated_at: PAST });
  await add("user_passwords", {
    user_id,
    version: 1,
    hashed_password: pbkdf2Hash("former"),
    created_at: PAST,
  });
  await add("user_passwords", { user_id, version: 2, hashed_password: argon2Hash("ﬁne") });
  await add("user_passwords", { user_id: fresh, version: 1, hashed_password: pbkdf2Hash("fine") });
  await add("user_emails", { user_id: fresh, email: "Fresh@example.org" });
  await add("user_registration_tokens", { token: "come", usage_limit: 2, times_used: 1 });
  await add("user_registration_tokens", { token: "revoked", times_used: 0, revoked_at: PAST });
  const provider = { upstream_oauth_provider_id: ID.uuid };
  await add("upstream_oauth_providers", {
    ...provider,
    scope: "openid",
    client_id: "c",
    token_endpoint_auth_method: "none",
  });
  await add("upstream_oauth_links", { ...provider, user_id, subject: "s1" });

  for (const [name, fields] of Object.entries({
    open: { is_synapse_admin: true },
    boss: { user_id: boss, is_synapse_admin: true },
    former: { user_id: boss, finished_at: PAST },
    mixed: { user_id: mixed },
    ended: { is_synapse_admin: true },
    locked: { user_id: locked },
  })) {
    const session = {
      compat_session_id: await add("compat_sessions", { user_id, device_id: name, ...fields }),
    };
    const compat_access_token_id = await add("compat_access_tokens", {
      ...session,
      access_token: `mct_${name}`,
    });
    await add("compat_refresh_tokens", {
      ...session,
      compat_access_token_id,
      refresh_token: `mcr_${name}`,
    });
  }

  const grants = { grant_type_authorization_code: true, grant_type_refresh_token: true };
  await add("oauth2_clients", {
    oauth2_client_id: ID.uuid,
    ...grants,
    token_endpoint_auth_method: "none",
  });
  const scopes = { phone: API, asleep: API, wiki: "email" };
  for (const [name, scope] of Object.entries(scopes)) {
    const scope_list = `{openid,${scope},urn:matrix:client:device:${name}}`;
    const session = {
      oauth2_session_id: await add("oauth2_sessions", {
        oauth2_client_id: ID.uuid,
        user_id,
        scope_list,
      }),
    };
    if (name !== "asleep")
      await add("oauth2_access_tokens", {
        ...session,
        access_token: `mat_${name}`,
        expires_at: FUTURE,
      });
    await add("oauth2_refresh_tokens", { ...session, refresh_token: `mar_${name}` });
    await add("oauth2_refresh_tokens", {
      ...session,
      refresh_token: `mar_spent_${name}`,
      consumed_at: PAST,
      created_at: PAST,
    });
  }

  for (const [name, { scope = API, expires_at = FUTURE, ...users }] of Object.entries<Json>({
    bot: { owner_user_id: user_id, actor_user_id: fresh },
    stale: { owner_user_id: fresh, actor_user_id: fresh, expires_at: PAST },
    boss: { owner_user_id: boss, actor_user_id: boss, scope: `${API},urn:synapse:admin:*` },
    owner: { owner_user_id: owner, actor_user_id: owner },
  })) {
    const session = { ...users, human_name: name, scope_list: `{${scope}}` };
    await add("personal_access_tokens", {
      personal_session_id: await add("personal_sessions", session),
      access_token_sha256: `\\x${createHash("sha256").update(`mpt_${name}`).digest("hex")}`,
      expires_at,
    });
  }
}

test("accounts and sessions move from matrix-authentication-service", async () => {
  const [postgres, folder] = [await startPostgres(), await newAuthority()];
  onTestFinished(() => postgres.stop());
  const site = await startSite(folder);
  const [kept, closed] = [await Account.register(site), await Account.register(site)];
  const [keptName, closedName] = [kept, closed].map(({ userId }) => userId.slice(1).split(":")[0]);
  await postgres.query(fs.readFileSync(join(import.meta.dirname, "mas-schema.sql"), "utf8"));
  await fill(postgres, { kept: keptName, closed: closedName });

  await site.synapse.shutDown();
  const file = join(site.synapse.directory, "homeserver.yaml");
  const options = JSON.parse(fs.readFileSync(file, "utf8"));
  fs.writeFileSync(
    file,
    JSON.stringify({ ...options, matrix_authentication_service: { enabled: true } }),
  );
  const { user, host, port, database } = postgres.connection;
  const masFiles = {
    "mas.yaml": {
      matrix: { homeserver: site.name },
      database: { uri: `postgresql://${user}@${host}:${port}/${database}` },
      passwords: {
        schemes: [
          { version: 1, algorithm: "pbkdf2", secret: "pinch", unicode_normalization: true },
        ],
      },
      upstream_oauth2: {
        providers: [{ id: ID.ulid, issuer: `https://${site.name}/`, client_id: "c" }],
      },
    },
    "more.yaml": {
      passwords: { schemes: [{ version: 2, algorithm: "argon2id", secret_file: "pepper" }] },
    },
  };
  for (const [name, content] of Object.entries(masFiles))
    fs.writeFileSync(join(folder, name), JSON.stringify(content));
  fs.writeFileSync(join(folder, "pepper"), PEPPER);

  expect(await myelin(["import", file, "--check", `--scratch=${folder}`])).toEqual(
    refusal("--mas-config"),
  );
  // An interrupted import goes on with its archive only while this stays the same.
  const fingerprint = () => fingerprintMas(readConfig([file], folder, Object.keys(masFiles)));
  const first = await fingerprint();
  expect(await fingerprint()).toEqual(first);
  await postgres.query("UPDATE compat_sessions SET finished_at = now() WHERE device_id = 'ended'");
  expect(await fingerprint()).not.toEqual(first);

  const { report } = await site.move(
    Object.keys(masFiles).map((name) => `--mas-config=${join(folder, name)}`),
  );
  expect(report).toMatch(/1 OAuth sessions in MAS.*scopes/);

  const [anyone, admin, fresh] = [
    new Caller(site.url),
    new Caller(site.url, "mct_boss"),
    `@fresh:${site.name}`,
  ];
  const owners = {
    [kept.accessToken]: "M_UNKNOWN_TOKEN",
    mct_open: kept.userId,
    mct_ended: "M_UNKNOWN_TOKEN",
    mct_locked: "M_USER_LOCKED",
    mat_phone: kept.userId,
    mat_wiki: "M_UNKNOWN_TOKEN",
    mpt_bot: fresh,
    mpt_stale: "M_UNKNOWN_TOKEN",
  };
  for (const [token, owner] of Object.entries(owners))
    expect(await anyone.whoIs(token), token).toBe(owner);

  // Each of these had no admin's rights, though its user could ask for them.
  for (const token of ["mat_phone", "mct_mixed", "mpt_owner"]) {
    const caller = new Caller(site.url, token);
    const reply = await caller.attempt("GET", "/_synapse/admin/v2/users");
    expect(reply, token).toMatchObject({ errcode: "M_FORBIDDEN" });
    expect(report).toContain(`${await anyone.whoIs(token)} is not an admin`);
  }

  for (const wrong of ["former", "fine"])
    expect(await anyone.logIn(keptName, wrong)).toBe("M_FORBIDDEN");
  expect(await anyone.logIn(keptName, "ﬁne")).toBe(kept.userId);
  expect(await anyone.logIn("fresh@example.org", "ﬁne")).toBe(fresh);

  const read = (path: string) => admin.call("GET", `/_synapse/admin/${path}`);
  expect(await read(`v2/users/${closed.userId}`)).toMatchObject({ deactivated: true });
  expect(await read(`v2/users/${kept.userId}`)).toMatchObject({
    external_ids: [{ external_id: "s1" }],
  });
  expect((await read("v1/registration_tokens")).registration_tokens).toMatchObject([
    { token: "come", completed: 1 },
  ]);

  const refreshed = await anyone.call("POST", "/refresh", { refresh_token: "mcr_open" });
  expect(await anyone.whoIs(refreshed.access_token)).toBe(kept.userId);
  async function renew(refresh_token: string, path = "/oauth2/token"): Promise<Json> {
    const body = new URLSearchParams({
      grant_type: "refresh_token",
      client_id: ID.ulid,
      refresh_token,
    });
    return (await fetch(site.url + path, { method: "POST", body })).json();
  }
  expect(await renew("mar_spent_phone")).toMatchObject({ error: "invalid_grant" });
  for (const token of ["mar_phone", "mar_asleep"]) {
    const again = await renew((await renew(token)).refresh_token, "/oauth/token");
    expect(await anyone.whoIs(again.access_token)).toBe(kept.userId);
  }
});
