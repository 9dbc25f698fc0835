const REJECTIONS = {
  "create-has-prev-events": "A room can be created only once",
  "create-has-room-id": "In this room version a create event must not have a room ID",
  "create-on-other-server": "A room's ID must name its creator's server",
  "create-unknown-version": "The room version is not recognised",
  "create-without-creator": "The create event must name a creator",
  "create-invalid-additional-creators": "additional_creators must be a list of user IDs",

  "field-too-long": "The event's type or state key is too long",
  "auth-event-duplicated": "Two auth events are for the same piece of state",
  "auth-event-unexpected": "An auth event has no bearing on this event",
  "auth-event-rejected": "An auth event was itself rejected",
  "auth-event-from-other-room": "An auth event belongs to another room",
  "create-event-missing": "The room's create event is missing",
  "create-event-from-other-room": "The room ID does not match the create event",

  "room-not-federated": "This room is closed to users of other servers",
  "aliases-without-state-key": "An m.room.aliases event must have a state key",
  "aliases-of-other-server": "You can list only your own server's aliases",
  "sender-not-joined": "You are not in this room",
  "below-event-level": "Your power level is too low to send this event",
  "state-key-of-other-user": "You cannot set state that belongs to another user",
  "below-redact-level": "Your power level is too low to redact events from other servers",

  "member-malformed": "A member event needs a user ID as its state key, and a membership",
  "membership-unknown": "This room version has no such membership",
  "authoriser-did-not-sign": "The server of the user who authorised the join has not signed it",
  "sender-not-target": "You cannot join or knock for another user",
  "sender-banned": "You are banned from this room",
  "not-invited": "You are not invited to this room",
  "join-not-authorised":
    "You are not invited to this room, and no member who can invite has authorised your join",
  "join-rule-forbids-joining": "This room's join rule lets nobody join",
  "join-rule-forbids-knocking": "This room does not accept knocks",
  "sender-already-admitted": "You are already in this room or invited to it",
  "target-banned": "That user is banned from this room",
  "target-already-joined": "That user is already in this room",
  "nothing-to-leave": "You are not in this room, invited to it or knocking on it",
  "below-invite-level": "Your power level is too low to invite users",
  "below-kick-level": "Your power level is too low to remove users",
  "below-ban-level": "Your power level is too low to ban or unban users",
  "target-not-outranked": "Your power level must be higher than that user's",

  "third-party-invite-malformed": "A third-party invite needs a signed mxid and token",
  "third-party-invite-for-other-user": "The third-party invite was signed for another user",
  "third-party-invite-unknown": "This room has no third-party invite with that token",
  "third-party-invite-from-other-user": "The third-party invite was sent by another user",
  "third-party-invite-too-many-signatures":
    "The third-party invite has too many signatures and keys to check",
  "third-party-invite-not-signed": "The third-party invite has no valid signature",

  "levels-malformed": "Power levels must be integers",
  "user-levels-malformed": "The users in power levels must map user IDs to integers",
  "levels-name-creator": "A room's creators cannot be given a power level",
  "old-level-above-sender": "You cannot change a power level that is higher than your own",
  "new-level-above-sender": "You cannot set a power level higher than your own",
} as const;

export type RejectionReason = keyof typeof REJECTIONS;

export type Verdict = { allowed: true } | { allowed: false; reason: RejectionReason };

export const allow: Verdict = { allowed: true };

export const reject = (reason: RejectionReason): Verdict => ({ allowed: false, reason });

/** A sentence for the event's sender. */
export const describeRejection = (reason: RejectionReason): string => REJECTIONS[reason];
