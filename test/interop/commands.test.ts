import fs from "node:fs";
import path from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { myelin, refusal } from "../launcher/command.ts";
import { ServerProcess } from "../launcher/process.ts";

describe("beside npm start", () => {
  let server: ServerProcess;
  beforeAll(async () => {
    server = await ServerProcess.start();
    return () => server.dispose();
  });

  const user = (line: string, input = "") =>
    myelin(["user", ...line.split(" "), "--data", server.dataDir], { input });

  const logIn = (name: string, password: string) =>
    fetch(`${server.url}/_matrix/client/v3/login`, {
      method: "POST",
      body: JSON.stringify({
        type: "m.login.password",
        identifier: { type: "m.id.user", user: name },
        password,
      }),
    });

  test("the printed link makes the first admin", async () => {
    const link = new URL(/http:\S+\/setup\S+/.exec(server.output.stdout)![0]);
    expect(await (await fetch(link)).text()).toContain("<strong>localhost</strong>");
    const password = "correct horse";
    const fields = { server_name: "localhost", username: "root", password, confirmation: password };
    const body = new URLSearchParams({ ...Object.fromEntries(link.searchParams), ...fields });
    expect((await fetch(link, { method: "POST", body, redirect: "manual" })).status).toBe(303);
    expect((await fetch(link)).status).toBe(403);
  });

  test("myelin user manages accounts with no token", async () => {
    expect(await user("create A/lice", " pass wörd \n")).toMatchObject({ status: 0 });
    expect(await user("create a/lice", "another one\n")).toEqual(refusal("exists already"));
    expect(await user("create bob")).toEqual(refusal("Give a password"));
    expect((await logIn("a/lice", " pass wörd ")).status).toBe(200);

    const { stdout } = await user("reset-password @a/lice:localhost --random-password");
    const input = /Password: (\S+)/.exec(stdout)![1];
    const login = await myelin(["user", "login", "a/lice", "--url", server.url], { input });
    const listAsAlice = () =>
      myelin(["user", "list", "--url", server.url], { env: { MYELIN_TOKEN: login.stdout } });
    expect(await listAsAlice()).toEqual(refusal("not a server admin"));

    await user("make-admin a/lice");
    await user("remove-admin root");
    expect(await user("deactivate root")).toEqual(refusal("--yes"));
    await user("deactivate root --yes");
    expect((await listAsAlice()).stdout).toBe(
      "@a/lice:localhost\tadmin\n@root:localhost\tdeactivated\n",
    );
  });

  test("myelin doctor finds nothing wrong but the name", async () => {
    const { status, stdout } = await myelin(["doctor", "--data", server.dataDir]);
    expect(status).toBe(0);
    expect(stdout).toMatch(/warning +Discovery by servers/);
    expect(stdout).toMatch(/ok +Signed requests/);
  });

  test("the token is private and ends with the run, and so does the link", async () => {
    expect(fs.statSync(path.join(server.dataDir, "running.json")).mode & 0o077).toBe(0);
    await server.kill();
    expect(await user("list")).toEqual(refusal("No server is running"));
    await server.restart();
    expect(server.output.stdout).not.toContain("/setup");
  });
});
