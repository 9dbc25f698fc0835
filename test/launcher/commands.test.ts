import { expect, test } from "vitest";
import { myelin, refusal } from "./command.ts";

test.each([
  ["../main", "is not a command"],
  ["user create", "an action and one name"],
  ["user reset-password alice --admin", "does not take --admin"],
  ["user list --url localhost:1", "needs --token"],
])("myelin %s is refused", async (line, reason) => {
  expect(await myelin(line.split(" "))).toEqual(refusal(reason));
});
