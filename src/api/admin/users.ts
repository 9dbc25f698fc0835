// https://element-hq.github.io/synapse/latest/admin_api/user_admin_api.html
import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import type { Server } from "../../core/server/server.ts";
import { putUser } from "../../features/moderation/put-user.ts";
import {
  allowCrossSigningReset,
  changeFlags,
  deactivateUser,
  findLocalAccount,
  requireAccount,
  requireOpenAccount,
  resetPassword,
  signInAs,
} from "../../features/moderation/users.ts";
import { THREEPID_LIMITS } from "../../platform/limits/accounts.ts";
import { badJson } from "../../protocol/errors.ts";
import { canonicalEmail, isEmailAddress } from "../../protocol/third-party.ts";
import { listAddresses } from "../../store/auth/email-addresses.ts";
import {
  type Account,
  ACCOUNT_ORDERS,
  listAccounts,
  listIdentitiesOf,
} from "../../store/users/user-views.ts";
import { newPassword } from "../http/account-fields.ts";
import { jsonReply } from "../http/replies.ts";
import { type Route, route } from "../http/route.ts";
import { flag, optional } from "../http/schemas.ts";
import { findIssuer } from "./look-ups.ts";
import { nextOffset, pagingQuery } from "./paging.ts";

const MAX_USER_TYPE_LENGTH = 64;
const MAX_EXTERNAL_IDS = 20;
/** OpenID Connect's limit on a subject. */
const MAX_EXTERNAL_ID_LENGTH = 255;

const choice = optional(z.boolean());

const emailAddresses = z
  .array(
    z.object({
      medium: z.literal("email"),
      address: z.string().refine(isEmailAddress, "Expected an email address"),
    }),
  )
  .max(THREEPID_LIMITS.addressesPerUser)
  .transform((list) => new Set(list.map(({ address }) => canonicalEmail(address))));

const externalIds = z
  .array(
    z.object({
      auth_provider: z.string(),
      external_id: z.string().min(1).max(MAX_EXTERNAL_ID_LENGTH),
    }),
  )
  .max(MAX_EXTERNAL_IDS);

const present = (account: Account): object => ({
  name: account.userId,
  displayname: account.displayName,
  avatar_url: account.avatarUrl,
  admin: account.admin,
  is_guest: account.guest,
  locked: account.locked,
  suspended: account.suspended,
  deactivated: account.deactivated,
  erased: account.erased,
  shadow_banned: account.shadowBanned,
  user_type: account.userType,
  creation_ts: account.createdAt,
  last_seen_ts: account.lastSeenAt,
});

async function presentOne({ db, settings }: Server, account: Account): Promise<object> {
  const [addresses, identities] = await db.batch([
    listAddresses(account.userKey),
    listIdentitiesOf(account.userId),
  ]);
  return {
    ...present(account),
    // Synapse gives this in seconds for one user, and in milliseconds in a list.
    creation_ts: Math.floor(account.createdAt / 1000),
    threepids: addresses.map(({ address, addedAt, validatedAt }) => ({
      medium: "email",
      address,
      added_at: addedAt,
      validated_at: validatedAt,
    })),
    external_ids: identities.map(({ issuer, subject }) => ({
      auth_provider:
        settings.OIDC_PROVIDERS.find((provider) => provider.issuer === issuer)?.id ?? issuer,
      external_id: subject,
    })),
  };
}

const SETTABLE_FIELDS = {
  password: optional(newPassword),
  logout_devices: choice,
  displayname: z.string().nullish(),
  avatar_url: z.string().nullish(),
  admin: choice,
  locked: choice,
  deactivated: choice,
  threepids: optional(emailAddresses),
  external_ids: optional(externalIds),
  user_type: z
    .string()
    .max(MAX_USER_TYPE_LENGTH)
    .transform((type) => type || null)
    .nullish(),
};

/** Synapse's fields that cannot be set here, with the values that a new account has. */
const FIXED_FIELDS = {
  password_hash: "",
  approved: true,
  is_guest: false,
  suspended: false,
  shadow_banned: false,
  erased: false,
};

/** Read-only fields, which are ignored because tools send back the whole record that they read. */
const REPORTED_FIELDS = new Set(["name", "creation_ts", "last_seen_ts"]);

/**
 * Refuses a field that cannot be set, since ignoring it would look like success. A field that
 * already has the given value is allowed.
 */
function refuseIgnoredFields(body: Record<string, unknown>, record: object | undefined): void {
  const current: Record<string, unknown> = { ...FIXED_FIELDS, ...record };
  for (const [name, value] of Object.entries(body)) {
    if (value === null || Object.hasOwn(SETTABLE_FIELDS, name) || REPORTED_FIELDS.has(name))
      continue;
    // Ketesa sends all the state of its form, which it marks with an `id`.
    const isHarmless = Object.hasOwn(FIXED_FIELDS, name)
      ? isDeepStrictEqual(value, current[name] ?? "")
      : "id" in body;
    if (!isHarmless) throw badJson(`This request cannot set ${name.slice(0, 100).toWellFormed()}`);
  }
}

/** Synapse's filters, such as `deactivated=true`, add users to the list and do not select them. */
const excludeUnless = (included: boolean | undefined): false | undefined =>
  included ? undefined : false;

/** `deactivated` says which accounts that parameter asks for, which is all that the versions differ in. */
const listRoute = (
  version: "v2" | "v3",
  deactivated: (asked: boolean | undefined) => boolean | undefined,
): Route =>
  route({
    method: "GET",
    path: `/_synapse/admin/${version}/users`,
    access: "admin",
    query: pagingQuery.extend({
      name: z.string().optional(),
      user_id: z.string().optional(),
      admins: flag.optional(),
      guests: flag.default(true),
      deactivated: flag.optional(),
      locked: flag.optional(),
      order_by: z.keyof(z.object(ACCOUNT_ORDERS)).default("name"),
    }),
    async handle({ server, query: { from, limit, name, ...query }, queries }) {
      const { accounts, total } = await listAccounts(server.db, {
        from,
        limit,
        name,
        id: name ? undefined : query.user_id,
        admin: query.admins,
        guest: excludeUnless(query.guests),
        deactivated: deactivated(query.deactivated),
        locked: excludeUnless(query.locked),
        exceptTypes: queries("not_user_type"),
        order: query.order_by,
        backwards: query.dir === "b",
      });
      const next_token = nextOffset(from, accounts.length, total)?.toString();
      return { users: accounts.map(present), total, next_token };
    },
  });

const shadowBanRoute = (method: "POST" | "DELETE", shadowBanned: boolean): Route =>
  route({
    method,
    path: "/_synapse/admin/v1/users/:userId/shadow_ban",
    access: "admin",
    async handle({ server, requester, params }) {
      const account = await requireAccount(server, params.userId);
      await changeFlags(server, requester, account, { shadowBanned });
      return {};
    },
  });

export const userRoutes = [
  listRoute("v2", excludeUnless),
  listRoute("v3", (asked) => asked),
  shadowBanRoute("POST", true),
  shadowBanRoute("DELETE", false),

  route({
    method: "GET",
    path: "/_synapse/admin/v2/users/:userId",
    access: "admin",
    handle: async ({ server, params }) =>
      presentOne(server, await requireAccount(server, params.userId)),
  }),

  route({
    method: "PUT",
    path: "/_synapse/admin/v2/users/:userId",
    access: "admin",
    body: z.looseObject(SETTABLE_FIELDS),
    async handle({ server, requester, params: { userId }, body }) {
      const existing = await findLocalAccount(server, userId);
      refuseIgnoredFields(body, existing && (await presentOne(server, existing)));
      // A provider that is no longer configured goes by its issuer, as in `presentOne`.
      const external_ids = body.external_ids?.map(({ auth_provider, external_id }) => ({
        issuer: findIssuer(server, auth_provider) ?? auth_provider,
        subject: external_id,
      }));
      const wanted = { ...body, external_ids };
      const account = await putUser(server, requester, { userId, existing }, wanted);
      return jsonReply(await presentOne(server, account), existing ? 200 : 201);
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/users/:userId/admin",
    access: "admin",
    handle: async ({ server, params }) => ({
      admin: (await requireAccount(server, params.userId)).admin,
    }),
  }),

  route({
    method: "PUT",
    path: "/_synapse/admin/v1/users/:userId/admin",
    access: "admin",
    body: z.object({ admin: z.boolean() }),
    async handle({ server, requester, params, body }) {
      await changeFlags(server, requester, await requireAccount(server, params.userId), body);
      return {};
    },
  }),

  route({
    method: "PUT",
    path: "/_synapse/admin/v1/suspend/:userId",
    access: "admin",
    body: z.object({ suspend: z.boolean() }),
    async handle({ server, requester, params: { userId }, body: { suspend: suspended } }) {
      await changeFlags(server, requester, await requireOpenAccount(server, userId), { suspended });
      return { [`user_${userId}_suspended`]: suspended };
    },
  }),

  route({
    method: "POST",
    path: "/_synapse/admin/v1/reset_password/:userId",
    access: "admin",
    body: z.object({ new_password: newPassword, logout_devices: choice }),
    async handle({ server, requester, params, body }) {
      await resetPassword(server, requester, await requireOpenAccount(server, params.userId), {
        password: body.new_password,
        logOut: body.logout_devices ?? true,
      });
      return {};
    },
  }),

  route({
    method: "POST",
    path: "/_synapse/admin/v1/deactivate/:userId",
    access: "admin",
    body: z.object({ erase: choice }),
    emptyBody: true,
    async handle({ server, requester, params, body: { erase = false } }) {
      const account = await requireAccount(server, params.userId);
      return {
        id_server_unbind_result: await deactivateUser(server, requester, account, { erase }),
      };
    },
  }),

  route({
    method: "POST",
    path: "/_synapse/admin/v1/users/:userId/login",
    access: "admin",
    body: z.object({ valid_until_ms: optional(z.int()) }),
    emptyBody: true,
    async handle({ server, requester, params, body }) {
      const account = await requireOpenAccount(server, params.userId);
      return { access_token: await signInAs(server, requester, account, body.valid_until_ms) };
    },
  }),

  route({
    method: "POST",
    path: "/_synapse/admin/v1/users/:userId/_allow_cross_signing_replacement_without_uia",
    access: "admin",
    async handle({ server, requester, params }) {
      const account = await requireOpenAccount(server, params.userId);
      const until = await allowCrossSigningReset(server, requester, account);
      return { updatable_without_uia_before_ms: until };
    },
  }),
];
