// JSON that is written piece by piece, for a value that may be too large to hold in memory.

type Sequence<Item> = Iterable<Item> | AsyncIterable<Item>;

/** The text of one JSON value. Its sources are read only as the text is, and only once. */
export class JsonStream {
  readonly pieces: Sequence<string>;

  constructor(pieces: Sequence<string>) {
    this.pieces = pieces;
  }
}

/** A value that is JSON text already, such as a stored PDU. */
export const jsonText = (text: string): JsonStream => new JsonStream([text]);

/** Short members are gathered up to this length, since a piece passes through every enclosing stream. */
const PIECE_LENGTH = 10_000;

/** Each member is the text that goes before a value, and the value. */
async function* enclose<Item>(
  [opening, closing]: "[]" | "{}",
  items: Sequence<Item>,
  memberOf: (item: Item) => [string, unknown],
): AsyncGenerator<string> {
  let text = `${opening}`;
  let separator = "";
  for await (const item of items) {
    const [label, value] = memberOf(item);
    if (value === undefined) continue;
    const isStream = value instanceof JsonStream;
    text += separator + label + (isStream ? "" : JSON.stringify(value));
    separator = ",";
    if (!isStream && text.length < PIECE_LENGTH) continue;
    yield text;
    text = "";
    if (isStream) yield* value.pieces;
  }
  yield text + closing;
}

/** Each item is a plain value, which holds no stream, or is itself a `JsonStream`. */
export const streamArray = (items: Sequence<unknown>): JsonStream =>
  new JsonStream(enclose("[]", items, (item) => ["", item]));

/** Each value is as an item of `streamArray`. An entry whose value is undefined is left out. */
export const streamEntries = (entries: Sequence<readonly [string, unknown]>): JsonStream =>
  new JsonStream(enclose("{}", entries, ([key, value]) => [`${JSON.stringify(key)}:`, value]));

export const streamObject = (fields: Readonly<Record<string, unknown>>): JsonStream =>
  streamEntries(Object.entries(fields));
