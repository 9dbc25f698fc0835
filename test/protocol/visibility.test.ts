import { describe, expect, test } from "vitest";
import { historyVisibilityOf, maySee, maySeeEvent } from "../../src/protocol/visibility.ts";
import { ALICE, BOB, member, message, state } from "./room.ts";

const EVERYONE = ["join", "invite", "knock", "leave", "ban", undefined];

const setVisibility = (value, stateKey) =>
  state(ALICE, "m.room.history_visibility", { history_visibility: value }, stateKey);

const bobSees = (pdu, visibilityBefore, membershipBefore, joinedLater = false) =>
  maySeeEvent({ pdu, viewer: BOB, visibilityBefore, membershipBefore, joinedLater });

test("missing or unknown visibility is shared", () => {
  expect(historyVisibilityOf({ history_visibility: "joined" })).toBe("joined");
  for (const content of [
    undefined,
    {},
    { history_visibility: "x" },
    { history_visibility: ["joined"] },
  ]) {
    expect(historyVisibilityOf(content)).toBe("shared");
  }
});

test.each([
  ["world_readable", false, EVERYONE],
  ["world_readable", true, EVERYONE],
  ["shared", false, ["join"]],
  ["shared", true, EVERYONE],
  ["invited", false, ["join", "invite"]],
  ["invited", true, ["join", "invite"]],
  ["joined", false, ["join"]],
  ["joined", true, ["join"]],
])("who sees %s history (joined later: %s)", (visibility, joinedLater, expected) => {
  expect(EVERYONE.filter((membership) => maySee({ visibility, membership, joinedLater }))).toEqual(
    expected,
  );
  expect(
    EVERYONE.filter((membership) => bobSees(message(ALICE), visibility, membership, joinedLater)),
  ).toEqual(expected);
});

describe("a change of visibility", () => {
  test("is seen if either side allows it", () => {
    expect(bobSees(setVisibility("joined"), "world_readable")).toBe(true);
    expect(bobSees(setVisibility("world_readable"), "joined")).toBe(true);
    expect(bobSees(setVisibility("shared"), "joined", "leave", true)).toBe(true);
    expect(bobSees(setVisibility("invited"), "joined")).toBe(false);
  });

  test("needs the empty state key", () => {
    expect(bobSees(setVisibility("world_readable", "other"), "joined")).toBe(false);
  });
});

describe("a member event", () => {
  test("of the viewer is seen if either side allows it", () => {
    expect(bobSees(member(BOB, "join"), "joined")).toBe(true);
    expect(bobSees(member(ALICE, "ban", BOB), "joined", "join")).toBe(true);
    expect(bobSees(member(ALICE, "invite", BOB), "invited")).toBe(true);
    expect(bobSees(member(ALICE, "invite", BOB), "joined")).toBe(false);
    expect(bobSees(member(ALICE, "ban", BOB), "joined", "leave")).toBe(false);
  });

  test.each(["invite", "knock"])("that ends the viewer's %s is seen", (before) => {
    expect(bobSees(member(BOB, "leave"), "joined", before)).toBe(true);
    expect(bobSees(member(ALICE, "leave", BOB), "joined", before)).toBe(true);
    expect(bobSees(member(ALICE, "ban", BOB), "joined", before)).toBe(true);
  });

  test("of someone else gets no exception", () => {
    expect(bobSees(member(ALICE, "join"), "joined")).toBe(false);
    expect(bobSees(member(ALICE, "leave"), "joined", "invite")).toBe(false);
  });
});
