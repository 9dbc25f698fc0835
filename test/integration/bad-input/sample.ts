// Makes a value that fits a JSON schema, out of the real things in the scene.
import type { Json } from "../../support/index.ts";
import type { Pick } from "./mutate.ts";

export interface Sampling {
  pick: Pick;
  known: (name: string) => Json[];
  /** Only what is required, and the first of each choice: the request likeliest to succeed. */
  plain: boolean;
}

const FORMATS = {
  "mx-user-id": "user_id",
  "mx-room-id": "room_id",
  "mx-room-alias": "room_alias",
  "mx-event-id": "event_id",
  "mx-server-name": "server_name",
  "mx-mxc-uri": "avatar_url",
  uri: "url",
};

/** The spec's examples name real hosts, so each that may do so gives way to one of the scene's. */
const EXAMPLE_KINDS: [RegExp, string][] = [
  [/^@/, "user_id"],
  [/^!/, "room_id"],
  [/^#/, "room_alias"],
  [/^\$/, "event_id"],
  [/^mxc:/, "avatar_url"],
  [/:\/\//, "url"],
  [/@/, "email"],
  [/^(?!m\.).*\./, "server_name"],
];

const MAX_DEPTH = 7;

function merged({ allOf = [], ...schema }: Json): Json {
  return [...allOf.map(merged), schema].reduce((all, part) => ({
    ...all,
    ...part,
    properties: { ...all.properties, ...part.properties },
    required: [...(all.required ?? []), ...(part.required ?? [])],
  }));
}

export function sample(given: Json, name: string, how: Sampling, depth = 0): Json {
  const choose = (items: Json[]) => (how.plain ? items[0] : how.pick(items));
  const { oneOf, anyOf = oneOf, ...schema } = merged(typeof given === "object" ? given : {});
  if (anyOf) return sample({ allOf: [schema, choose(anyOf)] }, name, how, depth);
  if ("const" in schema) return schema.const;
  if (schema.enum) return choose(schema.enum);
  const hasFields = Object.keys(schema.properties ?? {}).length > 0;
  const type = choose([schema.type ?? (hasFields ? "object" : "string")].flat());
  const inner = (of: Json, called: string) => sample(of, called, how, depth + 1);

  if (type === "null") return null;
  if (type === "boolean") return choose([false, true]);
  if (type === "integer" || type === "number")
    return /(^|_)ts$/.test(name) ? choose([1, Date.now()]) : choose([1, 0, 10, 50, 60_000]);
  if (type === "array") {
    const length = depth > MAX_DEPTH ? 0 : choose([1, 0, 2]);
    return Array.from({ length }, () => inner(schema.items, name));
  }
  if (type === "object") {
    const isWanted = (field: string) =>
      schema.required?.includes(field) || (depth <= MAX_DEPTH && choose([false, true]));
    const fields = Object.entries(schema.properties ?? {}).filter(([field]) => isWanted(field));
    const [pattern, values] = Object.entries<Json>(schema.patternProperties ?? {})[0] ?? [
      "",
      schema.additionalProperties,
    ];
    if (typeof values === "object" && !hasFields && depth <= MAX_DEPTH) {
      const kind = FORMATS[values["x-pattern-format"]] ?? (pattern === "^@" ? "user_id" : "");
      fields.push([choose([...how.known(kind), ...how.known(`${name}_key`), "some_key"]), values]);
    }
    return Object.fromEntries(fields.map(([field, of]) => [field, inner(of, field)]));
  }
  const { example = "some_text" } = schema;
  const kind = EXAMPLE_KINDS.find(([pattern]) => pattern.test(String(example)))?.[1];
  const real = [name, FORMATS[schema.format], kind].map((each) => how.known(each ?? ""));
  return choose(real.find((values) => values.length > 0) ?? [example]);
}
