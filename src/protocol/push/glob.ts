// https://spec.matrix.org/v1.19/appendices/#glob-style-matching

/** Anywhere but between two word characters. */
const WORD_BOUNDARY = String.raw`(?:(?<!\w)|(?!\w))`;

const escape = (text: string): string => text.replaceAll(/[\\^$.*+?()[\]{}|/]/g, "\\$&");

/** The stretches between a glob's stars, as regular expressions that repeat nothing. */
const partsOf = (glob: string): string[] =>
  glob.split(/\*+/).map((part) => part.split("?").map(escape).join("."));

/** The earliest place for each part is always best, so no choice is ever revisited. */
function findInOrder(parts: string[], text: string, [start, end]: [string, string]): boolean {
  let from = 0;
  return parts.every((part, index) => {
    const source = (index === 0 ? start : "") + part + (index === parts.length - 1 ? end : "");
    const search = new RegExp(source, "gisu");
    search.lastIndex = from;
    const found = search.test(text);
    from = search.lastIndex;
    return found;
  });
}

/** Spares compiling a glob that is too long to match. */
const fitsIn = (glob: string, text: string): boolean =>
  glob.replaceAll("*", "").length <= text.length;

/** Whether a glob matches all of a text, ignoring case. */
export function matchesWhole(glob: string, text: string): boolean {
  if (!/[*?]/.test(glob)) return glob.toLowerCase() === text.toLowerCase();
  return fitsIn(glob, text) && findInOrder(partsOf(glob), text, ["^", "$"]);
}

/** Whether a glob matches some stretch of a text from one word boundary to another. */
export function matchesWords(glob: string, text: string): boolean {
  if (glob === "") return text === "";
  return fitsIn(glob, text) && findInOrder(partsOf(glob), text, [WORD_BOUNDARY, WORD_BOUNDARY]);
}

/** As `matchesWords`, for a phrase in which no character is special. */
export const containsWords = (phrase: string, text: string): boolean =>
  phrase !== "" && findInOrder([escape(phrase)], text, [WORD_BOUNDARY, WORD_BOUNDARY]);
