import { expect, test } from "vitest";
import { parseXMatrix } from "../../src/protocol/x-matrix.ts";

const expected = {
  origin: "a.example:8448",
  destination: "b.example",
  keyId: "ed25519:1",
  signature: "a+/b",
};

test.each([
  'X-Matrix origin="a.example:8448",destination="b.example",key="ed25519:1",sig="a+/b"',
  'X-Matrix   origin=a.example:8448 ,\tdestination=b.example\t, key=ed25519:1, sig="a+/b"',
  'x-matrix SIG="a+/b",Key="ed25519:1",DESTINATION="b.example",Origin="a.example:8448"',
  String.raw`X-Matrix origin="a\.example:8448",destination="\b.example",key="ed25519:1",sig="a+\/b"`,
  String.raw`X-Matrix x="\",origin=c",origin=a.example:8448,,destination=b.example,key=ed25519:1,sig=a+/b,`,
])("reads %s", (header) => {
  expect(parseXMatrix(header)).toEqual([expected]);
});

test("reads several headers that were joined into one", () => {
  const parsed = parseXMatrix("X-Matrix origin=a,key=k1,sig=s1, X-Matrix origin=a,key=k2,sig=s2");
  expect(parsed.map(({ keyId }) => keyId)).toEqual(["k1", "k2"]);
});

test.each([
  "",
  "Bearer token",
  "origin=a,key=k,sig=s",
  "X-Matrix origin=a,key=k",
  "X-Matrix origin=a,origin=b,key=k,sig=s",
  'X-Matrix origin="a/b",key=k,sig=s',
  'X-Matrix origin=a,key=k,sig="s',
  "X-Matrix origin=a,key=k,sig=s,stray",
  "X-Matrix origin=a,key=k,sig=s,empty=",
])("refuses %j", (header) => {
  expect(parseXMatrix(header)).toEqual([]);
});

test("refuses a long run of blanks without trying every way to split it", () => {
  expect(parseXMatrix(`X-Matrix origin=${" ".repeat(500_000)}"`)).toEqual([]);
});
