import type { ScopedToken } from "../../src/platform/token-scopes.ts";
import { encrypterFor } from "../backup/output.ts";
import { connect, connectionHelp, connectionOptions } from "../client/connection.ts";
import { parseArguments, printable } from "./command.ts";

export const help = `Usage: myelin token create NAME --scope backup --encrypt-to KEY [flags]
       myelin token create NAME --scope metrics [flags]
       myelin token list [flags]
       myelin token revoke NAME [flags]

Makes a token that can take backups, or read metrics, and do nothing else. create prints it once.
It works until it is revoked, for as long as whoever made it is an admin.

  --encrypt-to KEY      An age recipient. The token's backups open only with its key. Repeatable

${connectionHelp}`;

const TOKENS = "/_myelin/admin/v1/tokens";

function describe({ name, scope, created_by, created_at, works }: ScopedToken): string {
  const state = works ? [] : ["refused, since its maker is not an active admin"];
  const fields = [name, scope, created_by, new Date(created_at).toISOString(), ...state];
  return fields.map(printable).join("\t");
}

export async function run(args: string[], workingDir: string): Promise<void> {
  const options = {
    ...connectionOptions,
    scope: { type: "string" },
    "encrypt-to": { type: "string", multiple: true },
  } as const;
  const { values, positionals } = parseArguments("token", args, options);
  const [action, name, ...extra] = positionals;
  const { scope, "encrypt-to": recipients } = values;
  if (action === "create" && name && scope && extra.length === 0) {
    if ((scope === "backup") !== Boolean(recipients))
      throw new Error("--scope backup needs --encrypt-to, which no other scope takes");
    // A secret key that was given by mistake must not be sent.
    if (recipients) encrypterFor(recipients);
    const server = connect(values, workingDir);
    const { token } = await server.json<{ token: string }>("POST", TOKENS, {
      name,
      scope,
      recipients,
    });
    console.log(printable(token));
  } else if (action === "list" && !name && !scope) {
    const server = connect(values, workingDir);
    const { tokens } = await server.json<{ tokens: ScopedToken[] }>("GET", TOKENS);
    for (const token of tokens) console.log(describe(token));
  } else if (action === "revoke" && name && !scope && extra.length === 0) {
    await connect(values, workingDir).json("DELETE", `${TOKENS}/${encodeURIComponent(name)}`);
    console.log(`Revoked ${printable(name)}.`);
  } else {
    throw new Error("Give create NAME --scope SCOPE, list or revoke NAME. See myelin token --help");
  }
}
