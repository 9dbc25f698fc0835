/** Writes one line of JSON. Details never hold tokens, passwords or message content. */
export function logFailure(
  what: string,
  error: unknown,
  details: Record<string, string | number> = {},
): void {
  const cause = error instanceof Error ? (error.stack ?? error.message) : String(error);
  console.error(JSON.stringify({ level: "error", what, ...details, cause }));
}
