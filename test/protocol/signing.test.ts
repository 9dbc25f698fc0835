import { createHash } from "node:crypto";
import { describe, expect, test } from "vitest";
import { decodeBase64, encodeBase64 } from "../../src/protocol/base64.ts";
import { canonicalJson } from "../../src/protocol/canonical-json.ts";
import { contentHash, referenceTo, signEvent } from "../../src/protocol/event-signing.ts";
import { parseJson } from "../../src/protocol/json.ts";
import { parseEvent } from "../../src/protocol/pdu-checks.ts";
import { redact } from "../../src/protocol/redaction.ts";
import { findRoomRules } from "../../src/protocol/room-versions.ts";
import { signingKeyFromSeed, signJson, verifyJson } from "../../src/protocol/signing.ts";
import { refusalOf } from "./refusal.ts";
import { ALICE, message, newKey, Room, versions } from "./room.ts";

// https://spec.matrix.org/v1.19/appendices/#cryptographic-test-vectors
const key = signingKeyFromSeed(
  "domain",
  "ed25519:1",
  "YJDBA9Xnr2sVqXD9Vj7XVUnmFZcZrlw8Md7kMW+3XA1",
);
const signedAs = (signature) => ({ domain: { "ed25519:1": signature } });
const verifies = (object, publicKey = key.publicKey) =>
  verifyJson(object, "domain", "ed25519:1", publicKey);

const minimalEvent = {
  room_id: "!x:domain",
  sender: "@a:domain",
  origin: "domain",
  origin_server_ts: 1_000_000,
  signatures: {},
  hashes: {},
  type: "X",
  content: {},
  prev_events: [],
  auth_events: [],
  depth: 3,
  unsigned: { age_ts: 1_000_000 },
};

describe("the spec's vectors", () => {
  test.each([
    ["", ""],
    ["f", "Zg"],
    ["fo", "Zm8"],
    ["foo", "Zm9v"],
    ["foob", "Zm9vYg"],
    ["fooba", "Zm9vYmE"],
    ["foobar", "Zm9vYmFy"],
  ])("unpadded base64 of %j", (text, encoded) => {
    const bytes = new TextEncoder().encode(text);
    expect(encodeBase64(bytes)).toBe(encoded);
    expect(decodeBase64(encoded)).toEqual(bytes);
    expect(decodeBase64(btoa(text))).toEqual(bytes);
  });

  test.each([
    [{}, "K8280/U9SSy9IVtjBuVeLr+HpOB4BQFWbg+UZaADMtTdGYI7Geitb76LTrr5QV/7Xg4ahLwYGYZzuHGZKM5ZAQ"],
    [
      { one: 1, two: "Two" },
      "KqmLSbO39/Bzb0QIYE82zqLwsA+PDzYIpIRA2sRQ4sL53+sN6/fpNSoqE7BP7vBZhG6kYdD13EIMJpvhJI+6Bw",
    ],
  ])("signing %j", (object, signature) => {
    const signed = { ...object, signatures: signedAs(signature) };
    expect(signJson(object, key)).toEqual(signed);
    expect(verifies(signed)).toBe(true);
  });

  test("signing a minimal event", () => {
    expect(signEvent(minimalEvent, findRoomRules("3"), key).pdu).toEqual({
      ...minimalEvent,
      hashes: { sha256: "5jM4wQpv6lnBo7CLIghJuHdW+s2CMBJPUOGOC89ncos" },
      signatures: signedAs(
        "KxwGjPSDEtvnFgU00fwFz+l6d2pJM6XBIaMEn81SXPTRl16AqLAYqfIReFGZlHi5KLjAWbOoMszkwsQma+lYAg",
      ),
    });
  });

  test("signing an event with redactable content", () => {
    const event = {
      content: { body: "Here is the message content" },
      event_id: "$0:domain",
      origin: "domain",
      origin_server_ts: 1_000_000,
      type: "m.room.message",
      room_id: "!r:domain",
      sender: "@u:domain",
      signatures: {},
      unsigned: { age_ts: 1_000_000 },
    };
    expect(signEvent(event, findRoomRules("3"), key).pdu).toEqual({
      ...event,
      hashes: { sha256: "onLKD1bGljeBWQhWZ1kaP9SorVmRQNdN5aM2JYU2n/g" },
      signatures: signedAs(
        "Wm+VzmOUOz08Ds+0NTWb1d4CZrVsJSikkeRxh6aCcUwu6pNC78FunoD7KNWzqFn241eYHYMGCA5McEiVPdhzBA",
      ),
    });
  });
});

describe("signed JSON", () => {
  const signed = signJson({ a: 1 }, key);

  test("survives further signatures and unsigned data", () => {
    const [other, second] = [newKey("other"), { ...newKey("domain"), keyId: "ed25519:2" }];
    const all = signJson(signJson({ ...signed, unsigned: { age: 1 } }, other), second);
    expect(verifies(all)).toBe(true);
    expect(verifyJson(all, "other", "ed25519:1", other.publicKey)).toBe(true);
    expect(verifyJson(all, "domain", "ed25519:2", second.publicKey)).toBe(true);
  });

  test("fails once changed", () => expect(verifies({ ...signed, a: 2 })).toBe(false));

  test("fails under an unknown algorithm", () => {
    const odd = signJson({}, { ...key, keyId: "rsa:1" });
    expect(verifyJson(odd, "domain", "rsa:1", key.publicKey)).toBe(false);
  });

  test.each([undefined, null, "a", { domain: 1 }, signedAs(1), signedAs("!"), signedAs("AAAA")])(
    "fails with the signatures %j",
    (signatures) => expect(verifies({ a: 1, signatures })).toBe(false),
  );

  test("fails with a wrong or malformed key", () => {
    for (const publicKey of [
      newKey("domain").publicKey,
      "",
      "!",
      "AAAA",
      "/".repeat(43),
      `Ag${"A".repeat(41)}`,
    ]) {
      expect(verifies(signed, publicKey)).toBe(false);
    }
  });

  test("a short seed makes no key", () => {
    expect(() => signingKeyFromSeed("domain", "ed25519:1", "AAAA")).toThrow("32 bytes");
  });
});

describe.each(versions())("events in room version %s", (version) => {
  const rules = findRoomRules(version);
  const sign = (fields) =>
    signEvent({ ...minimalEvent, unsigned: undefined, ...fields }, rules, key);

  if (Number(version) <= 2) {
    test("the ID is made up, names our server and is hashed", () => {
      const { id, pdu } = sign({ event_id: "$template:elsewhere" });
      expect(id).toMatch(/^\$[\w-]{24}:domain$/);
      expect(id).not.toBe(sign({}).id);
      expect(pdu.event_id).toBe(id);
      expect(contentHash({ ...pdu, event_id: "$other:domain" })).not.toBe(pdu.hashes.sha256);
    });
  } else {
    test("the ID is the reference hash, in the version's alphabet", () => {
      const { id, pdu } = sign({ origin: undefined, content: { body: "gone" }, depth: 5 });
      const reference = `{"auth_events":[],"content":{},"depth":5,"hashes":{"sha256":"${pdu.hashes.sha256}"},"origin_server_ts":1000000,"prev_events":[],"room_id":"!x:domain","sender":"@a:domain","type":"X"}`;
      const hash = createHash("sha256").update(reference).digest("base64").replace("=", "");
      expect(hash).toMatch(/[+/]/);
      expect(id).toBe(
        `$${version === "3" ? hash : hash.replaceAll("+", "-").replaceAll("/", "_")}`,
      );
    });

    test("redaction keeps the ID and the signature, but not the content hash", () => {
      const { id, pdu, json } = sign({ content: { body: "gone" } });
      const redacted = redact(pdu, rules);
      expect(json).toBe(canonicalJson(pdu));
      expect(referenceTo({ id, pdu: redacted }, rules)).toEqual(referenceTo({ id, pdu }, rules));
      const parsed = parseEvent(redacted, rules);
      expect(parsed.id ?? parsed.event.id).toBe(id);
      expect(verifies(redacted)).toBe(true);
      expect(contentHash(pdu)).toBe(pdu.hashes.sha256);
      expect(contentHash(redacted)).not.toBe(pdu.hashes.sha256);
    });
  }

  test("an event may fill 65,536 bytes and no more", () => {
    const spare = 65_536 - sign({ content: { body: "" } }).json.length;
    const fill = (last) =>
      refusalOf(() => sign({ content: { body: "a".repeat(spare - 1) + last } }));
    expect(fill("a")).toBe("accepted");
    expect(fill("é")).toBe("413 M_TOO_LARGE");
  });

  test.each(["type", "state_key", "sender", "room_id"])("%s may fill 255 bytes", (field) => {
    expect(refusalOf(() => sign({ [field]: `${"é".repeat(127)}a` }))).toBe("accepted");
    expect(refusalOf(() => sign({ [field]: "é".repeat(128) }))).toBe("413 M_TOO_LARGE");
  });
});

describe.each(["1.0", "1.1", "1e-07", "9007199254740993", "-9007199254740992"])(
  "the number %s",
  (number) => {
    const draft = { ...message(ALICE), content: parseJson(`{"n":[${number}]}`) };

    test.each(versions(1, 5))("keeps its text and its hash in version %s", (version) => {
      const { json, pdu } = new Room(version).build(draft);
      expect(json).toContain(`"content":{"n":[${number}]}`);
      expect(contentHash(parseJson(json))).toBe(pdu.hashes.sha256);
    });

    test.each(versions(6))("is refused in version %s", (version) => {
      expect(refusalOf(() => new Room(version).build(draft))).toBe("400 M_BAD_JSON");
    });
  },
);

test("a number beyond a double is refused even where floats are not", () => {
  const draft = { ...message(ALICE), content: parseJson('{"n":1e999}') };
  expect(refusalOf(() => new Room("5").build(draft))).toBe("400 M_BAD_JSON");
});

test("only a version 12 room takes its ID from its create event", () => {
  const { id, roomId, json } = new Room("12").create;
  expect(roomId).toBe(id.replace("$", "!"));
  expect(json).not.toContain("room_id");
  expect(new Room("11").create.roomId).toBe("!room:a.test");
  expect(() => new Room("11", {}, { room_id: undefined })).toThrow("needs a room_id");
});
