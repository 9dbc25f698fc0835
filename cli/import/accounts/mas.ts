// The accounts that live in matrix-authentication-service (MAS). Its word counts above Synapse's.
import { isUserId } from "../../../src/protocol/identifiers.ts";
import { createProfile } from "../../../src/store/users/profiles.ts";
import { readText, type Section, sectionOf, type SynapseConfig } from "../frame/config.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { openSource } from "../frame/open-source.ts";
import type { Source } from "../frame/source.ts";
import { addAddress } from "./addresses.ts";
import { tally } from "./counting.ts";
import { delegatesSignIn, MasConfig } from "./mas-config.ts";
import {
  addMasSessions,
  LEGACY_SESSIONS,
  OAUTH_SESSIONS,
  PERSONAL_TOKENS,
} from "./mas-sessions.ts";
import { hashRows, masCount, type MasRows, readMas, ulidOf } from "./mas-source.ts";
import { addPassword, turnPasswordsOff } from "./passwords.ts";
import { addLink, addProvider, isSubjectTemplate, type ProviderDraft } from "./sso.ts";
import { leaveAllRooms } from "./users.ts";

type Step = (run: Import, source: Source, config: MasConfig) => Promise<void>;

const listOf = (value: unknown): Section[] => [value ?? []].flat().map(sectionOf);

const USERS: MasRows = { subject: "accounts in MAS", sql: "SELECT * FROM users" };

interface UserRow {
  username: string;
  created_at: number;
  locked_at: number | null;
  deactivated_at: number | null;
  can_request_admin: number;
}

/** Synapse hears of a new or a deactivated user only a little later, so it may not have yet. */
const addUsers: Step = async (run, source, config) => {
  const { draft, report } = run;
  const admins = [sectionOf(config.section("policy").data).admin_users ?? []].flat();
  draft.run("UPDATE users SET admin = 0");
  for await (const { userId, ...row } of readMas<UserRow>(run, source, USERS)) {
    if (!isUserId(userId)) {
      report.leaveOut(USERS.subject, "their names make no user IDs", userId);
      continue;
    }
    if (!draft.userKey(userId)) {
      draft.insert("users", { user_id: userId, created_at: row.created_at });
      await draft.db.run(createProfile(userId, { displayname: row.username }));
    }
    const userKey = draft.userKey(userId) ?? 0;
    const isAdmin = Boolean(row.can_request_admin) || admins.includes(row.username);
    draft.run(
      `UPDATE users SET admin = ? AND deactivated_at IS NULL AND NOT shadow_banned,
         locked = locked OR ? WHERE user_key = ?`,
      isAdmin,
      row.locked_at !== null,
      userKey,
    );
    const close =
      "UPDATE users SET deactivated_at = ?, admin = 0 WHERE user_key = ? AND deactivated_at IS NULL";
    if (row.deactivated_at !== null && draft.run(close, row.deactivated_at, userKey)) {
      draft.run("DELETE FROM devices WHERE user_key = ?", userKey);
      leaveAllRooms(draft, { userId, userKey });
    }
    tally(run, USERS.subject);
  }
};

const PASSWORDS: MasRows = {
  subject: "passwords in MAS",
  sql: `SELECT * FROM (SELECT DISTINCT ON (user_id) user_id, hashed_password AS hash, version, created_at AS set_at
      FROM user_passwords ORDER BY user_id, created_at DESC) AS latest
    JOIN users USING (user_id) ORDER BY set_at DESC`,
};

const addPasswords: Step = async (run, source, config) => {
  const { subject } = PASSWORDS;
  const { enabled = true, schemes = [{ version: 1 }] } = config.section("passwords");
  if (!enabled) turnPasswordsOff(run);
  const preparations = new Map(
    listOf(enabled ? schemes : []).map((scheme) => [
      scheme.version,
      { pepper: config.pepperOf(scheme), nfkc: scheme.unicode_normalization === true },
    ]),
  );
  type Row = { hash: string; version: number };
  for await (const { userId, hash, version } of readMas<Row>(run, source, PASSWORDS)) {
    const preparation = preparations.get(version);
    if (preparation) addPassword(run, subject, { userId, hash, ...preparation });
    else
      run.report.leaveOut(
        subject,
        "its configuration turns them off, or lacks their scheme",
        userId,
      );
  }
};

const ADDRESSES: MasRows = {
  subject: "addresses in MAS",
  sql: `SELECT username, email AS address, e.created_at AS added_at
    FROM user_emails e JOIN users USING (user_id) ORDER BY added_at`,
};

const addAddresses: Step = async (run, source) => {
  for await (const row of readMas<{ address: string; added_at: number }>(run, source, ADDRESSES))
    addAddress(run, ADDRESSES.subject, { ...row, user_id: row.userId, validated_at: row.added_at });
};

function readProvider(config: MasConfig, provider: Section): ProviderDraft {
  const { template = "{{ user.sub }}" } = sectionOf(sectionOf(provider.claims_imports).subject);
  const obstacles = [
    provider.discovery_mode === "disabled" && "Myelin needs a provider's discovery document",
    /jwt|apple/.test(String(provider.token_endpoint_auth_method)) &&
      "Myelin cannot sign a client secret",
  ];
  return {
    entry: {
      id: String(provider.id).toUpperCase(),
      name: provider.human_name ?? "Single sign-on",
      issuer: provider.issuer,
      client_id: config.secret(provider, "client_id"),
      client_secret: config.secret(provider, "client_secret"),
      scope: provider.scope ?? undefined,
      brand: provider.brand_name ?? undefined,
      // A policy, which an import cannot read, decides who may make an account in MAS.
      registration: "token",
    },
    linksBySubject: isSubjectTemplate(template),
    obstacle: obstacles.find((text) => typeof text === "string"),
  };
}

const LINKS: MasRows = {
  subject: "SSO links in MAS",
  sql: `SELECT username, upstream_oauth_provider_id AS provider, subject AS "externalId"
    FROM upstream_oauth_links JOIN users USING (user_id)`,
};

const addLinks: Step = async (run, source, config) => {
  const issuers = new Map(
    listOf(config.section("upstream_oauth2").providers)
      .filter(({ enabled }) => enabled !== false)
      .map((section) => readProvider(config, section))
      .map((provider) => [provider.entry.id, addProvider(run, provider)]),
  );
  for await (const row of readMas<{ provider: string; externalId: string }>(run, source, LINKS))
    addLink(run, LINKS.subject, { ...row, issuer: issuers.get(ulidOf(row.provider)) });
};

const REGISTRATION_TOKENS: MasRows = {
  subject: "registration tokens in MAS",
  sql: `SELECT token, usage_limit AS uses_allowed, times_used AS completed, expires_at
    FROM user_registration_tokens WHERE revoked_at IS NULL`,
};

const addRegistrationTokens: Step = async (run, source) => {
  type Row = Record<string, string | number | null>;
  for await (const { userId, ...row } of readMas<Row>(run, source, REGISTRATION_TOKENS)) {
    run.draft.insert("registration_tokens", row);
    tally(run, REGISTRATION_TOKENS.subject);
  }
  run.report.note(
    "The rules by which matrix-authentication-service let people register were not carried over. Check REGISTRATION, and each provider's registration.",
  );
};

const STEPS: Step[] = [
  addUsers,
  addPasswords,
  addAddresses,
  addLinks,
  addRegistrationTokens,
  addMasSessions,
];

const SUBJECTS = [
  USERS,
  PASSWORDS,
  ADDRESSES,
  LINKS,
  REGISTRATION_TOKENS,
  LEGACY_SESSIONS,
  OAUTH_SESSIONS,
  PERSONAL_TOKENS,
];

/** Opens a snapshot of its database for as long as `use` takes. */
async function withMas<Result>(
  config: MasConfig,
  use: (source: Source) => Promise<Result>,
): Promise<Result> {
  const source = await openSource(config.database);
  try {
    if (await source.has("user_registration_tokens")) return await use(source);
    throw new Error(
      `${source.label} is not that of a matrix-authentication-service from June 2025 or later. Check its configuration, or upgrade it and run it once`,
    );
  } finally {
    await source.close();
  }
}

/** A value that changes with what an import would take from MAS. Throws if MAS is running. */
export async function fingerprintMas(synapse: SynapseConfig): Promise<unknown> {
  if (!delegatesSignIn(synapse)) return undefined;
  return withMas(new MasConfig(synapse), async (source) => {
    if (await source.isInUse()) {
      throw new Error(
        `matrix-authentication-service is still using ${source.label}, and the tokens that it gave out from now on would be lost. Stop it`,
      );
    }
    return [synapse.masFiles.map(readText), await hashRows(source, SUBJECTS)];
  });
}

export const mas: Converter = {
  name: "matrix-authentication-service",
  options: ["matrix_authentication_service"],
  async convert(run) {
    if (!delegatesSignIn(run.config)) {
      if (run.config.masFiles.length === 0) return;
      throw new Error(
        "Synapse's configuration does not enable matrix_authentication_service. Name all of its files, or leave out --mas-config",
      );
    }
    const config = new MasConfig(run.config);
    if (config.section("experimental").inactive_session_expiration)
      run.report.cannotEnforce("experimental.inactive_session_expiration");
    await withMas(config, async (source) => {
      for (const step of STEPS) await step(run, source, config);
    });
  },
  counts: SUBJECTS.map(masCount),
};
