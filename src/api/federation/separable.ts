import { isJsonObject, type Json, parseJson, parseUntrustedJson } from "../../protocol/json.ts";

/** The body and the list are the two levels above an item. */
const LEVELS_ABOVE = 2;

function isSound(text: string, maxDepth: number): boolean {
  try {
    parseUntrustedJson(text, maxDepth);
    return true;
  } catch {
    return false;
  }
}

/**
 * Leaves out of the named lists each item that is too deep or is not valid Unicode, and so would
 * have the whole body refused. `text` must be JSON whose signature has been checked.
 */
export function withoutUnsoundItems(
  text: string,
  lists: readonly string[],
  maxDepth: number,
): string {
  if (text === "" || isSound(text, maxDepth)) return text;
  const body = parseJson(text);
  if (!isJsonObject(body)) return text;
  const keep = (item: Json): boolean => isSound(JSON.stringify(item), maxDepth - LEVELS_ABOVE);
  for (const name of lists) {
    const items = body[name];
    if (Array.isArray(items)) body[name] = items.filter(keep);
  }
  return JSON.stringify(body);
}
