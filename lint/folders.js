// Every folder of source code, from the top down. A file may import from its own folder and from
// those below it, so no two folders can form a cycle. docs/contributing/architecture.md explains them.
const within = (parent, names) => names.split(" ").map((name) => `${parent}/${name}`);

export const FOLDERS = [
  "cli",
  ...within("cli", "commands import import/rooms import/accounts import/frame backup"),
  ...within("cli", "client launcher toolchain"),
  "src",
  "src/api",
  ...within("src/api", "federation admin client/auth client/e2ee client/rooms client/users client"),
  ...within("src/api", "oauth pages/set-up pages/admin pages/account pages/auth html http"),
  "src/objects",
  "src/features/operations/doctor",
  ...within("src/features", "operations operations/backup moderation sliding-sync sync search"),
  ...within(
    "src/features",
    "rooms federation/joins federation ephemeral oauth auth e2ee push appservices media users",
  ),
  ...within("src/core", "room timeline segments server-keys listeners outbox notifier requester"),
  ...within("src/core", "quotas server jobs"),
  "src/remote",
  ...within("src/store", "operations moderation search sync rooms appservices push ephemeral"),
  ...within("src/store", "e2ee media federation timeline room segments oauth auth users server"),
  "src/store/database",
  "src/platform/limits",
  "src/platform",
  ...within("src/protocol", "state-resolution authorisation push appservices"),
  "src/protocol",
];
