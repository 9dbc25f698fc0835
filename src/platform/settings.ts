import * as z from "zod";
import { invalidParam } from "../protocol/errors.ts";
import { isRoomAlias, isServerName, isUserId } from "../protocol/identifiers.ts";
import { measureJson } from "../protocol/json.ts";
import { ROOM_VERSIONS } from "../protocol/room-versions.ts";
import { isServerPattern } from "../protocol/server-patterns.ts";
import { passwordSchemes } from "./password-schemes.ts";
import { providerList } from "./provider-settings.ts";
import { listOf, splitList } from "./setting-lists.ts";

const toggle = z.stringbool({ error: "Expected true or false" });

const megabytes = z
  .string()
  .regex(/^\d{1,9}$/, "Expected a whole number of megabytes")
  .transform(Number);

const EMAIL_ADDRESS = /^[^@:<>()[\]"]+@(?:[\p{L}\p{M}\p{N}-]+\.)*[\p{L}\p{M}\p{N}-]+$/u;

const contacts = listOf({
  expected: "a Matrix ID such as @ann:example.org, or an email address with no name before it",
  isValid: (contact) => isUserId(contact) || EMAIL_ADDRESS.test(contact),
  normalise: (contact) => contact.replace(/^<?(?:mailto:)?|>$/gi, ""),
});

const typedWebAddress = z
  .string()
  .refine(
    (text) => text === "" || (/^https?:\/\//i.test(text) && URL.canParse(text)),
    "Expected an address that starts with https://",
  );

const webAddress = typedWebAddress.transform((text) => text && new URL(text).href);

const MAX_WELL_KNOWN_LENGTH = 10_000;
const MAX_WELL_KNOWN_DEPTH = 20;

const wellKnownKeys = z
  .string()
  .max(MAX_WELL_KNOWN_LENGTH, `Expected at most ${MAX_WELL_KNOWN_LENGTH} characters`)
  .transform((text): unknown => {
    try {
      return measureJson(text).depth > MAX_WELL_KNOWN_DEPTH ? null : JSON.parse(text || "{}");
    } catch {
      return null;
    }
  })
  .pipe(
    z.record(
      z.string(),
      z.unknown(),
      'Expected a JSON object such as {"io.element.e2ee": {"default": false}}',
    ),
  )
  .refine((keys) => !("m.homeserver" in keys), "Expected no m.homeserver, which PUBLIC_URL sets");

/** The most rooms that AUTO_JOIN_ROOMS names, and that an invitation does. */
export const MAX_AUTO_JOIN_ROOMS = 20;

const roomAliases = listOf({
  expected: "a room's address such as #welcome:example.org",
  isValid: isRoomAlias,
})
  .refine(
    ({ length }) => length <= MAX_AUTO_JOIN_ROOMS,
    `Expected at most ${MAX_AUTO_JOIN_ROOMS} rooms`,
  )
  .transform((aliases) => aliases.filter(isRoomAlias));

const days = z
  .string()
  .regex(/^\d{1,5}$/, "Expected a whole number of days")
  .transform(Number);

const serverPatterns = listOf({
  expected: "a server name such as example.org or *.example.org, with no https:// or user",
  isValid: isServerPattern,
  // Other programs' lists write .example.org for a domain and all below it.
  normalise: (name) => (/^\.[a-z\d]/i.test(name) ? [name.slice(1), `*${name}`] : name),
});

const serverNames = listOf({
  expected: "a server name such as example.org, with no https://",
  isValid: isServerName,
});

/** https://www.rfc-editor.org/rfc/rfc7065#section-3.1 */
const TURN_URI = /^turns?:(?:[\w.-]+|\[[a-f\d:.]+\])(?::\d{1,5})?(?:\?transport=(?:udp|tcp))?$/i;

const turnUris = listOf({
  expected: "a URI such as turn:turn.example.org:3478 or turns:turn.example.org?transport=tcp",
  isValid: (uri) => TURN_URI.test(uri),
});

/** A URL with no last slash, or nothing. */
const serviceUrl = (scheme: "ws" | "http"): z.ZodType<string, string> =>
  z
    .string()
    .refine(
      (url) => url === "" || [`${scheme}:`, `${scheme}s:`].includes(URL.parse(url)?.protocol ?? ""),
      `Expected a URL that starts with ${scheme}s://`,
    )
    .transform((url) => url.replace(/\/$/, ""));

/**
 * Every setting, as the text that an operator writes. The console shows its `description`, and
 * never the value of a `secret`.
 */
export const SETTINGS = z.object({
  PUBLIC_URL: webAddress
    .refine((url) => url === "" || url === `${URL.parse(url)?.origin}/`, "Expected no path")
    .transform((url) => url.slice(0, -1))
    .default("")
    .meta({
      description:
        "Where apps and other servers find this one, such as https://matrix.example.org. If empty, wherever they asked.",
    }),
  WELL_KNOWN_CLIENT: wellKnownKeys.default({}).meta({
    description:
      "More keys for /.well-known/matrix/client, such as m.tile_server, as a JSON object. Anyone can read them.",
  }),
  SUPPORT_CONTACTS: contacts.default([]).meta({
    description: "The Matrix IDs or email addresses of this server's admins, for anyone to see.",
  }),
  SECURITY_CONTACTS: contacts
    .default([])
    .meta({ description: "The same, for reports of security problems." }),
  SUPPORT_PAGE: webAddress
    .default("")
    .meta({ description: "The address of a page of help for this server's users." }),
  REGISTRATION: z.enum(["token", "open", "closed"]).default("token").meta({
    description:
      "Who may make an account: those with an invitation (token), anyone (open) or nobody (closed).",
  }),
  REGISTRATION_SHARED_SECRET: z
    .string()
    .default("")
    .meta({ description: "Lets whoever knows it make accounts, admins included.", secret: true }),
  AUTO_JOIN_ROOMS: roomAliases.default([]).meta({
    description:
      "The addresses of the rooms that every new member is put into, separated by commas.",
  }),
  USER_DIRECTORY: z.enum(["shared", "all"]).default("shared").meta({
    description:
      "Which of this server's users can be found by name: those in a public room or a room with the searcher (shared), or all.",
  }),
  CLIENT_URL: typedWebAddress
    .refine((url) => !/^\w+:\/\/+[^/?#]*\{/.test(url), "Expected {server} only after the host")
    .default("")
    .meta({
      description:
        "The chat app that the home page and sign-up offer in place of app.element.io. {server} in it stands for this server.",
    }),
  CLIENT_NAME: z.string().default("").meta({ description: "What those pages call that app." }),
  PASSWORDS: toggle.default(true).meta({
    description:
      "Whether people may sign in and sign up with a password. If not, only single sign-on is left.",
  }),
  RATE_LIMITS: z
    .enum(["on", "off"])
    .default("on")
    .meta({ description: "Whether callers who make too many requests are slowed down." }),
  DEFAULT_ROOM_VERSION: z
    .enum(ROOM_VERSIONS)
    .default("12")
    .meta({ description: "The version of a new room, unless its creator picks another." }),
  ROOM_DIRECTORY: z.enum(["local", "public"]).default("local").meta({
    description:
      "Who may list the published rooms: only this server's users (local), or anyone, other servers included (public).",
  }),
  ROOM_PUBLISHERS: z
    .enum(["users", "admins"])
    .default("users")
    .meta({ description: "Who may put a room in the directory: any user, or only admins." }),
  PRESENCE: z.enum(["local", "federated", "off"]).default("local").meta({
    description:
      "Who learns whether a user is online: this server's users, other servers too, or nobody.",
  }),
  FEDERATE_DEVICE_NAMES: toggle
    .default(false)
    .meta({ description: "Whether other servers are told what users have named their devices." }),
  MAX_UPLOAD_MB: megabytes.default(100).meta({ description: "The largest file, in megabytes." }),
  MEDIA_QUOTA_MB: megabytes
    .default(10_000)
    .meta({ description: "How many megabytes each user may upload in all." }),
  REMOTE_MEDIA_CACHE_MB: megabytes.default(10_000).meta({
    description:
      "How many megabytes of other servers' files are kept. The least recently used go first. 0 keeps them all.",
  }),
  UNAUTHENTICATED_MEDIA: toggle.default(false).meta({
    description: "Whether files can be downloaded without signing in, as old clients need.",
  }),
  TRUSTED_KEY_SERVERS: serverNames.default(["matrix.org"]).meta({
    description:
      "Servers to ask for the keys of a server that cannot be reached, separated by commas.",
  }),
  URL_PREVIEWS: toggle
    .default(false)
    .meta({ description: "Whether the server fetches the links in messages to preview them." }),
  GUEST_ACCESS: toggle
    .default(false)
    .meta({ description: "Whether people with no account may look around as guests." }),
  EMAIL_FROM: z
    .union([z.literal(""), z.email()], "Expected an email address")
    .default("")
    .meta({ description: "The address that email is sent from. It needs the EMAIL binding too." }),
  IDENTITY_SERVERS: serverNames.default([]).meta({
    description:
      "Identity servers that users may invite through and publish addresses on, separated by commas.",
  }),
  FEDERATION_ALLOW_LIST: serverPatterns.default([]).meta({
    description: "If not empty, the only servers to federate with. A * stands for any text.",
  }),
  FEDERATION_DENY_LIST: serverPatterns.default([]).meta({
    description: "Servers never to federate with, even if they are on the allow list.",
  }),
  ANTISPAM_URL: serviceUrl("http").default("").meta({
    description:
      "A moderation bot to ask about each invite and join: the base_url that it gives for synapse-http-antispam.",
  }),
  ANTISPAM_SECRET: z
    .string()
    .regex(/^[ -~]*$/, "Expected ASCII text on one line")
    .default("")
    .meta({ description: "The authorization that the bot expects.", secret: true }),
  ANTISPAM_WHEN_DOWN: z.enum(["refuse", "allow"]).default("refuse").meta({
    description: "What becomes of invites and joins while that bot gives no answer.",
  }),
  DATABASE_TARGET_MB: megabytes
    .refine((size) => size >= 1, "Expected at least 1")
    .default(4000)
    .meta({
      description:
        "The database's size, in megabytes, above which the oldest history moves to R2. It stays readable there.",
    }),
  SEARCH_TARGET_MB: megabytes
    .refine((size) => size >= 1 && size <= 9000, "Expected 1 to 9000")
    .default(8000)
    .meta({
      description:
        "The search index's size, in megabytes, above which search stops finding the oldest messages.",
    }),
  MESSAGE_RETENTION_DAYS: days.default(0).meta({
    description:
      "How many days after its arrival a message is erased for good. 0 keeps it for ever.",
  }),
  ROOM_RETENTION_MIN_DAYS: days.default(0).meta({
    description:
      "The fewest days after which a room's own m.room.retention can have its messages erased here, whichever server its admins are on. 0 ignores what rooms ask for.",
  }),
  ROOM_RETENTION_DEFAULT_DAYS: days.default(0).meta({
    description:
      "How many days a message is kept in a room that sets no lifetime of its own. 0 keeps it as long as MESSAGE_RETENTION_DAYS allows.",
  }),
  REMOTE_MEDIA_RETENTION_DAYS: days.default(0).meta({
    description:
      "How many days a copy of another server's file is kept after its last use. 0 keeps it for ever.",
  }),
  SNAPSHOT_RETENTION_DAYS: days
    // A recovery keeps the files that the database no longer knows for only 30 days.
    .refine((kept) => kept <= 30, "Expected 0 to 30")
    .default(7)
    .meta({
      description:
        "How many days each daily snapshot is kept in R2, with whatever has been deleted since. 0 takes none, and deletes them all.",
    }),
  ALLOW_PRIVATE_ADDRESSES: toggle.default(false).meta({
    description: "Whether the server may make requests to private and loopback addresses.",
  }),
  OIDC_PROVIDERS: providerList.default([]).meta({
    description: "The OpenID Connect providers that users may sign in with, as a JSON list.",
    secret: true,
  }),
  IMPORTED_PASSWORDS: passwordSchemes.default([]).meta({
    description:
      "How the passwords that an import brought were hashed. With [], those not used since stop working.",
    secret: true,
  }),
  TURN_URIS: turnUris
    .default([])
    .meta({ description: "The addresses of your TURN server for calls, separated by commas." }),
  TURN_SHARED_SECRET: z.string().default("").meta({
    description: "The secret that your TURN server checks credentials with.",
    secret: true,
  }),
  TURN_CLOUDFLARE_KEY_ID: z
    .string()
    .regex(/^[\w-]*$/, "Expected the ID of a TURN key")
    .default("")
    .meta({ description: "The ID of a key for Cloudflare's TURN service, to use that instead." }),
  TURN_CLOUDFLARE_API_TOKEN: z
    .string()
    .regex(/^[!-~]*$/, "Expected the API token of a TURN key")
    .default("")
    .meta({ description: "The API token of that key.", secret: true }),
  LIVEKIT_URL: serviceUrl("ws")
    .default("")
    .meta({ description: "The wss:// address of the LiveKit server that carries group calls." }),
  LIVEKIT_KEY: z.string().default("").meta({ description: "An API key of that LiveKit server." }),
  LIVEKIT_SECRET: z
    .string()
    .default("")
    .meta({ description: "The secret of that API key.", secret: true }),
  LIVEKIT_SERVICE_URL: serviceUrl("http")
    .default("")
    .meta({ description: "A LiveKit token service to send clients to, instead of this server's." }),
});

export type Settings = z.output<typeof SETTINGS>;
export type SettingName = keyof Settings;

const NAMES = Object.keys(SETTINGS.shape) as SettingName[];

/** White space round a value means nothing, and nor does case where there are only a few choices. */
function tidy(name: SettingName, text: string): string {
  const schema: unknown = SETTINGS.shape[name].unwrap();
  return schema instanceof z.ZodEnum ? text.trim().toLowerCase() : text.trim();
}

/** What typed text means for a setting. A refusal calls the setting by its `label`. */
export function parseSetting<Name extends SettingName>(
  name: Name,
  text: string,
  label: string = name,
): Settings[Name] {
  const parsed = SETTINGS.shape[name].safeParse(tidy(name, text));
  if (!parsed.success) throw invalidParam(`${label}: ${parsed.error.issues[0]?.message}`);
  return parsed.data as Settings[Name];
}

/** Says what is wrong with a setting, or nothing if it is valid. */
export function checkSetting(name: string, text: string): string | undefined {
  const known = NAMES.find((candidate) => candidate === name);
  if (!known) return `${name} is not a setting. The settings are ${NAMES.join(", ")}`;
  try {
    parseSetting(known, text);
    return undefined;
  } catch (error) {
    return (error as Error).message;
  }
}

/**
 * List settings that older releases checked less strictly. Dropping an entry from one of these
 * never grants access.
 */
const PUBLISHED_LISTS = ["SUPPORT_CONTACTS", "SECURITY_CONTACTS", "TURN_URIS"] as const;

/**
 * Drops invalid entries from those stored lists, so that they cannot stop the server and its
 * console from starting.
 */
export function withoutWrongEntries(stored: Record<string, string>): Record<string, string> {
  const mended = { ...stored };
  for (const name of PUBLISHED_LISTS) {
    const entries = stored[name] && splitList(stored[name]);
    if (entries) mended[name] = entries.filter((entry) => !checkSetting(name, entry)).join(",");
  }
  return mended;
}

/**
 * Takes each setting from the first source that has it, or else its default. A bad value is a
 * problem and never falls back, since the default may be laxer than what the operator meant.
 */
export function resolveSettings(
  sources: readonly Partial<Record<SettingName, unknown>>[],
): { settings: Settings } | { problem: string } {
  const chosen: Record<string, string> = {};
  for (const name of NAMES) {
    const value = sources.map((source) => source[name]).find((found) => found !== undefined);
    if (value === undefined) continue;
    // A variable in wrangler.toml may be written as a number or a boolean.
    const text = typeof value === "string" ? value : JSON.stringify(value);
    const problem = checkSetting(name, text);
    if (problem) return { problem };
    chosen[name] = tidy(name, text);
  }
  return { settings: SETTINGS.parse(chosen) };
}
