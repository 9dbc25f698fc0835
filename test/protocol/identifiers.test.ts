import { describe, expect, test } from "vitest";
import { stateKeyId } from "../../src/protocol/events.ts";
import {
  isEventId,
  isMxcUri,
  isNamespacedIdentifier,
  isNewLocalpart,
  isRoomAlias,
  isRoomId,
  isServerName,
  isUserId,
  localpartOf,
  serverNameOf,
} from "../../src/protocol/identifiers.ts";
import { findRoomRules, ROOM_VERSIONS } from "../../src/protocol/room-versions.ts";

const HASH = "Rqnc-F-dvnEYJTyHq_iKxU2bZ1CI92-kuZq3a5lr5Zg";

describe.each([
  {
    guard: isServerName,
    valid: [
      "matrix.org",
      "matrix.org:8888",
      "1.2.3.4:1234",
      "[1234:5678::abcd]",
      "[::1]:5678",
      "A",
    ],
    invalid: [
      "",
      "a:",
      ":1",
      "a:123456",
      "a:b",
      "a_b",
      "a/b",
      "u@a",
      "::1",
      "[g::]",
      "é",
      "a\n",
      "a".repeat(256),
    ],
  },
  {
    guard: isUserId,
    valid: [
      "@a:b",
      "@a:b:8448",
      "@a:[::1]",
      "@Old Name!:b",
      "@:b",
      "@é\n:b",
      `@${"é".repeat(126)}:b`,
    ],
    invalid: [
      "a:b",
      "@a",
      "@a:",
      "@a:b:c",
      "#a:b",
      "@a\0:b",
      "@\ud800:b",
      `@${"é".repeat(126)}a:b`,
    ],
  },
  {
    guard: isRoomId,
    valid: ["!a:b", "!a/é:b:1", `!${HASH}`],
    invalid: ["!", "!a", "!a:", "#a:b", `$${HASH}`, `!${HASH}a`, `!${"a".repeat(253)}:b`],
  },
  {
    guard: isEventId,
    valid: [`$${HASH}`, "$a+b/c", "$0:domain"],
    invalid: ["$", HASH, `$${"a".repeat(255)}`],
  },
  {
    guard: isRoomAlias,
    valid: ["#a:b", "#老虎 #🤨:b:1"],
    invalid: ["#a", "!a:b", "#a\0:b", `#${"a".repeat(253)}:b`],
  },
  {
    guard: isMxcUri,
    valid: ["mxc://a/b", "mxc://[::1]:80/A_b-9"],
    invalid: [
      "mxc://a",
      "mxc://a/",
      "mxc:///b",
      "mxc://a/..",
      "mxc://a/b/c",
      "mxc://a b/c",
      "https://a/b",
    ],
  },
  {
    guard: isNamespacedIdentifier,
    valid: ["a", "com.example.a_b-9", "a".repeat(255)],
    invalid: ["", "9a", "aB", "a b", "a".repeat(256)],
  },
])("$guard.name", ({ guard, valid, invalid }) => {
  test("accepts its grammar", () => expect(valid.filter(guard)).toEqual(valid));
  test("refuses the rest", () => expect(invalid.filter(guard)).toEqual([]));
  test("refuses what is not a string", () =>
    expect([undefined, null, 1, {}, [valid[0]]].filter(guard)).toEqual([]));
});

test("new localparts follow the strict grammar", () => {
  expect(isNewLocalpart("az09._=-/+")).toBe(true);
  expect(["", "A", "a b", "a:b", "é", "a*", "a\n"].filter(isNewLocalpart)).toEqual([]);
});

test("an ID splits at its first colon", () => {
  expect(localpartOf("@a:[::1]:8448")).toBe("a");
  expect(serverNameOf("@a:[::1]:8448")).toBe("[::1]:8448");
});

test("state key IDs do not collide", () => {
  const pairs = [
    ["a", "b"],
    ["ab", ""],
    ["", "ab"],
    ["a:", "b"],
    ["a", ":b"],
    ["a\0", "b"],
    ["a", "\0b"],
  ];
  expect(new Set(pairs.map(([type, stateKey]) => stateKeyId(type, stateKey))).size).toBe(
    pairs.length,
  );
});

test("room versions are found by their exact name", () => {
  expect(ROOM_VERSIONS).toEqual(["1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12"]);
  expect(["13", "03", "", "constructor"].filter(findRoomRules)).toEqual([]);
});
