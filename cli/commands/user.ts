import { randomBytes } from "node:crypto";
import { resolve } from "node:path";
import {
  connect,
  type Connection,
  connectionHelp,
  connectionOptions,
  locate,
  ServerError,
} from "../client/connection.ts";
import { parseArguments, printable } from "./command.ts";
import { readNewPassword, readPassword, requireConsent } from "./prompts.ts";
import { exportUser } from "./user-export.ts";

export const help = `Usage: myelin user ACTION [NAME] [flags]

  list                  Show every account
  create NAME           Make an account; with --admin, an admin
  reset-password NAME   Set a new password, and sign out every device
  make-admin NAME       Make an account an admin
  remove-admin NAME     Make it an ordinary account again
  deactivate NAME       Close an account; with --erase, also hide its messages from newcomers
  export NAME FILE      Write a person's data to a ZIP file
  login NAME            Sign in with a password, and print a token for --token

NAME is a username or a full ID. A password is asked for, or read from standard input.

  --random-password     Make one up, and print it
  --yes                 Deactivate without asking

${connectionHelp}`;

const options = {
  ...connectionOptions,
  admin: { type: "boolean" },
  erase: { type: "boolean" },
  "random-password": { type: "boolean" },
  yes: { type: "boolean", short: "y" },
} as const;

type Switch = Exclude<keyof typeof options, keyof typeof connectionOptions>;

const SWITCHES: Switch[] = ["admin", "erase", "random-password", "yes"];

interface Target {
  server: Connection;
  userId: string;
  /** The ID, as a segment of a path. */
  segment: string;
  /** The whole path of the file, for an action that takes one. */
  file: string;
  flags: Partial<Record<Switch, boolean>>;
}

const API = "/_synapse/admin";

interface Action {
  takes: Switch[];
  takesFile?: true;
  act: (target: Target) => Promise<void>;
}

const ACTIONS = new Map<string, Action>([
  ["create", { takes: ["admin", "random-password"], act: create }],
  ["reset-password", { takes: ["random-password"], act: resetPassword }],
  ["make-admin", { takes: [], act: (target) => setAdmin(target, { admin: true }) }],
  ["remove-admin", { takes: [], act: (target) => setAdmin(target, { admin: false }) }],
  ["deactivate", { takes: ["erase", "yes"], act: deactivate }],
  [
    "export",
    { takes: [], takesFile: true, act: (it) => exportUser(it.server, it.userId, it.file) },
  ],
  ["login", { takes: [], act: logIn }],
]);

export async function run(args: string[], workingDir: string): Promise<void> {
  const { values: flags, positionals } = parseArguments("user", args, options);
  const [verb = "", name, ...extra] = positionals;
  const action = ACTIONS.get(verb);
  const file = action?.takesFile ? extra.shift() : "";
  if (file === undefined)
    throw new Error(`${verb} takes a name and a file. See myelin user --help`);
  if (action ? !name || extra.length > 0 : verb !== "list" || name !== undefined) {
    throw new Error("Give list, or an action and one name. See myelin user --help");
  }
  const stray = SWITCHES.find((flag) => flags[flag] && !action?.takes.includes(flag));
  if (stray) throw new Error(`${verb} does not take --${stray}`);

  // Signing in needs no token, and the server takes the name as it was typed.
  const isLogin = verb === "login";
  const server = (isLogin ? locate : connect)(flags, workingDir);
  if (!action || !name) return list(server);
  const userId = isLogin ? name : await resolveName(server, name);
  const segment = encodeURIComponent(userId);
  await action.act({ server, userId, segment, file: resolve(workingDir, file), flags });
}

async function resolveName(server: Connection, name: string): Promise<string> {
  const bare = name.replace(/^@/, "");
  const [localpart = ""] = bare.split(":");
  if (bare.includes(":")) return `@${localpart.toLowerCase()}${bare.slice(localpart.length)}`;
  const { server_name: serverName } = await server.json<{ server_name: string | null }>(
    "GET",
    "/_myelin/admin/v1/server",
  );
  if (serverName === null) throw new Error(`The server has no name yet. Open ${server.url}/setup`);
  return `@${localpart.toLowerCase()}:${serverName}`;
}

const MARKS = ["admin", "locked", "suspended", "shadow_banned", "deactivated"] as const;

interface Page {
  users: ({ name: string } & Record<(typeof MARKS)[number], boolean>)[];
  next_token?: string;
}

async function list(server: Connection): Promise<void> {
  let from: string | undefined = "0";
  while (from !== undefined) {
    const query = `deactivated=true&locked=true&from=${encodeURIComponent(from)}`;
    const page: Page = await server.json("GET", `${API}/v2/users?${query}`);
    for (const user of page.users) {
      console.log([printable(user.name), ...MARKS.filter((mark) => user[mark])].join("\t"));
    }
    from = page.next_token;
  }
}

/** A random password is printed only once it works. */
async function withPassword(
  { flags }: Target,
  use: (password: string) => Promise<unknown>,
): Promise<void> {
  const random = flags["random-password"] && randomBytes(15).toString("base64url");
  await use(random || (await readNewPassword()));
  if (random) console.log(`Password: ${random}`);
}

async function create(target: Target): Promise<void> {
  const { server, userId, flags } = target;
  const path = `${API}/v2/users/${target.segment}`;
  // The same PUT would change an account that exists.
  const existing = await server.json("GET", path).catch((error: unknown) => {
    if (!(error instanceof ServerError && error.status === 404)) throw error;
  });
  if (existing) throw new Error(`${userId} exists already`);
  const admin = flags.admin ?? false;
  await withPassword(target, (password) => server.json("PUT", path, { password, admin }));
  console.log(`Created ${userId}${admin ? ", an admin" : ""}.`);
}

async function resetPassword(target: Target): Promise<void> {
  const path = `${API}/v1/reset_password/${target.segment}`;
  await withPassword(target, (password) =>
    target.server.json("POST", path, { new_password: password }),
  );
  console.log(`${target.userId} has a new password, and is signed out everywhere.`);
}

async function setAdmin(
  { server, userId, segment }: Target,
  change: { admin: boolean },
): Promise<void> {
  await server.json("PUT", `${API}/v1/users/${segment}/admin`, change);
  console.log(`${userId} is ${change.admin ? "an admin" : "not an admin"}.`);
}

async function deactivate({ server, userId, segment, flags }: Target): Promise<void> {
  if (!flags.yes) await requireConsent(`Remove ${userId} from every room and close the account?`);
  await server.json("POST", `${API}/v1/deactivate/${segment}`, { erase: flags.erase ?? false });
  console.log(`Deactivated ${userId}.`);
}

/** This token lasts until its device is signed out. An app's token could expire during a backup. */
async function logIn({ server, userId }: Target): Promise<void> {
  const reply = await server.json<{ access_token: string }>("POST", "/_matrix/client/v3/login", {
    type: "m.login.password",
    identifier: { type: "m.id.user", user: userId },
    password: await readPassword(),
    initial_device_display_name: "The myelin command",
  });
  console.log(printable(reply.access_token));
}
