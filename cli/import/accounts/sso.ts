// OpenID Connect providers, and the identities there that are linked to accounts.
import * as z from "zod";
import { issuerName, providerList } from "../../../src/platform/provider-settings.ts";
import { type Section, sectionOf, type SynapseConfig } from "../frame/config.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { tally, tallyCount } from "./counting.ts";
import { delegatesSignIn, REPLACED_BY_MAS } from "./mas-config.ts";
import { findActiveOwner } from "./owners.ts";

export interface ProviderDraft {
  /** An entry of OIDC_PROVIDERS, not yet checked. */
  entry: Section & { id: string };
  /** Its links hold the `sub` claim. With any other, one could lead to somebody else's account. */
  linksBySubject: boolean;
  /** Why Myelin could not use it, or could not keep out whom it keeps out now. */
  obstacle?: string;
}

/** Adds a provider to the setting if it can be. Returns the issuer under which its links can be kept. */
export function addProvider(
  { draft, report }: Import,
  provider: ProviderDraft,
): string | undefined {
  const { entry, linksBySubject } = provider;
  const name = "OIDC_PROVIDERS";
  const stored = draft.get<{ value: string }>("SELECT value FROM settings WHERE name = ?", name);
  const value = JSON.stringify([...(JSON.parse(stored?.value ?? "[]") as unknown[]), entry]);
  const obstacle = linksBySubject
    ? (provider.obstacle ?? providerList.safeParse(value).error?.issues[0]?.message)
    : "It knows its users by another claim than sub";
  if (obstacle) {
    report.note(
      `The provider ${entry.id} was not carried over, so nobody can sign in with it. ${obstacle}.`,
    );
  } else {
    draft.insert("settings", { name, value }, "REPLACE");
    report.note(
      `At the provider ${entry.id}, allow the redirect URI https://YOUR-SERVER/sign-on/callback/${entry.id}.`,
    );
  }
  return linksBySubject && typeof entry.issuer === "string" ? issuerName(entry.issuer) : undefined;
}

export function addLink(
  run: Import,
  subject: string,
  link: { userId: string; issuer: string | undefined; externalId: string },
): void {
  const { draft, report } = run;
  const { userId, issuer, externalId } = link;
  if (!issuer)
    return report.leaveOut(
      subject,
      "they are not OpenID Connect subjects of a configured provider",
      userId,
    );
  const userKey = findActiveOwner(run, subject, userId);
  if (!userKey) return;
  const sql =
    "INSERT OR IGNORE INTO linked_identities (issuer, subject, user_key) VALUES (?, ?, ?)";
  if (draft.run(sql, issuer, externalId, userKey)) tally(run, subject);
  else report.leaveOut(subject, "an account has one link to each provider", userId);
}

/** The same test in both programs: a claim equals a value, or is a list that holds it. */
const requirements = z
  .array(z.strictObject({ attribute: z.string(), value: z.string() }))
  .refine((list) => new Set(list.map(({ attribute }) => attribute)).size === list.length);

export const isSubjectTemplate = (template: unknown): boolean =>
  typeof template === "string" && /^\{\{ *user\.sub *\}\}$/.test(template);

const isDefaultMapping = ({ module, config }: Section): boolean => {
  const { subject_claim: claim, subject_template: template } = sectionOf(config);
  if (typeof module === "string" && !module.endsWith(".JinjaOidcMappingProvider")) return false;
  return template ? isSubjectTemplate(template) : (claim ?? "sub") === "sub";
};

function readProvider(config: SynapseConfig, provider: Section): ProviderDraft {
  const { idp_id: id, idp_name, issuer, scopes, discover, client_secret_jwt_key } = provider;
  const required = requirements.safeParse(provider.attribute_requirements ?? []).data;
  const obstacles = [
    !required && "Its attribute_requirements have no counterpart",
    discover === false && "Myelin needs a provider's discovery document",
    client_secret_jwt_key && "Myelin cannot sign a client secret",
  ];
  return {
    entry: {
      id: typeof id === "string" ? id : "oidc",
      name: idp_name ?? "OIDC",
      issuer,
      client_id: config.secret("client_id", provider),
      client_secret: config.secret("client_secret", provider),
      scope: Array.isArray(scopes) ? scopes.join(" ") : undefined,
      brand: provider.idp_brand ?? undefined,
      registration: provider.enable_registration === false ? "closed" : "open",
      required_claims: Object.fromEntries(required?.map((one) => [one.attribute, one.value]) ?? []),
    },
    linksBySubject: isDefaultMapping(sectionOf(provider.user_mapping_provider)),
    obstacle: obstacles.find((text) => typeof text === "string"),
  };
}

/** The issuers of the providers, by the names that Synapse's links have for them. */
function addProviders(run: Import): Map<string, string | undefined> {
  const { oidc_providers: listed, oidc_config: single } = run.config.options;
  const sections = [listed ?? [], sectionOf(single).enabled ? single : []].flat().map(sectionOf);
  return new Map(
    sections.map((section) => {
      const provider = readProvider(run.config, section);
      const { id } = provider.entry;
      return [id === "oidc" ? id : `oidc-${id}`, addProvider(run, provider)];
    }),
  );
}

const LINKS = "SSO links";

export const singleSignOn: Converter = {
  name: "Single sign-on",
  options: ["oidc_providers", "oidc_config"],
  async convert(run) {
    const issuers = delegatesSignIn(run.config) ? undefined : addProviders(run);
    const rows = run.source.rows<Record<"auth_provider" | "external_id" | "user_id", string>>(
      "SELECT * FROM user_external_ids",
    );
    for await (const { auth_provider, external_id: externalId, user_id: userId } of rows) {
      if (issuers) addLink(run, LINKS, { userId, issuer: issuers.get(auth_provider), externalId });
      else run.report.leaveOut(LINKS, REPLACED_BY_MAS);
    }
  },
  counts: [tallyCount(LINKS, "user_external_ids")],
};
