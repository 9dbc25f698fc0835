// How a client finds the server and learns what it supports: well-known files, versions and
// capabilities.
import { maySetPassword } from "../../features/auth/change-password.ts";
import { DELAY_LIMITS } from "../../platform/limits/calls.ts";
import { notFound } from "../../protocol/errors.ts";
import { ROOM_VERSIONS } from "../../protocol/room-versions.ts";
import { canSendEmail } from "../../remote/email.ts";
import { accountUrl, issuerOf, offersOAuth, type Site } from "../http/issuer.ts";
import { publicUrlOf } from "../http/public-url.ts";
import { type Route, route } from "../http/route.ts";
import { wellKnownTransports } from "./calls.ts";

const LATEST_MINOR_VERSION = 19;

// Clients look for the exact versions that they know, so the older ones are listed too.
const SPEC_VERSIONS = [
  "r0.6.1",
  ...Array.from({ length: LATEST_MINOR_VERSION }, (_, index) => `v1.${index + 1}`),
];

const UNSTABLE_FEATURES = {
  // Cross-signing is stable, but without this older Element offers no way to verify other users.
  "org.matrix.e2e_cross_signing": true,
  // Mutual rooms
  "uk.half-shot.msc2666.query_mutual_rooms": true,
  "uk.half-shot.msc2666.query_mutual_rooms.stable": true,
  // Jump to date, which Element offers only if it sees this
  "org.matrix.msc3030": true,
  // The directory's filter by room type
  "org.matrix.msc3827.stable": true,
  // Switching another session's pusher off and on
  "org.matrix.msc3881": true,
  // Pushing every encrypted event, for "mentions only"
  "org.matrix.msc4028": true,
  // Thread subscriptions, with their extension to sliding sync
  "org.matrix.msc4306": true,
  // QR sign-in
  "org.matrix.msc4108": true,
  // Sliding sync
  "org.matrix.simplified_msc3575": true,
  // The typing extension of sliding sync, as accepted
  "org.matrix.msc4508.stable": true,
  // state_after in /sync
  "org.matrix.msc4222": true,
  // Delayed events
  "org.matrix.msc4140": true,
  // MatrixRTC transports
  "org.matrix.msc4143": true,
  // Profile updates, in /sync and in sliding sync
  "org.matrix.msc4429": true,
  "org.matrix.msc4262": true,
  // Sticky events
  "org.matrix.msc4354": true,
  // Custom profile fields
  "uk.tcpip.msc4133": true,
  "uk.tcpip.msc4133.stable": true,
};

const DELAYED_EVENTS = {
  max_delay_ms: DELAY_LIMITS.longestMs,
  max_scheduled: DELAY_LIMITS.scheduledPerUser,
};

/** From a draft of MSC2965. FluffyChat looks here for the page on which to remove a device. */
const authenticationAt = (site: Site): object | undefined =>
  offersOAuth(site) ? { issuer: issuerOf(site), account: accountUrl(site) } : undefined;

export const discoveryRoutes: Route[] = [
  // https://spec.matrix.org/v1.19/client-server-api/#getwell-knownmatrixclient
  route({
    method: "GET",
    path: "/.well-known/matrix/client",
    access: "public",
    handle: ({ server, request }) => ({
      ...server.settings.WELL_KNOWN_CLIENT,
      "m.homeserver": { base_url: publicUrlOf(server, request) },
      "org.matrix.msc2965.authentication": authenticationAt({ url: publicUrlOf(server, request) }),
      ...wellKnownTransports(server, request),
    }),
  }),

  // https://spec.matrix.org/v1.19/client-server-api/#get_matrixclientversions
  route({
    method: "GET",
    path: "/_matrix/client/versions",
    access: "public",
    handle: () => ({ versions: SPEC_VERSIONS, unstable_features: UNSTABLE_FEATURES }),
  }),

  // https://spec.matrix.org/v1.19/client-server-api/#capabilities-negotiation
  route({
    method: "GET",
    path: "/_matrix/client/v3/capabilities",
    access: "user",
    guests: true,
    handle: async ({ server, requester }) => ({
      capabilities: {
        "m.account_moderation": requester.admin ? { lock: true, suspend: true } : undefined,
        "m.room_versions": {
          default: server.settings.DEFAULT_ROOM_VERSION,
          available: Object.fromEntries(ROOM_VERSIONS.map((version) => [version, "stable"])),
        },
        "m.change_password": {
          enabled: !requester.guest && (await maySetPassword(server, requester.userKey)),
        },
        "m.set_displayname": { enabled: true },
        "m.set_avatar_url": { enabled: true },
        "m.profile_fields": { enabled: true },
        "uk.tcpip.msc4133.profile_fields": { enabled: true },
        "m.3pid_changes": { enabled: canSendEmail(server) && !requester.guest },
        "m.delayed_events": DELAYED_EVENTS,
        "org.matrix.msc4140.delayed_events": DELAYED_EVENTS,
        "m.get_login_token": { enabled: !requester.guest },
        "m.forget_forced_upon_leave": { enabled: false },
        "io.element.msc4452.preview_url": {
          enabled: server.settings.URL_PREVIEWS && !requester.guest,
        },
      },
    }),
  }),
];

const inRole = (role: string, contacts: readonly string[]): object[] =>
  contacts.map((contact) => ({
    role,
    [contact.startsWith("@") ? "matrix_id" : "email_address"]: contact,
  }));

/** https://spec.matrix.org/v1.19/client-server-api/#getwell-knownmatrixsupport */
export const supportRoute = route({
  method: "GET",
  path: "/.well-known/matrix/support",
  access: "public",
  handle({ server: { settings } }) {
    const contacts = [
      ...inRole("m.role.admin", settings.SUPPORT_CONTACTS),
      ...inRole("m.role.security", settings.SECURITY_CONTACTS),
    ];
    const page = settings.SUPPORT_PAGE;
    if (contacts.length === 0 && !page) throw notFound("This server names no support contact");
    return { ...(contacts.length > 0 && { contacts }), ...(page && { support_page: page }) };
  },
});
