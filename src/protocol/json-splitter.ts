/** The text of one member of a JSON object or, where the member is a list, of one item in it. */
export interface JsonPart {
  field: string;
  text: string;
}

/** Room for the largest event, with whatever its sender put in `unsigned`. Longer parts are skipped. */
const LONGEST_PART = 262_144;

/**
 * Cuts a JSON object into parts as its text arrives, holding only the part that it is in. It finds
 * the edges and no more: each part keeps its exact text, and must still be parsed.
 */
export class JsonSplitter {
  #depth = 0;
  #inString = false;
  #escaped = false;
  #inList = false;
  #closed = false;
  #field = "";
  /** What earlier pieces held of the current part, or undefined if it has grown too long. */
  #held: string | undefined = "";

  get isComplete(): boolean {
    return this.#closed;
  }

  push(piece: string): JsonPart[] {
    const parts: JsonPart[] = [];
    let start = 0;
    const cut = (end: number): string => {
      const text = this.#held === undefined ? "" : (this.#held + piece.slice(start, end)).trim();
      this.#held = "";
      start = end + 1;
      return text.length > LONGEST_PART ? "" : text;
    };

    for (let index = 0; index < piece.length && !this.#closed; index++) {
      const character = piece[index];
      if (this.#inString) {
        if (!this.#escaped && character === '"') this.#inString = false;
        this.#escaped = !this.#escaped && character === "\\";
        continue;
      }
      const atEdge = this.#depth === (this.#inList ? 2 : 1);
      if (character === '"') {
        this.#inString = true;
      } else if (character === ":" && atEdge) {
        this.#field = cut(index).slice(1, -1);
      } else if (character === "{" || character === "[") {
        if (this.#depth === 1 && character === "[") this.#inList = true;
        if (++this.#depth === (this.#inList ? 2 : 1)) cut(index);
      } else if (character === "," || character === "}" || character === "]") {
        const text = atEdge ? cut(index) : "";
        if (text !== "") parts.push({ field: this.#field, text });
        if (character === ",") continue;
        if (atEdge) this.#inList = false;
        this.#closed = --this.#depth <= 0;
      }
    }

    const held =
      this.#held === undefined || this.#closed ? undefined : this.#held + piece.slice(start);
    this.#held = held !== undefined && held.length <= LONGEST_PART ? held : undefined;
    return parts;
  }
}
