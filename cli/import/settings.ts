// Carries over each of Synapse's options that has a counterpart. Where the two differ, the server
// ends up letting in no more than Synapse did.
import { DAY_MS } from "../../src/platform/durations.ts";
import { MEGABYTE } from "../../src/platform/limits/media.ts";
import { checkSetting, type SettingName } from "../../src/platform/settings.ts";
import { delegatesSignIn } from "./accounts/mas-config.ts";
import {
  amountOf,
  MILLISECONDS,
  type Section,
  sectionOf,
  type SynapseConfig,
} from "./frame/config.ts";
import type { Converter } from "./frame/converter.ts";

const BYTES = { K: 2 ** 10, M: 2 ** 20, G: 2 ** 30, T: 2 ** 40 };

const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);

function registrationOf(options: Section): string {
  const isEnabled =
    "disable_registration" in options
      ? !isOn(options.disable_registration)
      : isOn(options.enable_registration);
  if (!isEnabled) return "closed";
  // Myelin has no CAPTCHA and cannot require an email address, so invitations stand in for those.
  const hasCheck =
    options.registration_requires_token ||
    options.enable_registration_captcha ||
    listOf(options.registrations_require_3pid).length > 0;
  return hasCheck || !options.enable_registration_without_verification ? "token" : "open";
}

/** Synapse reads its two registration switches as words, even in quotes. */
const isOn = (value: unknown): boolean => /^(y|yes|t|true|on|1)$/i.test(String(value));

/** Synapse lets nobody but admins publish a room unless a rule allows it. */
function publishersOf({ room_list_publication_rules: rules }: Section): string {
  const { action, ...conditions } = sectionOf(listOf(rules)[0]);
  return action === "allow" && Object.values(conditions).every((glob) => glob === "*")
    ? "users"
    : "admins";
}

function presenceOf(options: Section): string | undefined {
  const { enabled = options.use_presence } = sectionOf(options.presence);
  if (enabled === undefined || enabled === null) return undefined;
  return enabled && enabled !== "untracked" ? "federated" : "off";
}

/** A Synapse is kept from federating by an empty allow list, or by having no listener for it. */
function isIsolated(options: Section): boolean {
  const { federation_domain_whitelist: allowed, listeners, instance_map: workers } = options;
  if (Array.isArray(allowed) && allowed.length === 0) return true;
  const resources = listOf(listeners).flatMap((listener) => listOf(sectionOf(listener).resources));
  const names = resources.flatMap((resource) => listOf(sectionOf(resource).names));
  return names.length > 0 && !names.includes("federation") && !workers;
}

function keyServersOf({
  trusted_key_servers: servers,
  perspectives,
}: Section): unknown[] | undefined {
  if (!servers && !perspectives) return undefined;
  return [
    ...listOf(servers).map((server) => sectionOf(server).server_name),
    ...Object.keys(sectionOf(sectionOf(perspectives).servers)),
  ];
}

/** The options that a setting comes from, and its value. With no value it keeps its default. */
type Counterpart = [options: string, read: (options: Section, config: SynapseConfig) => unknown];

const copied = (option: string): Counterpart => [option, (options) => options[option]];

const secret = (option: string): Counterpart => [
  `${option} ${option}_path`,
  (_, config) => config.secret(option),
];

/** Synapse ignores these options once it has left registration to matrix-authentication-service. */
const unlessDelegated = ([names, read]: Counterpart): Counterpart => [
  names,
  (options, config) => (delegatesSignIn(config) ? undefined : read(options, config)),
];

const COUNTERPARTS: Partial<Record<SettingName, Counterpart>> = {
  PUBLIC_URL: copied("public_baseurl"),
  WELL_KNOWN_CLIENT: copied("extra_well_known_client_content"),
  SUPPORT_CONTACTS: copied("admin_contact"),
  REGISTRATION: [
    "enable_registration disable_registration enable_registration_without_verification registration_requires_token",
    registrationOf,
  ],
  REGISTRATION_SHARED_SECRET: unlessDelegated(secret("registration_shared_secret")),
  AUTO_JOIN_ROOMS: copied("auto_join_rooms"),
  USER_DIRECTORY: [
    "user_directory",
    (options) => {
      const { enabled = true, search_all_users: findsAll } = sectionOf(options.user_directory);
      return enabled && findsAll ? "all" : undefined;
    },
  ],
  CLIENT_URL: copied("web_client_location"),
  DEFAULT_ROOM_VERSION: copied("default_room_version"),
  ROOM_DIRECTORY: [
    "allow_public_rooms_without_auth allow_public_rooms_over_federation",
    (options) =>
      options.allow_public_rooms_without_auth && options.allow_public_rooms_over_federation
        ? "public"
        : "local",
  ],
  ROOM_PUBLISHERS: ["room_list_publication_rules", publishersOf],
  PRESENCE: ["presence use_presence", presenceOf],
  FEDERATE_DEVICE_NAMES: copied("allow_device_name_lookup_over_federation"),
  MAX_UPLOAD_MB: [
    "max_upload_size",
    (options) => amountOf(options.max_upload_size, BYTES, MEGABYTE),
  ],
  UNAUTHENTICATED_MEDIA: [
    "enable_authenticated_media",
    (options) => options.enable_authenticated_media === false || undefined,
  ],
  TRUSTED_KEY_SERVERS: ["trusted_key_servers perspectives", keyServersOf],
  URL_PREVIEWS: [
    "url_preview_enabled",
    // Myelin could not keep from the addresses on that list.
    (options) =>
      listOf(options.url_preview_url_blacklist).length > 0 ? false : options.url_preview_enabled,
  ],
  GUEST_ACCESS: unlessDelegated(copied("allow_guest_access")),
  FEDERATION_ALLOW_LIST: copied("federation_domain_whitelist"),
  FEDERATION_DENY_LIST: ["listeners", (options) => (isIsolated(options) ? "*" : undefined)],
  REMOTE_MEDIA_RETENTION_DAYS: [
    "media_retention",
    (options) =>
      amountOf(sectionOf(options.media_retention).remote_media_lifetime, MILLISECONDS, DAY_MS),
  ],
  TURN_URIS: copied("turn_uris"),
  TURN_SHARED_SECRET: secret("turn_shared_secret"),
};

const textOf = (value: unknown): string => {
  if (Array.isArray(value)) return value.map(textOf).join(",");
  return typeof value === "string" ? value : JSON.stringify(value);
};

/** The settings to store, and for each value that Myelin refuses, why. */
export function convertSettings(config: SynapseConfig): {
  values: Map<string, string>;
  refused: string[];
} {
  const [values, refused] = [new Map<string, string>(), new Array<string>()];
  for (const [name, [options, read]] of Object.entries(COUNTERPARTS)) {
    const value = read(config.options, config);
    if (value === undefined || value === null) continue;
    const problem = checkSetting(name, textOf(value));
    if (!problem) values.set(name, textOf(value));
    // This setting's default would let every server in.
    else if (name === "FEDERATION_ALLOW_LIST")
      throw new Error(`Correct ${options} first. ${problem}`);
    else refused.push(`${options.split(" ")[0]} was not carried over. ${problem}.`);
  }
  return { values, refused };
}

const SECRETS = /_SECRET$/;

export const settings: Converter = {
  name: "Settings",
  options: Object.values(COUNTERPARTS).flatMap(([options]) => options.split(" ")),
  async convert({ config, draft, report }) {
    const { values, refused } = convertSettings(config);
    for (const [name, value] of values) draft.insert("settings", { name, value }, "IGNORE");
    const shown = [...values].map(([name, value]) =>
      SECRETS.test(name) ? name : `${name}=${value}`,
    );
    report.note(`These settings follow from Synapse's options: ${shown.join(" ")}`);
    for (const sentence of refused) report.note(sentence);
  },
};
