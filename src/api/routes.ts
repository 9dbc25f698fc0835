import { backupRoutes } from "./admin/backup.ts";
import { destinationRoutes } from "./admin/destinations.ts";
import { userDeviceRoutes } from "./admin/devices.ts";
import { healthRoutes } from "./admin/health.ts";
import { lookUpRoutes } from "./admin/look-ups.ts";
import { mediaAdminRoutes } from "./admin/media.ts";
import { noticeRoutes } from "./admin/notices.ts";
import { purgeRoutes } from "./admin/purges.ts";
import { rateOverrideRoutes } from "./admin/rate-overrides.ts";
import { recoveryRoutes } from "./admin/recovery.ts";
import { signingKeyRoutes } from "./admin/signing-key.ts";
import { redactionRoutes } from "./admin/redaction.ts";
import { registrationTokenRoutes } from "./admin/registration-tokens.ts";
import { reportRoutes } from "./admin/reports.ts";
import { restoreRoutes } from "./admin/restore.ts";
import { roomHistoryRoutes } from "./admin/room-history.ts";
import { roomAdminRoutes } from "./admin/rooms.ts";
import { scopedTokenRoutes } from "./admin/scoped-tokens.ts";
import { searchAdminRoutes } from "./admin/search.ts";
import { setUpRoutes } from "./admin/set-up.ts";
import { sharedSecretRoutes } from "./admin/shared-secret.ts";
import { statisticsRoutes } from "./admin/statistics.ts";
import { snapshotRoutes } from "./admin/snapshots.ts";
import { lostSegmentRoutes } from "./admin/lost-segments.ts";
import { upkeepRoutes } from "./admin/upkeep.ts";
import { userDataRoutes } from "./admin/user-data.ts";
import { userExportRoute } from "./admin/user-export.ts";
import { userRoutes } from "./admin/users.ts";
import { versionRoutes } from "./admin/version.ts";
import { administrationRoutes } from "./client/administration.ts";
import { appserviceRoutes } from "./client/appservices.ts";
import { ownAccountRoutes } from "./client/auth/account.ts";
import { deviceRoutes } from "./client/auth/devices.ts";
import { loginRoutes } from "./client/auth/login.ts";
import { registrationRoutes } from "./client/auth/registration.ts";
import { rendezvousRoutes } from "./client/auth/rendezvous.ts";
import { requestTokenRoutes } from "./client/auth/request-token.ts";
import { threepidRoutes } from "./client/auth/threepids.ts";
import { callRoutes } from "./client/calls.ts";
import { discoveryRoutes, supportRoute } from "./client/discovery.ts";
import { crossSigningRoutes } from "./client/e2ee/cross-signing.ts";
import { dehydrationRoutes } from "./client/e2ee/dehydration.ts";
import { keyBackupVersionRoutes } from "./client/e2ee/key-backup-versions.ts";
import { keyBackupRoutes } from "./client/e2ee/key-backup.ts";
import { keyRoutes } from "./client/e2ee/keys.ts";
import { toDeviceRoutes } from "./client/e2ee/to-device.ts";
import { downloadRoutes } from "./client/media-download.ts";
import { uploadRoutes } from "./client/media-upload.ts";
import { notificationRoutes } from "./client/notifications.ts";
import { peekingRoutes } from "./client/peeking.ts";
import { pushRuleRoutes } from "./client/push-rules.ts";
import { pusherRoutes } from "./client/pushers.ts";
import { reportingRoutes } from "./client/reports.ts";
import { retentionRoutes } from "./client/retention.ts";
import { roomSummaryRoutes } from "./client/room-summaries.ts";
import { aliasRoutes } from "./client/rooms/aliases.ts";
import { creationRoutes } from "./client/rooms/creation.ts";
import { delayedEventRoutes } from "./client/rooms/delayed-events.ts";
import { roomDirectoryRoutes } from "./client/rooms/directory.ts";
import { historyRoutes } from "./client/rooms/history.ts";
import { membershipRoutes } from "./client/rooms/membership.ts";
import { receiptRoutes } from "./client/rooms/receipts.ts";
import { relationRoutes } from "./client/rooms/relations.ts";
import { delayingRoutes } from "./client/rooms/send-delayed.ts";
import { sendingRoutes } from "./client/rooms/sending.ts";
import { stateRoutes } from "./client/rooms/state.ts";
import { threadSubscriptionRoutes } from "./client/rooms/thread-subscriptions.ts";
import { typingRoutes } from "./client/rooms/typing.ts";
import { searchRoutes } from "./client/search.ts";
import { slidingSyncRoutes } from "./client/sliding-sync.ts";
import { syncRoutes } from "./client/sync.ts";
import { thirdPartyNetworkRoutes } from "./client/third-party-networks.ts";
import { previewRoutes } from "./client/url-previews.ts";
import { userDirectoryRoutes } from "./client/user-directory.ts";
import { accountDataRoutes } from "./client/users/account-data.ts";
import { filterRoutes } from "./client/users/filters.ts";
import { presenceRoutes } from "./client/users/presence.ts";
import { profileRoutes } from "./client/users/profiles.ts";
import { tagRoutes } from "./client/users/tags.ts";
import { eventRoutes } from "./federation/events.ts";
import { federationMediaRoutes } from "./federation/media.ts";
import { federatedMembershipRoutes } from "./federation/membership.ts";
import { notaryRoutes } from "./federation/notary.ts";
import { openIdRoutes } from "./federation/openid.ts";
import { queryRoutes } from "./federation/queries.ts";
import { federatedRoomSummaryRoutes } from "./federation/room-summaries.ts";
import { serverKeyRoutes } from "./federation/server-keys.ts";
import { thirdPartyInviteRoutes } from "./federation/third-party-invites.ts";
import { transactionRoutes } from "./federation/transactions.ts";
import { federatedKeyRoutes } from "./federation/user-keys.ts";
import type { Route } from "./http/route.ts";
import { authorisationPages } from "./oauth/authorise.tsx";
import { oauthDiscoveryRoutes } from "./oauth/discovery.ts";
import { linkPages } from "./oauth/link.tsx";
import { providerLogoutRoute } from "./oauth/provider-logout.ts";
import { clientRegistrationRoute } from "./oauth/registration.ts";
import { tokenRoutes } from "./oauth/tokens.ts";
import { userinfoRoutes } from "./oauth/userinfo.ts";
import { avatarRoutes } from "./pages/account/avatar.tsx";
import { devicePages } from "./pages/account/devices.tsx";
import { addressPages } from "./pages/account/email-addresses.tsx";
import { exportRoutes } from "./pages/account/export.tsx";
import { profilePages } from "./pages/account/profile.tsx";
import { linkedProviderPages } from "./pages/account/providers.tsx";
import { securityPages } from "./pages/account/security.tsx";
import { appservicePages } from "./pages/admin/appservices.tsx";
import { autoJoinPages } from "./pages/admin/auto-join.tsx";
import { bulkActionPage } from "./pages/admin/bulk-actions.tsx";
import { backupPages } from "./pages/admin/backups.tsx";
import { federationListPages } from "./pages/admin/federation-lists.tsx";
import { federationPages } from "./pages/admin/federation.tsx";
import { invitationPages } from "./pages/admin/invitations.tsx";
import { logPages } from "./pages/admin/log.tsx";
import { mediaPages } from "./pages/admin/media.tsx";
import { noticePages } from "./pages/admin/notices.tsx";
import { overviewPages } from "./pages/admin/overview.tsx";
import { reportActionPages } from "./pages/admin/report-actions.tsx";
import { reportFileRoutes } from "./pages/admin/report-files.tsx";
import { reportPages } from "./pages/admin/reports.tsx";
import { roomPages } from "./pages/admin/room.tsx";
import { roomListPages } from "./pages/admin/rooms.tsx";
import { settingsPages } from "./pages/admin/settings.tsx";
import { signingKeyPages } from "./pages/admin/signing-key.tsx";
import { storagePages } from "./pages/admin/storage.tsx";
import { userConfirmationPages } from "./pages/admin/user-confirmations.tsx";
import { userPages } from "./pages/admin/user.tsx";
import { usersPages } from "./pages/admin/users.tsx";
import { authFallbackPages } from "./pages/auth/auth-fallback.tsx";
import { confirmationPages } from "./pages/auth/confirm-email.tsx";
import { unsubscribePages } from "./pages/auth/unsubscribe.tsx";
import { forgottenPasswordPages } from "./pages/auth/forgot-password.tsx";
import { loginFallbackPages } from "./pages/auth/login-fallback.tsx";
import { signInPages } from "./pages/auth/sign-in.tsx";
import { signUpPages } from "./pages/auth/sign-up.tsx";
import { clientLoginPages } from "./pages/auth/sso-login.tsx";
import { providerPages } from "./pages/auth/sso-providers.tsx";
import { ssoWelcomePages } from "./pages/auth/sso-welcome.tsx";
import { adminResetPages } from "./pages/set-up/admin-reset.tsx";
import { doctorRoutes } from "./pages/set-up/doctor.tsx";
import { firstRunPages } from "./pages/set-up/first-run.tsx";
import { homePage } from "./pages/set-up/home.tsx";
import { welcomePage } from "./pages/set-up/welcome.tsx";

/** Every endpoint that the server has. */
export const ROUTES: readonly Route[] = [
  // The client-server API
  ...administrationRoutes,
  ...appserviceRoutes,
  ...ownAccountRoutes,
  ...deviceRoutes,
  ...loginRoutes,
  ...registrationRoutes,
  ...rendezvousRoutes,
  ...requestTokenRoutes,
  ...threepidRoutes,
  ...callRoutes,
  ...discoveryRoutes,
  ...crossSigningRoutes,
  ...dehydrationRoutes,
  ...keyBackupVersionRoutes,
  ...keyBackupRoutes,
  ...keyRoutes,
  ...toDeviceRoutes,
  ...downloadRoutes,
  ...uploadRoutes,
  ...notificationRoutes,
  ...peekingRoutes,
  ...previewRoutes,
  ...pushRuleRoutes,
  ...pusherRoutes,
  ...reportingRoutes,
  ...retentionRoutes,
  ...roomSummaryRoutes,
  ...aliasRoutes,
  ...creationRoutes,
  ...delayedEventRoutes,
  ...roomDirectoryRoutes,
  ...historyRoutes,
  ...membershipRoutes,
  ...receiptRoutes,
  ...relationRoutes,
  ...threadSubscriptionRoutes,
  ...delayingRoutes,
  ...sendingRoutes,
  ...stateRoutes,
  ...typingRoutes,
  ...searchRoutes,
  ...slidingSyncRoutes,
  supportRoute,
  ...syncRoutes,
  ...thirdPartyNetworkRoutes,
  ...userDirectoryRoutes,
  ...accountDataRoutes,
  ...filterRoutes,
  ...presenceRoutes,
  ...profileRoutes,
  ...tagRoutes,

  // The server-server API
  ...eventRoutes,
  ...federationMediaRoutes,
  ...federatedMembershipRoutes,
  ...notaryRoutes,
  ...openIdRoutes,
  ...queryRoutes,
  ...federatedRoomSummaryRoutes,
  ...serverKeyRoutes,
  ...thirdPartyInviteRoutes,
  ...transactionRoutes,
  ...federatedKeyRoutes,

  // The admin API
  ...backupRoutes,
  ...destinationRoutes,
  ...userDeviceRoutes,
  ...healthRoutes,
  ...lookUpRoutes,
  ...mediaAdminRoutes,
  ...noticeRoutes,
  ...purgeRoutes,
  ...rateOverrideRoutes,
  ...recoveryRoutes,
  ...signingKeyRoutes,
  ...redactionRoutes,
  ...registrationTokenRoutes,
  ...reportRoutes,
  ...restoreRoutes,
  ...roomAdminRoutes,
  ...roomHistoryRoutes,
  ...scopedTokenRoutes,
  ...searchAdminRoutes,
  ...setUpRoutes,
  ...sharedSecretRoutes,
  ...statisticsRoutes,
  ...snapshotRoutes,
  ...upkeepRoutes,
  ...lostSegmentRoutes,
  ...userDataRoutes,
  userExportRoute,
  ...userRoutes,
  ...versionRoutes,

  // OAuth 2.0
  ...authorisationPages,
  ...oauthDiscoveryRoutes,
  ...linkPages,
  providerLogoutRoute,
  clientRegistrationRoute,
  ...tokenRoutes,
  ...userinfoRoutes,

  // Pages for browsers
  ...avatarRoutes,
  ...devicePages,
  ...addressPages,
  ...exportRoutes,
  ...profilePages,
  ...linkedProviderPages,
  ...securityPages,
  ...appservicePages,
  ...autoJoinPages,
  bulkActionPage,
  ...backupPages,
  ...federationListPages,
  ...federationPages,
  ...invitationPages,
  ...logPages,
  ...mediaPages,
  ...noticePages,
  ...overviewPages,
  ...reportActionPages,
  ...reportFileRoutes,
  ...reportPages,
  ...roomPages,
  ...roomListPages,
  ...settingsPages,
  ...signingKeyPages,
  ...storagePages,
  ...userConfirmationPages,
  ...userPages,
  ...usersPages,
  ...authFallbackPages,
  ...confirmationPages,
  ...unsubscribePages,
  ...forgottenPasswordPages,
  ...loginFallbackPages,
  ...signInPages,
  ...signUpPages,
  ...clientLoginPages,
  ...providerPages,
  ...ssoWelcomePages,
  ...adminResetPages,
  ...doctorRoutes,
  ...firstRunPages,
  homePage,
  welcomePage,
];
