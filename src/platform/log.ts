const MESSAGE_LENGTH = 500;

/**
 * The runtime quotes the input that it could not take, and a URL may hold a token. A quotation may
 * itself hold quotes, so all goes from the first to the last.
 */
const withoutInput = (message: string): string =>
  message
    .replace(/["'`].*["'`]/s, "[omitted]")
    .replaceAll(/\b([a-z]+:\/\/)(?:[^\s/]*@)?([^\s/?#]*)\S*/gi, "$1$2")
    .slice(0, MESSAGE_LENGTH);

export function describeError(error: unknown): { cause: string; stack?: string[] } {
  if (!(error instanceof Error)) return { cause: `A thrown ${typeof error}` };
  const { name, message, stack = "" } = error;
  const frames = stack.replace(message, "").match(/(?<=^ {4}at ).*$/gm) ?? [];
  return { cause: `${name}: ${withoutInput(message)}`, stack: frames };
}

/** Writes one line of JSON. Details never hold tokens, passwords or message content. */
export function logFailure(
  what: string,
  error: unknown,
  details: Record<string, string | number> = {},
): void {
  console.error(JSON.stringify({ level: "error", what, ...details, ...describeError(error) }));
}
