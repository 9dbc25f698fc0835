import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { slow } from "../support/slow.ts";
import { myelin, refusal } from "./command.ts";

test.each([
  ["../main", "is not a command"],
  ["user create", "an action and one name"],
  ["user reset-password alice --admin", "does not take --admin"],
  ["user list --url localhost:1", "needs --token"],
])("myelin %s is refused", async (line, reason) => {
  expect(await myelin(line.split(" "))).toEqual(refusal(reason));
});

test("every command that the help lists explains itself", slow, async () => {
  const { stdout } = await myelin(["--help"]);
  const names = [...stdout.matchAll(/^ {2}(\w+) /gm)].map(([, name]) => name);
  expect(names).toEqual([
    "start",
    "doctor",
    "backup",
    "restore",
    "snapshot",
    "recover",
    "history",
    "import",
    "keys",
    "token",
    "user",
  ]);
  for (const name of names) {
    expect(await myelin([name, "--help"])).toMatchObject({
      status: 0,
      stdout: expect.stringContaining(`Usage: myelin ${name}`),
    });
  }
});

test("the commands keep to syntax that Node 22 has", () => {
  const files = fs.globSync(path.join(import.meta.dirname, "../../cli/**/*.{js,ts}"));
  const newer = /^\s*(await )?using \w+ =|DisposableStack/m;
  expect(files.length).toBeGreaterThan(0);
  expect(files.filter((file) => newer.test(fs.readFileSync(file, "utf8")))).toEqual([]);
});
