// The two tokens that authenticate the server's operator. Prefixes tell them from access tokens, so
// that a client with an expired access token is not counted as guessing at one.

/** Made by the launcher for one run, and kept in the data folder for the `myelin` command. */
export const LAUNCHER_PREFIX = "myl_";

export const SET_UP_PREFIX = "mys_";

/** A person chooses the set-up token, so it may hold what a header cannot. */
export const bearerOfSetUpToken = (token: string): string =>
  SET_UP_PREFIX + Buffer.from(token.trim()).toString("base64url");

const SHORTEST_SET_UP_TOKEN = 16;

/** Matches placeholder text, and the `openssl rand` command pasted in place of its output. */
const PLACEHOLDER =
  /example|(change|replace)[\W_]?(me|this)|your[\W_].*(token|secret)|openssl rand/i;

/** Says why a value cannot serve as SETUP_TOKEN or a variable like it, or nothing if it can. */
export function checkSetUpToken(value: string, name = "SETUP_TOKEN"): string | undefined {
  const token = value.trim();
  if (token === "") return `${name} is not set`;
  if (token.length < SHORTEST_SET_UP_TOKEN) {
    return `${name} is shorter than ${SHORTEST_SET_UP_TOKEN} characters`;
  }
  const isGuessable = PLACEHOLDER.test(token) || new Set(token).size < 5;
  return isGuessable ? `${name} is an example, or too easy to guess` : undefined;
}
