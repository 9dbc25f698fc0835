import { describe, expect, test } from "vitest";
import { authoriseAuthEvents } from "../../../src/protocol/authorisation/index.ts";
import { authEventKeys } from "../../../src/protocol/authorisation/selection.ts";
import { ALICE, BOB, joinedRoom, member, message, outcome, versions } from "../room.ts";

describe.each(versions())("auth events in room version %s", (version) => {
  const number = Number(version);
  const room = joinedRoom(version).withLevels({}).withJoinRule("public");

  describe("selection", () => {
    const select = (draft) =>
      authEventKeys(draft, room.rules).map(
        ({ type, stateKey }) => type.replace("m.room.", "") + stateKey,
      );
    const always = [...(number < 12 ? ["create"] : []), "power_levels", `member${ALICE}`];
    const extras = {
      join_authorised_via_users_server: BOB,
      third_party_invite: { signed: { token: "/t" } },
    };

    test.each([
      ["a create event", room.create.pdu, []],
      ["a message", { ...message(ALICE), content: { membership: "join", ...extras } }, always],
      ["a ban", member(ALICE, "ban", BOB, extras), [...always, `member${BOB}`]],
      ["a leave", member(ALICE, "leave", ALICE, extras), always],
      ["a knock", member(ALICE, "knock", ALICE, extras), [...always, "join_rules"]],
      [
        "an invite",
        member(ALICE, "invite", BOB, extras),
        [...always, `member${BOB}`, "join_rules", "third_party_invite/t"],
      ],
      [
        "a join",
        member(ALICE, "join", ALICE, extras),
        [...always, "join_rules", ...(number >= 8 ? [`member${BOB}`] : [])],
      ],
    ])("for %s", (_name, draft, expected) => expect(select(draft)).toEqual(expected));
  });

  describe("the list", () => {
    const event = room.build(message(ALICE));
    const selected = room.authEvents(event.pdu);
    const others = selected.slice(0, -1);
    const sender = selected.at(-1);
    const judge = (authEvents) => outcome(authoriseAuthEvents(event, authEvents, room.rules));

    test("may be what selection chose", () => {
      expect(judge(selected)).toBe("allowed");
      expect(outcome(authoriseAuthEvents(room.create, [], room.rules))).toBe("allowed");
    });

    test("has no duplicates", () => {
      expect(judge([...selected, room.build(member(ALICE, "leave"))])).toBe(
        "auth-event-duplicated",
      );
    });

    test("has nothing that selection would not choose", () => {
      expect(judge([...selected, room.lookup("m.room.join_rules", "")])).toBe(
        "auth-event-unexpected",
      );
      expect(judge([...selected, room.lookup("m.room.member", BOB)])).toBe("auth-event-unexpected");
      const stateless = room.build({ ...message(ALICE), type: "m.room.power_levels" });
      expect(judge([stateless])).toBe("auth-event-unexpected");
    });

    test("has no rejected event", () => {
      expect(judge([...others, { ...sender, rejected: true }])).toBe("auth-event-rejected");
    });

    test("has the create event up to version 11, and never after", () => {
      expect(judge([sender])).toBe(number < 12 ? "create-event-missing" : "allowed");
      expect(judge([room.create, sender])).toBe(number < 12 ? "allowed" : "auth-event-unexpected");
    });

    test("has no event from another room", () => {
      const foreign = room.build({ ...member(ALICE, "join"), room_id: "!other:a.test" });
      expect(judge([...others, foreign])).toBe("auth-event-from-other-room");
    });
  });
});
