import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { canonicalJson } from "../../src/protocol/canonical-json.ts";
import { countersign, referenceTo, signEvent } from "../../src/protocol/event-signing.ts";
import { parseJson, parseJsonObject } from "../../src/protocol/json.ts";
import {
  hasShortFields,
  parseEvent,
  signersOf,
  verifyEvent,
} from "../../src/protocol/pdu-checks.ts";
import { redact } from "../../src/protocol/redaction.ts";
import { generateSeed, signingKeyFromSeed } from "../../src/protocol/signing.ts";
import { seeded } from "./parsers/inputs.ts";
import { ALICE, joinedRoom, keys, member, message, newKey, versions, ZARA } from "./room.ts";

const knownUntil =
  (validUntil, known = Object.values(keys)) =>
  (serverName, keyId) => {
    const key = known.find((one) => one.serverName === serverName && one.keyId === keyId);
    return key && { publicKey: key.publicKey, validUntil };
  };

describe.each(versions())("a PDU in room version %s", (version) => {
  const number = Number(version);
  const room = joinedRoom(version);
  const { rules } = room;
  const event = room.build(message(ALICE));
  const problemWith = (fields) => parseEvent({ ...event.pdu, ...fields }, rules).problem ?? "none";
  const verify = (pdu, findKey = knownUntil(Infinity)) =>
    verifyEvent(parseEvent(pdu, rules).event, rules, findKey);
  const signedBy = (draft, server) => signEvent(room.build(draft).pdu, rules, keys[server]);

  test("comes through as it was signed, with unknown keys and without unsigned", () => {
    for (const sent of [
      room.create,
      room.build({ ...message(ALICE), ...parseJsonObject('{"__proto__":{"a":1},"x":2}') }),
    ]) {
      expect(verify({ ...parseJsonObject(sent.json), unsigned: { age: 1.5 } })).toEqual({
        event: sent,
        redacted: false,
      });
    }
  });

  test("needs each field, of the right type", () => {
    const wrong = {
      type: [undefined, 1, "é".repeat(256)],
      sender: [undefined, "alice", "@a:bad server", `@${"a".repeat(250)}:a.test`],
      room_id: [undefined, "room", number >= 12 ? "!room:a.test" : `!${"a".repeat(43)}`],
      event_id: number <= 2 ? [undefined, 1, "$no-server"] : [event.id],
      state_key: [null, 1, "é".repeat(256)],
      content: [undefined, null, [], JSON.rawJSON("1.5")],
      redacts: number <= 10 ? [null, 1] : [],
      origin_server_ts: [undefined, "1", JSON.rawJSON("1.0")],
      depth: [undefined, "1", -1, JSON.rawJSON("9007199254740992")],
      prev_events: [undefined, {}, [null], number <= 2 ? ["$a:b"] : [["$a", {}]]],
      auth_events: [undefined, ["a"], [["$a:b"]], [["$a:b", "hash"]]],
      hashes: [undefined, {}, { sha256: 1 }],
      signatures: [undefined, [], { a: "b" }, { a: { b: 1 } }],
    };
    for (const [field, values] of Object.entries(wrong)) {
      for (const value of values)
        expect(problemWith({ [field]: value })).toMatch(new RegExp(`^${field} must`));
    }
    expect(
      parseEvent({ ...room.create.pdu, room_id: number >= 12 ? event.roomId : undefined }, rules)
        .problem,
    ).toMatch(/^room_id/);
  });

  test("may reach each limit and not pass it", () => {
    const references = (length) => Array.from({ length }, () => referenceTo(event, rules));
    const body = `hi${"a".repeat(65_536 - event.json.length)}`;
    expect(
      problemWith({ prev_events: references(20), auth_events: references(10), depth: 2 ** 53 - 1 }),
    ).toBe("none");
    expect(problemWith({ prev_events: references(21) })).toMatch(/at most 20/);
    expect(problemWith({ auth_events: references(11) })).toMatch(/at most 10/);
    expect(problemWith({ content: { body }, unsigned: { body } })).toBe("none");
    expect(parseEvent({ ...event.pdu, content: { body: `${body}a` } }, rules)).toEqual({
      problem: expect.stringContaining("65536 bytes"),
      id: event.id,
    });
  });

  test("may hold floats and big integers up to version 5, but never one beyond a double", () => {
    for (const text of ["1.0", "9007199254740992"]) {
      expect(problemWith({ extra: parseJson(text) })).toMatch(number <= 5 ? /^none$/ : /^Numbers/);
    }
    expect(problemWith({ extra: parseJson("1e999") })).toMatch(/^Numbers/);
  });

  test("needs a good signature by a known key of its sender's server", () => {
    expect(verify({ ...event.pdu, signatures: {} }).problem).toMatch(/not signed by a.test/);
    expect(verify(signedBy(message(ALICE), "z.test").pdu).problem).toMatch(/not signed by a.test/);
    expect(verify(event.pdu, () => undefined).problem).toMatch(/no known, valid key/);
    expect(verify(event.pdu, knownUntil(Infinity, [newKey("a.test")])).problem).toMatch(/is wrong/);
    expect(verify({ ...event.pdu, depth: 99 }).problem).toMatch(/is wrong/);
  });

  test("may have a signature by an unknown key, but not a wrong one by a known key", () => {
    const second = signingKeyFromSeed("a.test", "ed25519:2", generateSeed());
    const { pdu } = countersign(event, rules, second);
    const both = knownUntil(Infinity, [keys["a.test"], second]);
    expect(verify(pdu, both).redacted).toBe(false);
    pdu.signatures["a.test"]["ed25519:2"] = pdu.signatures["a.test"]["ed25519:1"];
    expect(verify(pdu).redacted).toBe(false);
    expect(verify(pdu, both).problem).toMatch(/is wrong/);
  });

  test("needs a key that was still valid, from version 5", () => {
    const sentAt = event.pdu.origin_server_ts;
    expect(verify(event.pdu, knownUntil(sentAt)).redacted).toBe(false);
    expect("problem" in verify(event.pdu, knownUntil(sentAt - 1))).toBe(number >= 5);
  });

  test("is redacted if its content has changed", () => {
    const pdu = redact(event.pdu, rules);
    expect(verify({ ...event.pdu, content: { body: "forged" } })).toEqual({
      event: { id: event.id, roomId: event.roomId, pdu, json: canonicalJson(pdu) },
      redacted: true,
    });
  });

  test("is signed by its ID's server up to version 2, and by its authoriser's from version 8", () => {
    expect(signersOf(signedBy(message(ALICE), "z.test"), rules)).toEqual(
      number <= 2 ? ["a.test", "z.test"] : ["a.test"],
    );
    const join = room.build(
      member(ZARA, "join", ZARA, { join_authorised_via_users_server: ALICE }),
    );
    expect("problem" in verify(join.pdu)).toBe(number >= 8);
    const countersigned = countersign(join, rules, keys["a.test"]);
    expect(countersigned.id).toBe(join.id);
    expect(verify(countersigned.pdu)).toEqual({ event: countersigned, redacted: false });
  });

  test("need not be signed by the sender of a third-party invite, unless it ends as a plain one", () => {
    const invite = member(ALICE, "invite", ZARA, { third_party_invite: { signed: {} } });
    const { pdu } = signedBy(invite, "z.test");
    expect(verify(pdu).redacted).toBe(false);
    expect("problem" in verify({ ...pdu, extra: "spoils the hash" })).toBe(number <= 10);
  });

  test("never passes intact once any signed field is replaced, and never throws", async () => {
    const fields = [...Object.keys(event.pdu), "state_key", "redacts", "event_id", "origin", "x"];
    const junk = fc.oneof(
      fc.jsonValue({ maxDepth: 2 }),
      fc.constantFrom(ZARA, "$a:z.test", "m.room.member", []),
    );
    const property = fc.property(fc.constantFrom(...fields), junk, (field, value) => {
      const pdu = parseJson(JSON.stringify({ ...event.pdu, [field]: value }));
      fc.pre(canonicalJson(pdu) !== event.json);
      expect(parseEvent(value, rules).problem).toBeTypeOf("string");
      const parsed = parseEvent(pdu, rules);
      const outcome = parsed.event
        ? verifyEvent(parsed.event, rules, knownUntil(Infinity))
        : parsed;
      expect(
        outcome.problem !== undefined ||
          outcome.event.json === canonicalJson(redact(event.pdu, rules)),
      ).toBe(true);
    });
    await fc.assert(property, seeded(150));
  });
});

test("a type or state key is measured in bytes", () => {
  const fits = (fields: object) => hasShortFields({ type: "a", ...fields } as never);
  const [longest, tooLong] = [`${"é".repeat(127)}a`, "é".repeat(128)];
  expect([{ type: longest }, { state_key: longest }].map(fits)).toEqual([true, true]);
  expect([{ type: tooLong }, { state_key: tooLong }].map(fits)).toEqual([false, false]);
});
