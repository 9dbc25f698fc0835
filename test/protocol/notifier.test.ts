// The bounds of what a notifier keeps for its users, and how long receipts may be held.
import { afterEach, describe, expect, test, vi } from "vitest";
import { type CommitNews, newsFor } from "../../src/core/listeners/commit-news.ts";
import { ReceiptWindow } from "../../src/core/listeners/receipt-window.ts";
import { Handoffs } from "../../src/core/notifier/handoffs.ts";
import { WAKE } from "../../src/core/notifier/messages.ts";
import { TypingLists } from "../../src/core/notifier/typing-lists.ts";
import type { EventId, RoomId, UserId } from "../../src/protocol/identifiers.ts";

const userId = (n: number) => `@user${n}:example.org` as UserId;
const roomId = (n: number) => `!room${n}:example.org` as RoomId;
const range = (length: number) => Array.from({ length }, (_, index) => index);
const newSocket = () => ({}) as WebSocket;

describe("handoffs", () => {
  const place = { slot: "slot", key: "key" };
  const keep = (handoffs: Handoffs, user: number, state: string) =>
    handoffs.keep(
      newSocket(),
      { userId: userId(user), count: 0 },
      { ...place, consumed: 0, state },
    );
  const take = (handoffs: Handoffs, user: number) =>
    handoffs.take(newSocket(), {
      userId: userId(user),
      userKey: user,
      typingAfter: 0,
      handoff: place,
    });

  test("take up 8 million characters at most", () => {
    const handoffs = new Handoffs();
    for (const user of range(256)) keep(handoffs, user, "x".repeat(64_000));
    expect(range(256).filter((user) => take(handoffs, user))).toHaveLength(8_000_000 / 64_000);
  });

  test("of others survive a user who has too much kept, whose own next sync reads D1", () => {
    const handoffs = new Handoffs();
    for (const user of range(255)) keep(handoffs, user, "state");
    const sockets = range(120).map(newSocket);
    handoffs.add(userId(255), sockets, "x".repeat(100_000));
    handoffs.keep(
      sockets[0]!,
      { userId: userId(255), count: 1 },
      { ...place, consumed: 0, state: "own" },
    );

    for (const user of range(255))
      expect(take(handoffs, user)).toEqual({ state: "state", backlog: [] });
    expect(take(handoffs, 255)).toEqual({ state: "own", backlog: [WAKE] });
  });
});

test("a notifier stores the typing of the 4,000 rooms that changed last, and gives a sync 200", () => {
  const rows = new Map<string, unknown>();
  const storage = { list: () => rows, put: rows.set.bind(rows), delete: rows.delete.bind(rows) };
  const open = () => new TypingLists(storage as unknown as SyncKvStorage);
  const type = (lists: TypingLists, room: number, revision: number) =>
    lists.set({ roomId: roomId(room), userIds: [], revision, membersAt: 0 }, [room < 3 ? 1 : 2]);
  const roomsOf = (userKey: number) =>
    open()
      .read(userKey, 0)
      .map((change) => change.roomId);

  const lists = open();
  for (const room of range(4000)) type(lists, room, 1);
  type(lists, 0, 2);
  type(open(), 4000, 1);
  expect(rows.size).toBe(4000);
  expect(roomsOf(1)).toEqual([roomId(2), roomId(0)]);
  expect(roomsOf(2)).toEqual(range(4001).slice(-200).map(roomId));
});

describe("a receipt leaves at least 300 ms of its two or ten seconds for the network", () => {
  afterEach(() => void vi.restoreAllMocks());
  const NOW = 1_000_000;

  test.for([
    [3, 1500],
    [10, 1500],
    [11, 1700],
    [5000, 7000],
  ] as const)("with %i online, the room's window lasts %i ms", ([online, ms]) => {
    vi.spyOn(Date, "now").mockReturnValue(NOW);
    const window = new ReceiptWindow();
    window.reopen(online);
    expect(window.msLeft).toBe(ms);
  });

  test.for([
    ["was sent 100 ms before its commit", -1600, 100],
    ["comes from a server whose clock is ahead", 60_000, 200],
  ] as const)("after the window, a sync holds little longer one that %s", ([, offset, ms]) => {
    vi.spyOn(Date, "now").mockReturnValue(NOW);
    const receipt = {
      userId: userId(2),
      type: "m.read",
      eventId: "$read" as EventId,
      ts: NOW + offset,
    };
    const commit: CommitNews = {
      stamp: "",
      after: 1,
      upTo: 2,
      madeAt: NOW - 1500,
      messages: [],
      senders: [],
      receipts: [{ ...receipt, position: 2 }] as CommitNews["receipts"],
      fullyRead: [],
      unread: new Map(),
      viewers: new Set([1, 2, 3]),
    };
    expect(newsFor({ userId: userId(1), userKey: 1 }, roomId(1), [commit]).canWaitMs).toBe(ms);
  });
});
