// Who may call what. It is written from the spec, and from docs/ where the spec leaves the choice.
// A path that starts with its version is the client API's or, in SERVERS, the federation API's.
// A `*` stands for one path parameter.
//
//   Y  is let through     .  is refused     ?  either, since nothing is promised

export interface Row {
  /** The method and the whole path. */
  name: string;
  cells: Record<string, string>;
  /** The room to try it in, if not the private one. */
  room: string | undefined;
}

function table(prefix: string, text: string): Row[] {
  const [heading = [], ...rows] = text
    .split("\n")
    .map((line) => line.trim().split(/ +/))
    .filter(([first]) => first !== "" && first !== "#");
  return rows.map((words) => {
    const [method, path, room] = words.slice(heading.length);
    return {
      name: `${method} ${/^\/(v\d|unstable)\//.test(path) ? prefix : ""}${path}`,
      cells: Object.fromEntries(heading.map((who, column) => [who, words[column]])),
      room,
    };
  });
}

/**
 * The moderator, the member, the guest, and the locked and suspended users are in the room. The
 * member has no power. All others have the most, so that only their standing can stop them. The
 * bridge's bot and the server's admin are strangers. Rows run in order, and build on each other.
 */
export const IN_A_ROOM = table(
  "/_matrix/client",
  `
  moderator member guest left banned stranger bridge admin suspended locked
  # https://spec.matrix.org/v1.19/client-server-api/#room-history-visibility
  Y Y Y Y Y . . . Y .  GET /v3/rooms/*/state
  Y Y Y Y Y . . . Y .  GET /v3/rooms/*/state/*/*
  Y Y Y Y Y . . . Y .  GET /v3/rooms/*/members
  Y Y . . . . . . Y .  GET /v3/rooms/*/joined_members
  Y Y Y Y Y . . . Y .  GET /v3/rooms/*/messages
  Y Y Y Y Y . . . Y .  GET /v3/rooms/*/event/*
  Y Y Y Y Y . . . Y .  GET /v3/rooms/*/context/*
  Y Y Y Y Y . . . Y .  GET /v3/rooms/*/initialSync
  Y Y ? Y Y . . . Y .  GET /v3/events/*
  Y Y Y ? ? . . . Y .  GET /v3/events
  Y Y ? Y Y . . . Y .  GET /v1/rooms/*/relations/*
  Y Y ? ? ? . . . Y .  GET /v1/rooms/*/threads
  Y Y . Y Y . . . Y .  PUT /unstable/io.element.msc4306/rooms/*/thread/*/subscription
  Y Y . Y Y . . . Y .  GET /unstable/io.element.msc4306/rooms/*/thread/*/subscription
  Y Y . Y Y . . . Y .  DELETE /unstable/io.element.msc4306/rooms/*/thread/*/subscription
  Y Y ? ? ? . . . Y .  GET /v1/rooms/*/timestamp_to_event
  Y Y ? . . . . . Y .  GET /v1/rooms/*/hierarchy
  Y Y ? . . . . . Y .  GET /v1/room_summary/*
  Y Y . . . . . ? Y .  GET /v3/rooms/*/aliases
  # https://spec.matrix.org/v1.19/rooms/v12/#authorisation-rules
  Y Y Y . . . . . . .  PUT /v3/rooms/*/send/*/*
  Y . Y . . . . . . .  PUT /v3/rooms/*/state/*/*
  Y Y ? ? ? ? ? ? . .  PUT /v3/rooms/*/delayed_event/*/*
  Y . . . . . . . . .  PUT /v3/rooms/*/redact/*/*
  Y Y Y . . . . . ? .  PUT /v3/rooms/*/typing/*
  Y Y Y . . . . . Y .  POST /v3/rooms/*/receipt/*/*
  Y Y Y . . . . . Y .  POST /v3/rooms/*/read_markers
  Y Y . Y Y Y Y Y . .  POST /v3/rooms/*/report
  Y Y . . . . . . . .  POST /v3/rooms/*/report/*
  Y . . . . . . . . .  POST /v3/rooms/*/invite
  Y . . . . . . . . .  POST /v3/rooms/*/kick
  Y . . . . . . . . .  POST /v3/rooms/*/ban
  Y . . . . . . . . .  POST /v3/rooms/*/unban
  Y Y . . . . ? ? . .  PUT /v3/directory/room/*
  Y . . . . . . ? . .  DELETE /v3/directory/room/*
  Y . . . . . . ? . .  PUT /v3/directory/list/room/*
  . . . . . . Y . . .  PUT /v3/directory/list/appservice/*/*
  Y Y Y . . . . . . .  POST /v3/rooms/*/join
  Y Y Y . . . . . . .  POST /v3/join/*
  . . . . . . . . . .  POST /v3/knock/*
  Y Y Y Y . Y Y Y . .  POST /v3/rooms/*/join    public
  Y Y Y Y . Y Y Y . .  POST /v3/join/*          public
  . . . Y . Y Y Y . .  POST /v3/knock/*         knock
  Y . . . . . . . . .  POST /v3/rooms/*/upgrade knock
  Y Y Y ? ? ? ? ? Y .  POST /v3/rooms/*/leave
  Y Y . Y Y ? ? ? Y .  POST /v3/rooms/*/forget
  `,
);

/** The barred server is in the room, but the room's ACL denies it. */
export const SERVERS = table(
  "/_matrix/federation",
  `
  joined outside barred
  Y . .  GET /v1/event/*
  Y . .  GET /v1/event_auth/*/*
  Y . .  GET /v1/state/*
  Y . .  GET /v1/state_ids/*
  Y . .  GET /v1/backfill/*
  Y . .  POST /v1/get_missing_events/*
  Y . .  GET /v1/timestamp_to_event/*
  Y . .  GET /v1/hierarchy/*
  Y . .  POST /v1/rtc/livekit/get_token
  Y . .  PUT /v1/send/*
  Y . .  GET /v1/make_join/*/*
  Y . .  PUT /v1/send_join/*/*
  Y . .  PUT /v2/send_join/*/*
  . . .  GET /v1/make_knock/*/*
  . . .  PUT /v1/send_knock/*/*
  . . .  PUT /v1/exchange_third_party_invite/*
  Y ? .  PUT /v2/invite/*/*
  Y Y .  GET /v1/hierarchy/*       public
  Y Y .  GET /v1/make_join/*/*     public
  Y Y .  PUT /v2/send_join/*/*     public
  . Y .  GET /v1/make_knock/*/*    knock
  . Y .  PUT /v1/send_knock/*/*    knock
  Y . .  GET /v1/make_leave/*/*
  Y . .  PUT /v1/send_leave/*/*
  ? . .  PUT /v2/send_leave/*/*
  `,
);

/** Open to any server that signs its request. */
export const ANY_SERVER = [
  "GET /v1/publicRooms",
  "POST /v1/publicRooms",
  "GET /v1/media/download/*",
  "GET /v1/media/thumbnail/*",
  "GET /v1/query/profile",
  "GET /v1/query/directory",
  "GET /v1/query/*",
  "GET /v1/user/devices/*",
  "POST /v1/user/keys/query",
  "POST /v1/user/keys/claim",
  "PUT /v1/invite/*/*",
].map((name) => name.replace(" ", " /_matrix/federation"));

/**
 * What concerns the caller's own account, and so is open to any ordinary user.
 * https://spec.matrix.org/v1.19/client-server-api/#guest-access
 * https://spec.matrix.org/v1.19/client-server-api/#account-suspension
 * https://spec.matrix.org/v1.19/client-server-api/#account-locking
 */
export const OWN_ACCOUNT = table(
  "/_matrix/client",
  `
  member guest suspended locked
  Y Y Y .  GET /v3/account/whoami
  Y ? Y .  GET /v3/capabilities
  Y Y Y .  GET /unstable/org.matrix.msc1763/retention/configuration
  Y . Y .  POST /v1/login/get_token
  Y . Y .  POST /v3/account/deactivate
  Y Y Y .  GET /v3/devices
  Y Y Y .  GET /v3/devices/*
  Y Y Y .  PUT /v3/devices/*
  Y . Y .  DELETE /v3/devices/*
  Y . Y .  POST /v3/delete_devices
  Y . Y .  GET /v3/account/3pid
  Y . ? .  POST /v3/account/3pid
  Y . Y .  POST /v3/account/3pid/add
  Y . ? .  POST /v3/account/3pid/bind
  Y . . .  POST /v3/account/3pid/delete
  Y . ? .  POST /v3/account/3pid/unbind
  Y Y . .  PUT /v3/profile/*/*
  Y Y . .  DELETE /v3/profile/*/*
  Y . Y .  GET /v3/user/*/account_data/*
  Y . Y .  PUT /v3/user/*/account_data/*
  Y . Y .  GET /v3/user/*/rooms/*/account_data/*
  Y . Y .  PUT /v3/user/*/rooms/*/account_data/*
  Y . Y .  GET /v3/user/*/rooms/*/tags
  Y . Y .  PUT /v3/user/*/rooms/*/tags/*
  Y . Y .  DELETE /v3/user/*/rooms/*/tags/*
  Y Y Y .  POST /v3/user/*/filter
  Y Y Y .  GET /v3/user/*/filter/*
  Y . ? .  POST /v3/user/*/openid/request_token
  Y ? Y .  GET /v3/pushrules/
  Y ? Y .  GET /v3/pushrules/global/
  Y . Y .  GET /v3/pushrules/global/*/*
  Y . Y .  PUT /v3/pushrules/global/*/*
  Y . Y .  DELETE /v3/pushrules/global/*/*
  Y . Y .  GET /v3/pushrules/global/*/*/enabled
  Y . Y .  PUT /v3/pushrules/global/*/*/enabled
  Y . Y .  GET /v3/pushrules/global/*/*/actions
  Y . Y .  PUT /v3/pushrules/global/*/*/actions
  Y . Y .  GET /v3/pushers
  Y . Y .  POST /v3/pushers/set
  Y . Y .  GET /unstable/io.element.msc4308/thread_subscriptions
  Y . Y .  GET /v3/notifications
  Y . . .  POST /v3/createRoom
  Y ? Y .  GET /v3/joined_rooms
  Y ? Y .  POST /v3/publicRooms
  Y Y Y .  GET /v3/sync
  Y ? Y .  GET /v3/initialSync
  Y ? Y .  POST /unstable/org.matrix.simplified_msc3575/sync
  Y ? Y .  POST /v4/sync
  Y . Y .  POST /v3/search
  Y . Y .  POST /v3/user_directory/search
  Y . Y .  GET /v1/mutual_rooms
  Y . . .  POST /v3/users/*/report
  Y . Y .  GET /v3/admin/whois/*
  Y ? Y .  GET /v3/presence/*/status
  Y ? ? .  PUT /v3/presence/*/status
  Y Y Y .  PUT /v3/sendToDevice/*/*
  Y Y Y .  POST /v3/keys/upload
  Y Y Y .  POST /v3/keys/query
  Y Y Y .  POST /v3/keys/claim
  Y ? Y .  GET /v3/keys/changes
  Y . Y .  POST /v3/keys/device_signing/upload
  Y . Y .  POST /v3/keys/signatures/upload
  Y . Y .  PUT /unstable/org.matrix.msc3814.v1/dehydrated_device
  Y . Y .  GET /unstable/org.matrix.msc3814.v1/dehydrated_device
  Y . Y .  DELETE /unstable/org.matrix.msc3814.v1/dehydrated_device
  Y . Y .  GET /unstable/org.matrix.msc3814.v1/dehydrated_device/*/events
  Y . Y .  POST /unstable/org.matrix.msc3814.v1/dehydrated_device/*/events
  Y . Y .  POST /v3/room_keys/version
  Y . Y .  GET /v3/room_keys/version
  Y . Y .  GET /v3/room_keys/version/*
  Y . Y .  PUT /v3/room_keys/version/*
  Y . Y .  DELETE /v3/room_keys/version/*
  Y . Y .  PUT /v3/room_keys/keys
  Y . Y .  PUT /v3/room_keys/keys/*
  Y . Y .  PUT /v3/room_keys/keys/*/*
  Y . Y .  GET /v3/room_keys/keys
  Y . Y .  GET /v3/room_keys/keys/*/*
  Y . Y .  DELETE /v3/room_keys/keys
  Y . . .  POST /_matrix/media/v3/upload
  Y . . .  POST /_matrix/media/v1/create
  Y . . .  PUT /_matrix/media/v3/upload/*/*
  Y ? Y .  GET /v1/media/config
  Y Y Y .  GET /v1/media/download/*/*
  Y Y Y .  GET /v1/media/thumbnail/*/*
  Y . ? .  GET /v1/media/preview_url
  Y ? Y .  GET /v3/thirdparty/protocols
  Y . Y .  GET /v3/thirdparty/protocol/*
  Y . Y .  GET /v3/thirdparty/location
  Y . Y .  GET /v3/thirdparty/location/*
  Y . Y .  GET /v3/thirdparty/user
  Y . Y .  GET /v3/thirdparty/user/*
  Y . Y .  GET /v3/voip/turnServer
  Y ? Y .  GET /unstable/org.matrix.msc4143/rtc/transports
  Y . . .  POST /v1/rtc/livekit/get_token
  Y . . .  POST /v1/rtc/livekit/delegate_delayed_leave
  Y ? Y .  GET /v1/delayed_events
  Y ? Y .  GET /v1/delayed_events/*
  Y ? ? .  POST /v1/delayed_events/*/restart
  Y ? Y .  POST /v1/delayed_events/*/cancel
  Y ? ? .  POST /v1/delayed_events/*/send
  ? ? ? .  GET /oauth/userinfo
  ? ? ? .  POST /oauth/userinfo
  . . . .  POST /v1/appservice/*/ping
  Y ? Y Y  POST /v3/logout
  Y ? Y Y  POST /v3/logout/all
  `,
);

/** All that may be called with no credentials. */
export const PUBLIC = new Set([
  "GET /.well-known/matrix/client",
  "GET /.well-known/matrix/server",
  "GET /.well-known/matrix/support",
  "GET /",
  "GET /health",
  // These ask for the set-up token or the admin reset token in a form.
  "GET /setup",
  "POST /setup",
  "GET /setup/reset",
  "POST /setup/reset",
  // It only repeats what it was sent.
  "GET /_matrix/federation/unstable/myelin/echo/*",
  "GET /_synapse/admin/v1/server_version",
  "GET /_matrix/client/versions",
  "GET /_matrix/client/v3/login",
  "POST /_matrix/client/v3/login",
  "POST /_matrix/client/v3/refresh",
  "POST /_matrix/client/v3/register",
  "GET /_matrix/client/v3/register/available",
  "GET /_matrix/client/v1/register/m.login.registration_token/validity",
  "GET /_matrix/client/v3/profile/*",
  "GET /_matrix/client/v3/profile/*/*",
  "GET /_matrix/client/v3/directory/room/*",
  "GET /_matrix/client/v3/directory/list/room/*",
  "GET /_matrix/client/v3/publicRooms",
  "GET /_matrix/client/v1/room_summary/*",
  "GET /_matrix/media/v3/download/*/*",
  "GET /_matrix/media/v3/thumbnail/*/*",
  "GET /_matrix/key/v2/server",
  "GET /_matrix/key/v2/query/*",
  "POST /_matrix/key/v2/query",
  "GET /_matrix/federation/v1/version",
  "GET /_matrix/federation/v1/openid/userinfo",
  "GET /_matrix/client/v1/auth_metadata",
  "GET /_matrix/client/unstable/org.matrix.msc2965/auth_issuer",
  "GET /.well-known/jwks.json",
  "GET /.well-known/change-password",
  "GET /oauth/authorize",
  "POST /oauth/register",
  "POST /oauth/device",
  "POST /oauth/token",
  "POST /oauth/revoke",
  "GET /account/sign-in",
  "POST /account/sign-in",
  "GET /account/sign-up",
  "POST /account/sign-up",
  "POST /account/sign-out",
  "GET /account/forgot-password",
  "POST /account/forgot-password",
  ...["register", "account/3pid", "account/password"].flatMap((use) =>
    ["email", "msisdn"].map((medium) => `POST /_matrix/client/v3/${use}/${medium}/requestToken`),
  ),
  // These need a link from an email, or an identity server's signature.
  "GET /account/email/confirm",
  "POST /account/email/confirm",
  "GET /account/email/unsubscribe",
  "POST /account/email/unsubscribe",
  "POST /_matrix/client/v3/account/password",
  "PUT /_matrix/federation/v1/3pid/onbind",
  "POST /_matrix/federation/v1/3pid/onbind",
  "GET /_matrix/client/v3/login/sso/redirect",
  "GET /_matrix/client/v3/login/sso/redirect/*",
  "GET /_matrix/client/v3/auth/*/fallback/web",
  "POST /_matrix/client/v3/auth/*/fallback/web",
  "GET /_matrix/static/client/login/",
  "GET /_matrix/static/client/login",
  "GET /sign-on/start/*",
  "GET /sign-on/callback/*",
  "GET /sign-on/welcome",
  "POST /sign-on/welcome",
  // This has a token that a provider has signed.
  "POST /sign-on/logout/*",
  // These have an OpenID token in their body.
  "POST /livekit/jwt/get_token",
  "POST /livekit/jwt/sfu/get",
  // A delay's ID is its own credential.
  "POST /_matrix/client/unstable/org.matrix.msc4140/delayed_events/*",
  "POST /_matrix/client/unstable/org.matrix.msc4140/delayed_events/*/cancel",
  "POST /_matrix/client/unstable/org.matrix.msc4140/delayed_events/*/restart",
  "POST /_matrix/client/unstable/org.matrix.msc4140/delayed_events/*/send",
  // So is a rendezvous session's, and a device that has no account yet may make one.
  "GET /_matrix/client/unstable/io.element.msc4388/rendezvous",
  ...["org.matrix.msc4108", "io.element.msc4388"].flatMap((form) => [
    `POST /_matrix/client/unstable/${form}/rendezvous`,
    ...["GET", "PUT", "DELETE"].map(
      (verb) => `${verb} /_matrix/client/unstable/${form}/rendezvous/*`,
    ),
  ]),
  // These prove knowledge of the shared secret in their body.
  "GET /_synapse/admin/v1/register",
  "POST /_synapse/admin/v1/register",
]);

/** Pages on which a signed-in user looks after their own account. */
export const OWN_PAGE = /^\w+ \/(account(\/|$)|link$|oauth\/authorize$|sign-on\/consent$)/;

export const FOR_ADMINS = /^\w+ (\/_matrix\/client\/v1|\/_synapse|\/_myelin)?\/admin(\/|$)/;
