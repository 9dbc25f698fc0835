import fs from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { findDatabase } from "../../../cli/import/databases.ts";
import { readConfig } from "../../../cli/import/frame/config.ts";
import { listRestrictions } from "../../../cli/import/restrictions.ts";
import { convertSettings } from "../../../cli/import/settings.ts";
import { newFolder } from "../backup/archives.ts";

const NAME = "server_name: localhost\n";

async function folderWith(files: Record<string, string>): Promise<string> {
  const folder = fs.realpathSync(await newFolder());
  for (const [name, text] of Object.entries(files)) {
    fs.mkdirSync(dirname(join(folder, name)), { recursive: true });
    fs.writeFileSync(join(folder, name), text);
  }
  return folder;
}

const configOf = async (yaml: string, files = {}) =>
  readConfig(["homeserver.yaml"], await folderWith({ "homeserver.yaml": NAME + yaml, ...files }));

test("later files replace whole options, and a folder gives only its .yaml files, in order", async () => {
  const folder = await folderWith({
    "homeserver.yaml": "server_name: first\npresence: {enabled: true, other: 1}",
    "conf.d/b.yaml": NAME,
    "conf.d/a.yaml": "server_name: second\npresence: {enabled: no}",
    "conf.d/c.yml": "server_name: ignored",
    "conf.d/d.yaml/e.yaml": "server_name: ignored",
    "conf.d/empty.yaml": "# nothing\n",
  });
  expect(readConfig(["homeserver.yaml", "conf.d"], folder).options).toEqual({
    server_name: "localhost",
    presence: { enabled: false },
  });
});

test("a value without quotes is what Python makes of it, with any line ending", async () => {
  const { options } = await configOf(
    "a: [y, 0089, 12e34, 12345678901234567890]\rb: [Off, 010, 1_0, 1.5]",
  );
  expect(options.a).toEqual(["y", "0089", "12e34", "12345678901234567890"]);
  expect(options.b).toEqual([false, 8, 10, 1.5]);
});

test.for([
  ["a: [", /homeserver.yaml is not valid YAML: .* at line 1/],
  ["secret: hunter2: x", /^(?![^]*hunter2).*not valid YAML/],
  ["report_stats: no", /no server_name/],
  ["server_name: https://localhost", /is not a host name/],
] as const)("%s is refused with its cause", async ([yaml, message]) => {
  const folder = await folderWith({ "homeserver.yaml": yaml });
  expect(() => readConfig(["homeserver.yaml"], folder)).toThrow(message);
  expect(() => readConfig(["absent.yaml"], folder)).toThrow(/Cannot read .*absent.yaml: ENOENT/);
});

test("a path is found beside the configuration, in the working folder, or outside its container", async () => {
  const folder = await folderWith({ "etc/h.yaml": NAME, "etc/a": "", b: "", "etc/c": "", c: "" });
  const config = readConfig(["etc/h.yaml"], folder);
  expect(config.find("./a")).toBe(join(folder, "etc/a"));
  expect(config.find("b")).toBe(join(folder, "b"));
  expect(config.find("/in-a-container/data/a")).toBe(join(folder, "etc/a"));
  expect(() => config.find("c")).toThrow(/c could be .* or /);
  expect(() => config.require("some_path", "d")).toThrow("some_path names d, which is not there");
});

test.for([
  "database: {name: sqlite3, args: {database: h.db}}",
  "database: {args: {database: h.db}}",
  "database_path: h.db",
  "base: &base {database: h.db}\ndatabase: {args: {<<: *base}}",
  "databases: {a: {data_stores: [state], args: {database: x}}, b: {data_stores: [main], args: {database: h.db}}}",
])("SQLite is found from %s", async (yaml) => {
  expect(findDatabase(await configOf(yaml, { "h.db": "" }), "main")).toEqual({
    engine: "sqlite",
    file: expect.stringMatching(/\/h\.db$/),
  });
});

test.for([
  `{host: localhost, port: 5433, user: u, password: "p' @", database: d, cp_min: 5}`,
  `{host: localhost, port: "5433", user: u, password: "p' @", dbname: d, sslmode: disable}`,
  String.raw`{dsn: "host=localhost port = 5433 user=other password='p\\' @' dbname=d", user: u}`,
  `{dsn: "postgresql://u:p'%20%40@localhost:5433/d"}`,
  `{dsn: "postgres:///d?host=localhost&port=5433&user=u&password=p'%20@"}`,
])("Postgres is found from %s", async (args) => {
  expect(findDatabase(await configOf(`database: {name: psycopg2, args: ${args}}`), "main")).toEqual(
    {
      engine: "postgres",
      connection: { host: "localhost", port: 5433, user: "u", password: "p' @", database: "d" },
    },
  );
});

const MAS = "matrix_authentication_service: {enabled: true}";
const OPEN = "enable_registration: yes\nenable_registration_without_verification: true";

test.for([
  ["", "REGISTRATION", "closed"],
  [OPEN, "REGISTRATION", "open"],
  [`${OPEN}\nenable_registration: "False"`, "REGISTRATION", "closed"],
  [`${OPEN}\ndisable_registration: true`, "REGISTRATION", "closed"],
  [`${OPEN}\nregistration_requires_token: true`, "REGISTRATION", "token"],
  [`${OPEN}\nenable_registration_captcha: true`, "REGISTRATION", "token"],
  [`${OPEN}\nregistrations_require_3pid: [email]`, "REGISTRATION", "token"],
  ["registration_shared_secret_path: secret", "REGISTRATION_SHARED_SECRET", "from a file"],
  [`${MAS}\nregistration_shared_secret_path: secret`, "REGISTRATION_SHARED_SECRET", undefined],
  ["allow_guest_access: true", "GUEST_ACCESS", "true"],
  [`${MAS}\nallow_guest_access: true`, "GUEST_ACCESS", undefined],
  ["", "ROOM_PUBLISHERS", "admins"],
  ["room_list_publication_rules: [{action: allow, user_id: '*'}]", "ROOM_PUBLISHERS", "users"],
  ["room_list_publication_rules: [{action: allow, user_id: '@a:*'}]", "ROOM_PUBLISHERS", "admins"],
  ["allow_public_rooms_over_federation: true", "ROOM_DIRECTORY", "local"],
  [
    "federation_domain_whitelist: [a.example, b.example]",
    "FEDERATION_ALLOW_LIST",
    "a.example,b.example",
  ],
  ["federation_domain_whitelist: []", "FEDERATION_DENY_LIST", "*"],
  ["listeners: [{resources: [{names: [client]}]}]", "FEDERATION_DENY_LIST", "*"],
  ["listeners: [{resources: [{names: [client, federation]}]}]", "FEDERATION_DENY_LIST", undefined],
  ["trusted_key_servers: []", "TRUSTED_KEY_SERVERS", ""],
  [
    "extra_well_known_client_content: {io.element.e2ee: {default: false}, a: [b, 1.5]}",
    "WELL_KNOWN_CLIENT",
    '{"io.element.e2ee":{"default":false},"a":["b",1.5]}',
  ],
  ["url_preview_enabled: on", "URL_PREVIEWS", "true"],
  ["url_preview_enabled: on\nurl_preview_url_blacklist: [{netloc: a}]", "URL_PREVIEWS", "false"],
  ["max_upload_size: 50M", "MAX_UPLOAD_MB", "53"],
  ["max_upload_size: 2_000_000", "MAX_UPLOAD_MB", "2"],
  ["media_retention: {remote_media_lifetime: 2w}", "REMOTE_MEDIA_RETENTION_DAYS", "14"],
  ["default_room_version: 10", "DEFAULT_ROOM_VERSION", "10"],
  [
    "auto_join_rooms: ['#a:localhost', '#b:c.example']",
    "AUTO_JOIN_ROOMS",
    "#a:localhost,#b:c.example",
  ],
  ["user_directory: {search_all_users: true}", "USER_DIRECTORY", "all"],
  ["user_directory: {search_all_users: true, enabled: false}", "USER_DIRECTORY", undefined],
  ["web_client_location: https://chat.example/", "CLIENT_URL", "https://chat.example/"],
  ["use_presence: false", "PRESENCE", "off"],
  ["presence: {enabled: untracked}", "PRESENCE", "off"],
] as const)("%j sets %s to %j", async ([yaml, name, value]) => {
  const { values, refused } = convertSettings(await configOf(yaml, { secret: "from a file\n" }));
  expect([values.get(name), refused]).toEqual([value, []]);
});

test("a value that Myelin cannot take is reported, or refused if the default would be laxer", async () => {
  const { values, refused } = convertSettings(
    await configOf("public_baseurl: https://localhost/matrix/"),
  );
  expect(values.has("PUBLIC_URL")).toBe(false);
  expect(refused).toEqual([expect.stringMatching(/^public_baseurl was not carried over.*no path/)]);
  const config = await configOf("federation_domain_whitelist: ['https://localhost']");
  expect(() => convertSettings(config)).toThrow("Correct federation_domain_whitelist");
});

test.for([
  ["session_lifetime: 24h\nmodules: [{module: a}]", ["session_lifetime", "modules"]],
  ["media_retention: {local_media_lifetime: 1y}", ["media_retention.local_media_lifetime"]],
  ["enable_set_displayname: no", ["enable_set_displayname"]],
  ["user_directory: {enabled: false}", ["user_directory.enabled"]],
  ["session_lifetime:\nmodules: []\nhs_disabled: false\nenable_set_displayname: true", []],
  ["encryption_enabled_by_default_for_room_type: 'off'\naccount_validity: {period: 6w}", []],
] as const)("%j has the restrictions %j", async ([yaml, expected]) => {
  expect(listRestrictions(await configOf(yaml))).toEqual(expected);
});
