// An import lifts none of Synapse's restrictions unless the operator has said that it may.
import { isSection, sectionOf, type SynapseConfig } from "./frame/config.ts";
import type { Converter } from "./frame/converter.ts";
import type { Report } from "./frame/report.ts";

/** The one option that is Myelin's and not Synapse's. */
const GIVE_UP = "give_up";

const RESTRICTS_IF_SET =
  `session_lifetime refresh_token_lifetime nonrefreshable_access_token_lifetime
  account_validity.enabled experimental_features.msc3866.require_approval_for_new_accounts
  modules spam_checker third_party_event_rules hs_disabled block_non_admin_invites
  allowed_local_3pids alias_creation_rules default_power_level_content_override
  require_auth_for_profile_requests limit_profile_requests_to_users_who_share_rooms
  encryption_enabled_by_default_for_room_type prevent_media_downloads_from
  media_retention.local_media_lifetime`.split(/\s+/);

const RESTRICTS_IF_OFF = `enable_set_displayname enable_set_avatar_url enable_3pid_changes
  allow_per_room_profiles allow_profile_lookup_over_federation include_profile_data_on_invite
  enable_room_list_search user_directory.enabled`.split(/\s+/);

const isSet = (value: unknown): boolean =>
  Array.isArray(value) || isSection(value)
    ? Object.keys(value).length > 0
    : Boolean(value) && value !== "off";

/** The restrictions that the configuration alone shows. */
export function listRestrictions(config: SynapseConfig): string[] {
  const valueOf = (option: string): unknown =>
    option.split(".").reduce<unknown>((outer, name) => sectionOf(outer)[name], config.options);
  return [
    ...RESTRICTS_IF_SET.filter((option) => isSet(valueOf(option))),
    ...RESTRICTS_IF_OFF.filter((option) => valueOf(option) === false),
  ];
}

export const restrictions: Converter = {
  name: "Settings",
  options: [GIVE_UP],
  async convert({ config, report }) {
    for (const option of listRestrictions(config)) report.cannotEnforce(option);
  },
};

/** Throws unless each restriction that the converters have found is listed in `give_up`. */
export function requireGivenUp(config: SynapseConfig, report: Report): void {
  const givenUp = [config.options[GIVE_UP] ?? []].flat().map(String);
  const others = [...report.restrictions].filter((option) => !givenUp.includes(option));
  if (others.length === 0) return;
  throw new Error(
    `Myelin cannot enforce ${others.join(", ")}, so the move would allow what is now forbidden. To move all the same, name one more configuration file that holds: ${GIVE_UP}: [${[...givenUp, ...others].join(", ")}]`,
  );
}
