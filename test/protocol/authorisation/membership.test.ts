import { describe, expect, test } from "vitest";
import { redact } from "../../../src/protocol/redaction.ts";
import { signJson } from "../../../src/protocol/signing.ts";
import { ALICE, BOB, CAROL, joinedRoom, member, newKey, Room, versions, ZARA } from "../room.ts";

const MEMBERSHIPS = ["join", "invite", "knock", "leave", "ban"];

/** The outcome of `draft` for each membership that `user` might have had before it. */
const byMembership = (room, user, draft) =>
  Object.fromEntries(
    MEMBERSHIPS.map((membership) => [membership, room.with(member(user, membership)).judge(draft)]),
  );

const outcomes = (usual, exceptions) => ({
  ...Object.fromEntries(MEMBERSHIPS.map((membership) => [membership, usual])),
  ...exceptions,
});

describe.each(versions())("membership in room version %s", (version) => {
  const number = Number(version);
  const ruled = (joinRule) => joinedRoom(version).withJoinRule(joinRule);
  const carolJoins = (room) => byMembership(room, CAROL, member(CAROL, "join"));
  const closed = outcomes("join-rule-forbids-joining", { ban: "sender-banned" });
  const admitted = { join: "allowed", invite: "allowed", ban: "sender-banned" };
  const bobAt50 = (content, carol = 0) =>
    joinedRoom(version)
      .with(member(CAROL, "join"))
      .withLevels({ users: { [BOB]: 50, [CAROL]: carol }, ...content });

  test("needs a target and a known membership", () => {
    const room = joinedRoom(version);
    expect(room.judge({ ...member(ALICE, "join"), state_key: undefined })).toBe("member-malformed");
    expect(room.judge(member(ALICE, "ban", "bob"))).toBe("member-malformed");
    expect(room.judge(member(ALICE, undefined))).toBe("member-malformed");
    for (const unknown of ["kick", null, ["join"]])
      expect(room.judge(member(ALICE, unknown))).toBe("membership-unknown");
  });

  describe("join", () => {
    test("is free for the creator straight after the create event", () => {
      expect(new Room(version).judge(member(ALICE, "join"))).toBe("allowed");
      expect(new Room(version, { additional_creators: [BOB] }).judge(member(BOB, "join"))).toBe(
        "not-invited",
      );
      expect(new Room(version, { creator: BOB }).judge(member(BOB, "join"))).toBe(
        number <= 10 ? "allowed" : "not-invited",
      );
    });

    test("is not free for the creator later", () => {
      const room = joinedRoom(version).with(member(ALICE, "leave"));
      expect(room.judge(member(ALICE, "join"))).toBe("not-invited");
      expect(room.judge({ ...member(ALICE, "join"), prev_events: [room.create.id, "$a"] })).toBe(
        "not-invited",
      );
    });

    test("cannot be done for another", () => {
      expect(ruled("public").judge(member(ALICE, "join", CAROL))).toBe("sender-not-target");
    });

    test("in a public room", () => {
      expect(carolJoins(ruled("public"))).toEqual(outcomes("allowed", admitted));
    });

    test("in an invite-only room, which is the default", () => {
      expect(carolJoins(ruled("invite"))).toEqual(outcomes("not-invited", admitted));
      expect(carolJoins(joinedRoom(version))).toEqual(outcomes("not-invited", admitted));
    });

    test.each([
      ["knock", 7, "not-invited"],
      ["restricted", 8, "join-not-authorised"],
      ["knock_restricted", 10, "join-not-authorised"],
    ])("in a %s room, from version %d", (joinRule, since, refusal) => {
      expect(carolJoins(ruled(joinRule))).toEqual(
        number >= since ? outcomes(refusal, admitted) : closed,
      );
    });

    test("under an unknown rule", () => expect(carolJoins(ruled("private"))).toEqual(closed));

    test("needs its authoriser's server to sign, from version 8", () => {
      const room = ruled("public");
      const refused = number >= 8 ? "authoriser-did-not-sign" : "allowed";
      const via = (authoriser) =>
        member(ZARA, "join", ZARA, { join_authorised_via_users_server: authoriser });
      for (const authoriser of [ALICE, "z.test", null])
        expect(room.judge(via(authoriser))).toBe(refused);

      const event = room.build(via(ALICE));
      const { signatures } = signJson(redact(event.pdu, room.rules), newKey("a.test"));
      expect(room.judgeEvent({ ...event, pdu: { ...event.pdu, signatures } })).toBe("allowed");
    });
  });

  describe("invite", () => {
    const invite = member(BOB, "invite", ZARA);

    test("needs a joined sender", () => {
      expect(byMembership(joinedRoom(version), BOB, invite)).toEqual(
        outcomes("sender-not-joined", { join: "allowed" }),
      );
    });

    test("needs a target who is neither joined nor banned", () => {
      expect(byMembership(joinedRoom(version), ZARA, invite)).toEqual(
        outcomes("allowed", { join: "target-already-joined", ban: "target-banned" }),
      );
    });

    test("needs the invite level", () => {
      expect(bobAt50({ invite: 50 }).judge(invite)).toBe("allowed");
      expect(bobAt50({ invite: 51 }).judge(invite)).toBe("below-invite-level");
    });
  });

  test("leaving needs something to leave", () => {
    expect(byMembership(joinedRoom(version), CAROL, member(CAROL, "leave"))).toEqual(
      outcomes("nothing-to-leave", {
        join: "allowed",
        invite: "allowed",
        knock: number >= 7 ? "allowed" : "nothing-to-leave",
      }),
    );
  });

  describe.each([
    ["kick", "leave"],
    ["ban", "ban"],
  ])("%s", (action, membership) => {
    const draft = member(BOB, membership, CAROL);

    test("needs a joined sender", () => {
      expect(byMembership(bobAt50(), BOB, draft)).toEqual(
        outcomes("sender-not-joined", { join: "allowed" }),
      );
    });

    test("needs its own level", () => {
      expect(bobAt50({ kick: 51, ban: 51, [action]: 50 }).judge(draft)).toBe("allowed");
      expect(bobAt50({ [action]: 51 }).judge(draft)).toBe(`below-${action}-level`);
    });

    test("needs a lower target", () => {
      expect(bobAt50({}, 49).judge(draft)).toBe("allowed");
      expect(bobAt50({}, 50).judge(draft)).toBe("target-not-outranked");
    });

    test("cannot reach a creator from version 12", () => {
      const room = joinedRoom(version, { additional_creators: [CAROL] });
      const expected = number < 12 ? "allowed" : "target-not-outranked";
      expect(room.judge(member(ALICE, membership, CAROL))).toBe(expected);
      room.withLevels({ users: { [BOB]: Number.MAX_SAFE_INTEGER } });
      expect(room.judge(member(BOB, membership, ALICE))).toBe(expected);
    });
  });

  test("unbanning needs both the ban and the kick level", () => {
    const unban = (content) =>
      bobAt50(content)
        .with(member(ALICE, "ban", CAROL))
        .judge(member(BOB, "leave", CAROL));
    expect(unban({})).toBe("allowed");
    expect(unban({ ban: 51 })).toBe("below-ban-level");
    expect(unban({ kick: 51 })).toBe("below-kick-level");
  });
});

describe.each([
  ...versions(8).map((version) => [version, "restricted"]),
  ...versions(10).map((version) => [version, "knock_restricted"]),
])("the authoriser of a join in a version %s %s room", (version, joinRule) => {
  const join = member(CAROL, "join", CAROL, { join_authorised_via_users_server: BOB });
  const room = () => joinedRoom(version).withJoinRule(joinRule);

  test("is joined", () => {
    expect(byMembership(room(), BOB, join)).toEqual(
      outcomes("join-not-authorised", { join: "allowed" }),
    );
  });

  test("has the invite level", () => {
    expect(
      room()
        .withLevels({ invite: 1, users: { [BOB]: 1 } })
        .judge(join),
    ).toBe("allowed");
    expect(room().withLevels({ invite: 1 }).judge(join)).toBe("join-not-authorised");
  });
});

test.each(versions(1, 6))("version %s has no knocking", (version) => {
  expect(joinedRoom(version).withJoinRule("knock").judge(member(CAROL, "knock"))).toBe(
    "membership-unknown",
  );
});

describe.each(versions(7))("a knock in room version %s", (version) => {
  const knock = member(CAROL, "knock");
  const ruled = (joinRule) => joinedRoom(version).withJoinRule(joinRule);

  test("needs a join rule that allows it", () => {
    const allowing = Number(version) >= 10 ? ["knock", "knock_restricted"] : ["knock"];
    for (const joinRule of ["knock", "knock_restricted", "public", "invite", "restricted"]) {
      expect(ruled(joinRule).judge(knock)).toBe(
        allowing.includes(joinRule) ? "allowed" : "join-rule-forbids-knocking",
      );
    }
  });

  test("cannot be done for another", () => {
    expect(ruled("knock").judge(member(ALICE, "knock", CAROL))).toBe("sender-not-target");
  });

  test("comes from outside", () => {
    expect(byMembership(ruled("knock"), CAROL, knock)).toEqual(
      outcomes("sender-already-admitted", {
        knock: "allowed",
        leave: "allowed",
        ban: "sender-banned",
      }),
    );
  });
});
