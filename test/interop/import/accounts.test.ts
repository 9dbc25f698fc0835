// Each part fills a real Synapse with one subject, and returns what to check after the move.
import { randomBytes, randomUUID } from "node:crypto";
import fs from "node:fs";
import https from "node:https";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { DatabaseSync } from "node:sqlite";
import { expect, onTestFinished, test } from "vitest";
import { ALGORITHM, newDeviceKeys, newIdentity, oneTimeKeys } from "../../integration/e2ee/keys.ts";
import { escape } from "../../peers/account.ts";
import { startPostgres } from "../../peers/postgres.ts";
import { freePort } from "../../peers/process.ts";
import type { Json, User } from "../../support/index.ts";
import { Caller } from "./caller.ts";
import { newAuthority, type Site, startSite } from "./site.ts";

const PASSWORD = "correct horse";
const ADMIN = "/_synapse/admin";

type Member = Caller & { userId: string; deviceId: string; login: Json };

interface Scene {
  site: Site;
  anyone: Caller;
  admin: Member;
  register: (username: string, fields?: object) => Promise<Member>;
  /** Writes to Synapse's database what only an old Synapse or an operator would have. */
  write: (sql: string) => Promise<unknown>;
  /** A server that is down until Synapse has stopped, and the EDUs that it then gets. */
  peer: { name: string; edus: Json[] };
}

type Part = (scene: Scene) => Promise<(report: string) => Promise<void>>;

/** Checks that some reads give after the move what they give now. */
async function unchanged(read: () => Promise<unknown>) {
  const before = await read();
  return async () => expect(await read()).toEqual(before);
}

const standing: Part = async ({ anyone, admin, register }) => {
  const names = ["locked", "suspended", "shadowed", "closed", "erased"];
  const [locked, suspended, shadowed, closed, erased] = await Promise.all(
    names.map((name) => register(name)),
  );
  await admin.call("PUT", `${ADMIN}/v2/users/${locked.userId}`, { locked: true });
  await admin.call("PUT", `${ADMIN}/v1/suspend/${suspended.userId}`, { suspend: true });
  await admin.call("POST", `${ADMIN}/v1/users/${shadowed.userId}/shadow_ban`, {});
  await admin.call("PUT", `${ADMIN}/v2/users/${shadowed.userId}`, { user_type: "bot" });
  await admin.call("POST", `${ADMIN}/v1/deactivate/${closed.userId}`, {});
  await admin.call("POST", `${ADMIN}/v1/deactivate/${erased.userId}`, { erase: true });
  await admin.call("POST", `${ADMIN}/v1/registration_tokens/new`, {
    token: "come",
    uses_allowed: 3,
  });
  const isSame = await unchanged(() => admin.call("GET", `${ADMIN}/v1/registration_tokens`));
  return async () => {
    await isSame();
    expect(await anyone.whoIs(locked.token!)).toBe("M_USER_LOCKED");
    expect(await suspended.attempt("POST", "/createRoom", {})).toMatchObject({
      errcode: "M_USER_SUSPENDED",
    });
    expect(await anyone.logIn("closed", PASSWORD)).toBe("M_FORBIDDEN");
    const read = ({ userId }: Member) => admin.call("GET", `${ADMIN}/v2/users/${userId}`);
    expect(await read(shadowed)).toMatchObject({ shadow_banned: true, user_type: "bot" });
    expect(await read(closed)).toMatchObject({ deactivated: true, erased: false });
    expect(await read(erased)).toMatchObject({ deactivated: true, erased: true });
  };
};

const signingIn: Part = async ({ site, anyone, admin, register, write }) => {
  // With the pepper it is over bcrypt's 72 bytes, which end inside a character.
  const long = `x${"ﬁé".repeat(20)}`;
  const [wordy, ann] = [await register("wordy", { password: long }), await register("ann")];
  for (const name of ["Ann", "Bea"]) {
    await write(`INSERT INTO users (name, password_hash, creation_ts)
      SELECT '@${name}:${site.name}', password_hash, 1 FROM users WHERE name = '${ann.userId}'`);
  }
  const threepids = [
    { medium: "email", address: "ann@example.org" },
    { medium: "msisdn", address: "447700900000" },
  ];
  const external_ids = [
    { auth_provider: "oidc-work", external_id: "a1" },
    { auth_provider: "saml", external_id: "a2" },
  ];
  await admin.call("PUT", `${ADMIN}/v2/users/${ann.userId}`, { threepids, external_ids });
  // This Synapse sends no email, so it would refuse to make these.
  await write(`INSERT INTO pushers (id, user_name, profile_tag, kind, app_id, app_display_name,
      device_display_name, pushkey, ts, data, last_stream_ordering)
    VALUES (9001, '${ann.userId}', '', 'email', 'm.email', 'Email', 'Ann', 'Ann@example.org', 1, '{}', 0),
      (9002, '${wordy.userId}', '', 'email', 'm.email', 'Email', 'Ann', 'ann@example.org', 2, '{}', 0)`);
  await ann.call("PUT", `/profile/${ann.userId}/m.tz`, { "m.tz": "Europe/Oslo" });
  const isSame = await unchanged(() => ann.call("GET", `/profile/${ann.userId}`));
  return async (report) => {
    await isSame();
    expect(await anyone.logIn("wordy", "x")).toBe("M_FORBIDDEN");
    expect(await anyone.logIn("wordy", long)).toBe(wordy.userId);
    for (const [typed, name] of [
      ["ann@example.org", "ann"],
      ["Ann", "Ann"],
      ["ANN", "ann"],
      ["bea", "Bea"],
    ])
      expect(await anyone.logIn(typed, PASSWORD)).toBe(`@${name}:${site.name}`);
    expect((await admin.call("GET", `${ADMIN}/v2/users/${ann.userId}`)).external_ids).toMatchObject(
      [{ external_id: "a1" }],
    );
    expect(JSON.stringify(await anyone.call("GET", "/login"))).toContain('"id":"work"');
    expect((await ann.call("GET", "/pushers")).pushers).toMatchObject([
      { kind: "email", app_id: "m.email", pushkey: "ann@example.org", data: {} },
    ]);
    expect(report).toMatch(/email addresses are not their owners'/);
    expect(report).toMatch(/not email addresses/);
    expect(report).toMatch(/provider picky was not carried over/);
  };
};

const sessions: Part = async ({ anyone, admin, register }) => {
  const refresh = ({ refresh_token }: Json) =>
    anyone.attempt("POST", "/refresh", { refresh_token });
  const [current, unlucky] = await Promise.all(
    ["current", "unlucky"].map((name) => register(name, { refresh_token: true })),
  );
  const second = await refresh(current.login);
  await anyone.whoIs(second.access_token);
  // The reply to this one is lost.
  await refresh(unlucky.login);
  const gone = await register("gone");
  await gone.call("POST", "/logout", {});
  const guest = await anyone.call("POST", "/register?kind=guest", {});
  await anyone.whoIs(guest.access_token);
  const borrowed = await admin.call("POST", `${ADMIN}/v1/users/${gone.userId}/login`, {});
  return async () => {
    expect(await anyone.whoIs(gone.token!)).toBe("M_UNKNOWN_TOKEN");
    expect(await anyone.whoIs(guest.access_token)).toBe(guest.user_id);
    expect(await anyone.whoIs(borrowed.access_token)).toBe(gone.userId);
    expect(await refresh(current.login)).toMatchObject({ errcode: "M_UNKNOWN_TOKEN" });
    expect(await anyone.whoIs((await refresh(second)).access_token)).toBe(current.userId);
    expect(await anyone.whoIs((await refresh(unlucky.login)).access_token)).toBe(unlucky.userId);
  };
};

async function publishKeys(user: Member) {
  const [device, identity] = [newDeviceKeys(user), newIdentity(user as unknown as User)];
  await user.call("POST", "/keys/upload", { device_keys: device.json });
  await user.call("POST", "/keys/device_signing/upload", identity.body);
  return { device, ...identity };
}

const signatures: Part = async ({ register }) => {
  const [signer, signed] = [await register("signer"), await register("signed")];
  const [own, other] = [await publishKeys(signer), await publishKeys(signed)];
  const uploaded = await signer.call("POST", "/keys/signatures/upload", {
    [signer.userId]: {
      [signer.deviceId]: own.self.signed(own.device.json),
      [own.master.publicKey]: own.device.signed(own.body.master_key),
    },
    [signed.userId]: { [other.master.publicKey]: own.other.signed(other.body.master_key) },
  });
  expect(uploaded).toEqual({ failures: {} });
  const device_keys = { [signer.userId]: [], [signed.userId]: [] };
  return unchanged(async () => {
    const view = await signer.call("POST", "/keys/query", { device_keys });
    // Nobody else may see the signature on the other user's key.
    const { master_keys } = await signed.call("POST", "/keys/query", { device_keys });
    const text = JSON.stringify([view, master_keys[signed.userId]]);
    return JSON.parse(text, (name, value) => (name === "unsigned" ? undefined : value));
  });
};

const DEHYDRATED = "/_matrix/client/unstable/org.matrix.msc3814.v1/dehydrated_device";

const deliveries: Part = async ({ register, peer }) => {
  const [from, to] = [await register("from"), await register("to")];
  await to.call("POST", "/keys/upload", {
    one_time_keys: oneTimeKeys("A", "B", "C"),
    fallback_keys: oneTimeKeys("F"),
  });
  const claim = async () => {
    const wanted = { one_time_keys: { [to.userId]: { [to.deviceId]: ALGORITHM } } };
    return Object.keys(
      (await from.call("POST", "/keys/claim", wanted)).one_time_keys[to.userId][to.deviceId],
    )[0].at(-1);
  };
  expect(await claim()).toBe("A");
  const device_keys = newDeviceKeys({ userId: to.userId, deviceId: "DRY" }).json;
  const dehydrated = { device_id: "DRY", device_data: { algorithm: "m.test", pickle: "p" } };
  await to.call("PUT", DEHYDRATED, {
    ...dehydrated,
    device_keys,
    initial_device_display_name: "Dry",
  });
  const send = (userId: string, content: object) =>
    from.call("PUT", `/sendToDevice/m.test/${randomUUID()}`, {
      messages: { [userId]: { "*": content } },
    });
  // Together they take several pages of the archive.
  const contents = Array.from({ length: 8 }, (_, n) => ({ n, padding: "x".repeat(40_000) }));
  for (const content of contents) await send(to.userId, content);
  await send(`@far:${peer.name}`, { n: 1 });
  return async () => {
    const sync = await to.call("GET", "/sync");
    expect(sync.to_device.events).toEqual(
      contents.map((content) => ({ content, sender: from.userId, type: "m.test" })),
    );
    expect(sync.device_one_time_keys_count).toEqual({ [ALGORITHM]: 2 });
    expect([await claim(), await claim(), await claim()]).toEqual(["B", "C", "F"]);
    expect(await to.call("GET", DEHYDRATED)).toEqual(dehydrated);
    expect((await to.call("POST", `${DEHYDRATED}/DRY/events`, {})).events).toHaveLength(8);
    await expect
      .poll(() => peer.edus)
      .toMatchObject([
        {
          edu_type: "m.direct_to_device",
          content: { sender: from.userId, messages: { [`@far:${peer.name}`]: { "*": { n: 1 } } } },
        },
      ]);
  };
};

const keyBackups: Part = async ({ admin, register }) => {
  const user = await register("keeper");
  const settings = {
    algorithm: "m.megolm_backup.v1.curve25519-aes-sha2",
    auth_data: { public_key: "k" },
  };
  const key = {
    first_message_index: 3,
    forwarded_count: 1,
    is_verified: true,
    session_data: { ciphertext: "é" },
  };
  for (const version of ["1", "2"]) {
    await user.call("POST", "/room_keys/version", settings);
    await user.call(
      "PUT",
      `/room_keys/keys/${escape("!r:example.org")}/s${version}?version=${version}`,
      key,
    );
  }
  await user.call("DELETE", "/room_keys/version/2");
  // More than one step of the mover takes, since the import's target sends them all to R2.
  const sessions = Object.fromEntries(Array.from({ length: 1100 }, (_, n) => [`k${n}`, key]));
  await user.call("PUT", "/room_keys/keys?version=1", {
    rooms: { "!s:example.org": { sessions } },
  });
  const isSame = await unchanged(() =>
    Promise.all(
      ["/room_keys/version", "/room_keys/keys?version=1"].map((path) => user.call("GET", path)),
    ),
  );
  return async () => {
    await isSame();
    expect((await admin.call("GET", "/_myelin/admin/v1/overview")).moved_keys.keys).toBe(1101);
    expect(
      Number((await user.call("POST", "/room_keys/version", settings)).version),
    ).toBeGreaterThan(2);
  };
};

const preferences: Part = async ({ register, write, peer }) => {
  const user = await register("tidy");
  const { room_id } = await user.call("POST", "/createRoom", {});
  const [own, room] = [`/user/${user.userId}`, escape(room_id)];
  const entries = [
    `${own}/account_data/m.test`,
    `${own}/rooms/${room}/account_data/m.test`,
    `${own}/account_data/big`,
  ];
  for (const path of entries)
    await user.call("PUT", path, {
      text: "é".repeat(path.endsWith("big") ? 700_000 : 1),
      none: null,
    });
  await user.call("PUT", `${own}/account_data/huge`, { text: "x".repeat(2_100_000) });
  for (const tag of ["m.favourite", "u.work"])
    await user.call("PUT", `${own}/rooms/${room}/tags/${tag}`, { order: 0.5 });

  const put = (path: string, body: object) => user.call("PUT", `/pushrules/global/${path}`, body);
  const conditions = [{ kind: "event_match", key: "type", pattern: "m.test" }];
  for (const path of ["override/a", "override/b", "override/c?after=b", "underride/d"])
    await put(path, { actions: [], conditions });
  await put("content/word", { actions: ["notify"], pattern: "cake" });
  for (const path of [`room/${room}`, `sender/${user.userId}`]) await put(path, { actions: [] });
  for (const path of ["override/a", "override/.m.rule.suppress_notices"])
    await put(`${path}/enabled`, { enabled: false });
  await put("underride/.m.rule.message/actions", { actions: [] });
  const data = { url: `https://${peer.name}/_matrix/push/v1/notify`, format: "event_id_only" };
  const pusher = {
    kind: "http",
    app_id: "app",
    pushkey: "key",
    app_display_name: "App",
    device_display_name: "Phone",
    lang: "nb",
    "org.matrix.msc3881.enabled": false,
    data,
  };
  await user.call("POST", "/pushers/set", pusher);
  const root = await user.call("PUT", `/rooms/${room}/send/m.room.message/root`, {
    msgtype: "m.text",
    body: "Root",
  });
  const subscription = `/_matrix/client/unstable/io.element.msc4306/rooms/${room}/thread/${root.event_id}/subscription`;
  await user.call("PUT", subscription, {});
  await write(
    `INSERT INTO push_rules VALUES (9999, '${user.userId}', 'global/override/broken', 5, 9, '[{"kind":"event_match"}]', '[]')`,
  );

  const paths = [
    ...entries,
    subscription,
    `${own}/rooms/${room}/tags`,
    "/pushrules/global/override/.m.rule.suppress_notices/enabled",
    "/pushrules/global/underride/.m.rule.message/actions",
  ];
  const isSame = await unchanged(async () => {
    const rules = Object.entries<Json[]>((await user.call("GET", "/pushrules/")).global);
    return {
      replies: await Promise.all(paths.map((path) => user.call("GET", path))),
      ownRules: Object.fromEntries(
        rules
          .map(
            ([kind, list]) =>
              [kind, list.filter((rule) => !rule.default && rule.rule_id !== "broken")] as const,
          )
          .filter(([, list]) => list.length > 0),
      ),
    };
  });
  return async (report) => {
    await isSame();
    expect((await user.call("GET", "/pushers")).pushers).toMatchObject([pusher]);
    expect(report).toMatch(/over the 2 MB[^]*huge of @tidy/);
    expect(report).toMatch(/push rules.*malformed/);
  };
};

const media: Part = async ({ site, admin, register }) => {
  const user = await register("uploader");
  async function upload(bytes: Buffer<ArrayBuffer>): Promise<string> {
    const file = new Blob([bytes], { type: "audio/ogg" });
    return (
      await user.call("POST", "/_matrix/media/v3/upload?filename=a%20b.ogg", file)
    ).content_uri
      .split("/")
      .at(-1);
  }
  const bytes = randomBytes(300_000);
  const [kept, copy] = [await upload(bytes), await upload(bytes)];
  const [banned, lost] = [await upload(randomBytes(9)), await upload(randomBytes(9))];
  await admin.call("POST", `${ADMIN}/v1/media/quarantine/${site.name}/${banned}`, {});
  fs.rmSync(
    join(
      site.synapse.directory,
      "media/local_content",
      lost.slice(0, 2),
      lost.slice(2, 4),
      lost.slice(4),
    ),
  );
  const pending = (await user.call("POST", "/_matrix/media/v1/create", {})).content_uri
    .split("/")
    .at(-1);
  const download = (id: string) =>
    user.fetch("GET", `/_matrix/client/v1/media/download/${site.name}/${id}`);
  return async (report) => {
    for (const id of [kept, copy]) {
      const reply = await download(id);
      expect(reply.headers.get("Content-Type")).toBe("audio/ogg");
      expect(reply.headers.get("Content-Disposition")).toContain("a b.ogg");
      expect(bytes.equals(await reply.bytes())).toBe(true);
    }
    expect((await download(banned)).status).toBe(404);
    await admin.call("POST", `${ADMIN}/v1/media/unquarantine/${site.name}/${banned}`, {});
    expect((await download(banned)).status).toBe(200);
    await user.call("PUT", `/_matrix/media/v3/upload/${site.name}/${pending}`, new Blob(["late"]));
    expect(report).toMatch(new RegExp(`files are missing from [^]*${lost}`));
  };
};

const BRIDGE = {
  id: "relay",
  url: null,
  as_token: "as-secret",
  hs_token: "hs-secret",
  sender_localpart: "relay",
  namespaces: { users: [{ regex: "@relay_.*", exclusive: true }] },
};

const bridge: Part = async ({ site }) => {
  const relay = new Caller(site.url, BRIDGE.as_token);
  const body = { type: "m.login.application_service", username: "relay_one", inhibit_login: true };
  const { user_id } = await relay.call("POST", "/register", body);
  // Synapse has no account for the bridge's own user.
  const { content_uri } = await relay.call("POST", "/_matrix/media/v3/upload", new Blob(["icon"]));
  return async () => {
    expect(await relay.call("GET", `/account/whoami?user_id=${user_id}`)).toMatchObject({
      user_id,
    });
    const reply = await relay.fetch(
      "GET",
      `/_matrix/client/v1/media/download/${content_uri.slice("mxc://".length)}`,
    );
    expect(await reply.text()).toBe("icon");
  };
};

const PARTS = [
  standing,
  signingIn,
  sessions,
  signatures,
  deliveries,
  keyBackups,
  preferences,
  media,
  bridge,
];

/** Synapse would ask each for its discovery document, so they are added only once it has stopped. */
const providersAt = (host: string) => [
  {
    idp_id: "work",
    idp_name: "Work",
    issuer: `https://${host}/`,
    client_id: "c",
    client_secret: "s",
  },
  {
    idp_id: "picky",
    issuer: `https://${host}/p`,
    client_id: "c",
    attribute_requirements: [{ attribute: "group", one_of: ["a", "b"] }],
  },
];

async function startPeer(authority: string, { name, edus }: Scene["peer"]): Promise<void> {
  const [cert, key] = ["server.crt", "server.key"].map((file) =>
    fs.readFileSync(join(authority, file)),
  );
  const server = https.createServer({ cert, key }, (request, response) => {
    void json(request)
      .then(
        (body: Json) => edus.push(...body.edus),
        () => {},
      )
      .then(() => response.end('{"pdus":{}}'));
  });
  server.listen(Number(name.split(":")[1]), "127.0.0.1");
  onTestFinished(() => void server.close());
}

test.for(["SQLite", "Postgres"])("what belongs to users moves from %s", async (engine) => {
  const postgres = engine === "Postgres" ? await startPostgres() : undefined;
  onTestFinished(() => postgres?.stop());
  const authority = await newAuthority();
  const registration = join(authority, "relay.yaml");
  fs.writeFileSync(registration, JSON.stringify(BRIDGE));
  const config = {
    password_config: { pepper: "a pinch" },
    allow_guest_access: true,
    app_service_config_files: [registration],
    experimental_features: { msc3814_enabled: true, msc3881_enabled: true, msc4306_enabled: true },
  };
  const site = await startSite(authority, { postgres, config });
  const anyone = new Caller(site.url);
  const write: Scene["write"] = async (sql) => {
    if (postgres) return postgres.query(sql);
    using sqlite = new DatabaseSync(join(site.synapse.directory, "homeserver.db"), {
      timeout: 30_000,
    });
    return sqlite.exec(sql);
  };
  const register: Scene["register"] = async (username, fields) => {
    const body = { username, password: PASSWORD, auth: { type: "m.login.dummy" }, ...fields };
    const login = await anyone.call("POST", "/register", body);
    return Object.assign(new Caller(site.url, login.access_token), {
      userId: login.user_id,
      deviceId: login.device_id,
      login,
    });
  };
  const admin = await register("boss");
  await write("UPDATE users SET admin = 1");
  const peer = { name: `localhost:${await freePort()}`, edus: [] };
  const checks = [];
  for (const fill of PARTS) checks.push(await fill({ site, anyone, admin, register, write, peer }));

  await site.synapse.shutDown();
  await startPeer(authority, peer);
  const file = join(site.synapse.directory, "homeserver.yaml");
  const options = JSON.parse(fs.readFileSync(file, "utf8"));
  fs.writeFileSync(file, JSON.stringify({ ...options, oidc_providers: providersAt(peer.name) }));
  const { report } = await site.move(["--database-target-mb=1"]);

  for (const check of checks) await check(report);
});
