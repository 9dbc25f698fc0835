import { type ScopedToken, SCOPES } from "../../src/platform/token-scopes.ts";
import { connect, connectionHelp, connectionOptions } from "../client/connection.ts";
import { parseArguments, printable } from "./command.ts";

export const help = `Usage: myelin token create NAME --scope ${SCOPES.join("|")} [flags]
       myelin token list [flags]
       myelin token revoke NAME [flags]

Makes a token that can take backups, or read metrics, and do nothing else. create prints it once.
It works until it is revoked, for as long as whoever made it is an admin.

${connectionHelp}`;

const TOKENS = "/_myelin/admin/v1/tokens";

function describe({ name, scope, created_by, created_at, works }: ScopedToken): string {
  const state = works ? [] : ["refused, since its maker is not an active admin"];
  const fields = [name, scope, created_by, new Date(created_at).toISOString(), ...state];
  return fields.map(printable).join("\t");
}

export async function run(args: string[], workingDir: string): Promise<void> {
  const options = { ...connectionOptions, scope: { type: "string" } } as const;
  const { values, positionals } = parseArguments("token", args, options);
  const [action, name, ...extra] = positionals;
  const { scope } = values;
  if (action === "create" && name && scope && extra.length === 0) {
    const server = connect(values, workingDir);
    const { token } = await server.json<{ token: string }>("POST", TOKENS, { name, scope });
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
