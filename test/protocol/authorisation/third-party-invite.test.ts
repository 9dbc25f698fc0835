import { describe, expect, test } from "vitest";
import { signJson } from "../../../src/protocol/signing.ts";
import { ALICE, BOB, CAROL, joinedRoom, member, newKey, state, versions, ZARA } from "../room.ts";

const identityKey = newKey("identity.test");
const otherKey = newKey("identity.test");
const signed = signJson({ mxid: ZARA, token: "t" }, identityKey);

const invite = (thirdParty = { signed }, sender = BOB, target = ZARA) =>
  member(sender, "invite", target, { third_party_invite: thirdParty });

describe.each(versions())("a third-party invite in room version %s", (version) => {
  const pending = (content = { public_key: identityKey.publicKey }) =>
    joinedRoom(version).with(state(BOB, "m.room.third_party_invite", content, "t"));

  test("may be signed by the single key or a listed one", () => {
    expect(pending().judge(invite())).toBe("allowed");
    const list = [null, { public_key: "!" }, { public_key: identityKey.publicKey }];
    expect(pending({ public_key: otherKey.publicKey, public_keys: list }).judge(invite())).toBe(
      "allowed",
    );
  });

  test("needs only one good signature", () => {
    const signatures = { a: null, b: { "ed25519:1": "!" }, ...signed.signatures };
    expect(pending().judge(invite({ signed: { ...signed, signatures } }))).toBe("allowed");
  });

  test("holds after its sender has left", () => {
    expect(pending().with(member(BOB, "leave")).judge(invite())).toBe("allowed");
  });

  test("cannot lift a ban", () => {
    expect(
      pending()
        .with(member(ALICE, "ban", ZARA))
        .judge(invite()),
    ).toBe("target-banned");
  });

  test("needs a signed mxid and token", () => {
    for (const malformed of [
      null,
      {},
      { signed: "a" },
      { signed: { mxid: ZARA } },
      { signed: { token: "t" } },
    ]) {
      expect(pending().judge(invite(malformed))).toBe("third-party-invite-malformed");
    }
  });

  test("must match the target, the token and the sender", () => {
    expect(pending().judge(invite({ signed }, BOB, CAROL))).toBe(
      "third-party-invite-for-other-user",
    );
    expect(pending().judge(invite({ signed: { ...signed, token: "u" } }))).toBe(
      "third-party-invite-unknown",
    );
    expect(pending().judge(invite({ signed }, ALICE))).toBe("third-party-invite-from-other-user");
  });

  test("is refused when unsigned, altered or signed by another key", () => {
    const bare = { mxid: ZARA, token: "t" };
    for (const bad of [bare, { ...signed, extra: 1 }, signJson(bare, otherKey)]) {
      expect(pending().judge(invite({ signed: bad }))).toBe("third-party-invite-not-signed");
    }
    expect(pending({}).judge(invite())).toBe("third-party-invite-not-signed");
  });

  test("may ask for at most 256 signature checks", () => {
    const withKeys = (length) =>
      pending({
        public_key: identityKey.publicKey,
        public_keys: Array.from({ length: length - 1 }, (_, index) => ({ public_key: `${index}` })),
      });
    expect(withKeys(256).judge(invite())).toBe("allowed");
    expect(withKeys(257).judge(invite())).toBe("third-party-invite-too-many-signatures");
  });
});
