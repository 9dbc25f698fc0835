import { createHmac } from "node:crypto";
import { expect, test } from "vitest";
import { bundle } from "../../cli/launcher/bundle.ts";
import { startRuntime } from "../../cli/launcher/runtime.ts";
import { openSynadm } from "../peers/synadm.ts";
import type { Json } from "../support/client.ts";

const SECRET = "shared secret";
const ALICE = "@alice:localhost";

async function registerAdmin(url: string) {
  const endpoint = `${url}/_synapse/admin/v1/register`;
  const { nonce }: Json = await (await fetch(endpoint)).json();
  const mac = createHmac("sha1", SECRET).update(`${nonce}\0root\0pw\0admin`).digest("hex");
  const body = JSON.stringify({ nonce, username: "root", password: "pw", admin: true, mac });
  const login: Json = await (await fetch(endpoint, { method: "POST", body })).json();
  return { userId: login.user_id, accessToken: login.access_token };
}

test("synadm manages users, registration tokens and notices", async () => {
  const vars = {
    SERVER_NAME: "localhost",
    TRUSTED_KEY_SERVERS: "",
    REGISTRATION_SHARED_SECRET: SECRET,
  };
  const { url, miniflare } = await startRuntime({ bundle: await bundle(), vars });
  await using _ = { [Symbol.asyncDispose]: () => miniflare.dispose() };
  await using synadm = await openSynadm(url, await registerAdmin(url));
  const user = (...args: string[]) => synadm.run("user", ...args);
  const names = async (...flags: string[]) =>
    (await user("list", ...flags)).users.map(({ name }: Json) => name);
  const logIn = (password: string) => synadm.run("matrix", "login", ALICE, "--password", password);

  expect((await synadm.run("version")).server_version).toMatch(/^Myelin \d/);

  const created = await user("modify", "alice", "--password", "first", "--display-name", "Alice");
  expect(created).toMatchObject({ name: ALICE, displayname: "Alice", admin: false });
  expect(await names()).toEqual([ALICE, "@root:localhost"]);
  expect(await names("--name", "Ali")).toEqual([ALICE]);

  expect(await user("password", "alice", "--password", "second")).toEqual({});
  const { device_id } = await logIn("second");
  const connections = async () =>
    (await user("whois", "alice")).devices[""].sessions[0].connections;
  expect(await connections()).toHaveLength(1);
  expect(
    await user("prune-devices", ALICE, "--device-id", device_id, "--min-surviving", "0"),
  ).toMatchObject([{ device_id }]);
  expect(await connections()).toEqual([]);

  await user("suspend", "alice");
  expect(await user("details", "alice")).toMatchObject({
    suspended: true,
    last_seen_ts: expect.any(Number),
  });
  expect(await synadm.run("notice", "send", "alice", "Hello")).toEqual([
    { event_id: expect.any(String) },
  ]);

  const { token } = await synadm.run("regtok", "new", "--uses-allowed", "2");
  await synadm.run("regtok", "update", token, "--uses-allowed", "3");
  expect((await synadm.run("regtok", "list")).registration_tokens).toMatchObject([
    { token, uses_allowed: 3 },
  ]);

  expect(await user("deactivate", "alice")).toEqual({ id_server_unbind_result: "success" });
  expect(await names()).toEqual(["@root:localhost"]);
  expect(await names("--deactivated")).toContain(ALICE);
});
