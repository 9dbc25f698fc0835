// Spoils a request in one place. Nothing here may become the name of a host, unless under .invalid.
import type { Json } from "../../support/index.ts";

export type Pick = <Item>(items: readonly Item[]) => Item;

/** The parts of a request, before they are written out. */
export interface Parts {
  params: Record<string, Json>;
  query: Record<string, Json>;
  body?: Json;
}

/** Fields whose value, items or keys the server may connect to. In these even `0` names a host. */
const HOST_FIELD = /^(via|origin|destination|value|allow|deny|.*server(_?name|_keys|s)?)$/i;

const ODD_HOSTS = [
  "",
  "a b",
  "__proto__",
  "nowhere.invalid",
  "NOWHERE.invalid.",
  "nowhere.invalid:0",
  "nowhere.invalid:99999",
  "-.invalid",
  "..invalid",
  "xn--.invalid",
  `${"a".repeat(240)}.invalid`,
  "[:.]",
];

const ODD_TEXT = [
  ...ODD_HOSTS.slice(0, 3),
  " ",
  "\0",
  "\r\nX: y",
  "constructor",
  "toString",
  "'\"\\%_*?",
  "${x}$&$1",
  "<script>",
  "%FF",
  "\u202E😀İß",
  "\uD800",
  "{",
  "{}",
  "null",
  "@",
  "@:",
  "$",
  "!",
  "é".repeat(130),
  "_".repeat(600),
  "_ ".repeat(35_000),
  ...["@x", "!x", "#x", "$x"].flatMap((start) =>
    ["nowhere.invalid", "nowhere.invalid:99999", "[:.]"].map((host) => `${start}:${host}`),
  ),
  `!${"A".repeat(43)}`,
  `$${"A".repeat(43)}`,
  "mxc://nowhere.invalid/x",
  "https://nowhere.invalid/",
  "https://[/",
  "//nowhere.invalid/",
  "x@nowhere.invalid",
];

const ODD_NUMBERS = [
  ...[0, 1, -1, 2 ** 31, 2 ** 32, 8.64e15 + 1, 2 ** 53 - 1, 1 - 2 ** 53].map(String),
  ..."0.5 1.0 -0 1e3 1e400 9007199254740992 99999999999999999999999".split(" "),
].map((text) => JSON.rawJSON(text));

const nested = (depth: number) => JSON.parse(`${'{"a":'.repeat(depth)}1${"}".repeat(depth)}`);

const ODD_SHAPES = [
  ...'null true false [] {} [null] [[]] [{}] [""] [1] {"":null} {"__proto__":{"a":1}}'.split(" "),
  '{"toString":1,"valueOf":1,"toJSON":1}',
].map((text) => () => JSON.parse(text));

const INSERTS = ["\0", " ", "\n", "'", '"', "%", "/", "\\", "😀", "_".repeat(200), "é".repeat(900)];

const isContainer = (value: unknown) =>
  typeof value === "object" && value !== null && !JSON.isRawJSON(value);

/** Unlike an assignment, it can make a key named `__proto__`. */
const put = (holder: Json, key: string, value: Json) =>
  Object.defineProperty(holder, key, {
    value,
    enumerable: true,
    writable: true,
    configurable: true,
  });

const afterSigil = (text: string, insert: string) => text.slice(0, 1) + insert + text.slice(1);

interface Slot {
  holder: Json;
  key: string;
  /** The field that it is, or is an item of. */
  name: string;
  /** The field that holds it. */
  within: string;
}

const slotsIn = (holder: Json, within: string): Slot[] =>
  Object.keys(holder)
    .slice(0, 30)
    .flatMap((key) => {
      const name = Array.isArray(holder) ? within : key;
      const inner = isContainer(holder[key]) ? slotsIn(holder[key], name) : [];
      return [{ holder, key, name, within }, ...inner];
    });

function oddValue(pick: Pick, was: Json): Json {
  const [text, number] = [() => pick(ODD_TEXT), () => pick(ODD_NUMBERS)];
  const shape = () => pick([...ODD_SHAPES, () => nested(90), () => nested(120)])();
  const alike = typeof was === "number" || /^\d+$/.test(JSON.stringify(was ?? "")) ? number : text;
  return pick([alike, alike, text, number, shape, shape])();
}

function swollen(pick: Pick, value: Json): Json {
  const length = pick([2, 101, 1001]);
  const vary = (item: Json, index: number) =>
    typeof item === "string" ? afterSigil(item, `_${index}`) : item;
  if (JSON.stringify(value).length * length > 2_000_000) return value;
  if (Array.isArray(value)) {
    const differ = pick([true, false]);
    return Array.from({ length }, (_, index) => (differ ? vary(value[0], index) : value[0]));
  }
  const [[key, item] = ["_", 1]] = Object.entries(value);
  return Object.fromEntries(Array.from({ length }, (_, index) => [vary(key, index), item]));
}

function bent(pick: Pick, text: string): string {
  if (/^[a-z]\d_\w+$/.test(text)) {
    const pieces = text.split("_");
    const place = pick([...pieces.keys()]);
    return pieces.with(place, pick(["0", "1", "-1", "9".repeat(15), "x"])).join("_");
  }
  return pick([afterSigil(text, pick(INSERTS)), text + pick(INSERTS)]);
}

/** `known` gives the real values that a field of some name can have. */
export function mutate(pick: Pick, parts: Parts, known: (name: string) => Json[]): void {
  const slots = [
    ...slotsIn(parts.params, ""),
    ...slotsIn(parts.query, ""),
    ...(parts.body === undefined ? [] : [{ holder: parts, key: "body", name: "", within: "" }]),
    ...(isContainer(parts.body) ? slotsIn(parts.body, "") : []),
  ];
  if (slots.length === 0) return void put(parts.query, pick(ODD_TEXT), pick(ODD_TEXT));
  const { holder, key, name, within } = pick(slots);
  const value = holder[key];
  const set = (next: Json) => put(holder, key, next);
  const isHost = HOST_FIELD.test(name);
  const odd = () => set(isHost ? pick([...ODD_HOSTS, [], {}]) : oddValue(pick, value));
  const real = isHost ? known(name) : [...known(name), pick(known("any_id"))];

  const ways = [odd, odd, odd];
  if (real.length > 0) ways.push(() => set(structuredClone(pick(real))));
  if (typeof value === "string") ways.push(() => set(bent(pick, value)));
  if (isContainer(value)) ways.push(() => set(swollen(pick, value)));
  if (holder !== parts.params) ways.push(() => delete holder[key]);
  if (holder !== parts.params && holder !== parts && !Array.isArray(holder)) {
    ways.push(() => put(holder, pick(HOST_FIELD.test(within) ? ODD_HOSTS : ODD_TEXT), value));
  }
  pick(ways)();
}
