// Checks replies against the spec's OpenAPI files, which are kept outside the project.
import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { dereference } from "@apidevtools/json-schema-ref-parser";
import { format, type Schema, Validator } from "@cfworker/json-schema";
import { expect } from "vitest";
import { parse } from "yaml";
import type { Json, Reply } from "./client.ts";

export interface Endpoint {
  file: string;
  method: string;
  template: string;
  pattern: RegExp;
}

const testData = process.env.MYELIN_TEST_DATA;
export const specAvailable = Boolean(testData);

Object.assign(format, {
  "mx-user-id": (value: string) => /^@[^:]*:./s.test(value),
  "mx-room-id": (value: string) => value.startsWith("!"),
  "mx-room-alias": (value: string) => /^#[^:]*:./s.test(value),
  "mx-event-id": (value: string) => value.startsWith("$"),
});

function listEndpoints(root: string): Endpoint[] {
  const rows = readFileSync(join(root, "endpoints.tsv"), "utf8").trim().split("\n").slice(1);
  const parameters = ({ template }: Endpoint) => template.split("{").length;
  return rows
    .map((row) => {
      const [api = "", file = "", method = "", path = ""] = row.split("\t");
      const template = path.trim();
      const source = template
        .replaceAll(".", "\\.")
        .replace(/\/\{stateKey\}$/, "(/[^/]*)?")
        .replaceAll(/\{\w+\}/g, "[^/]+");
      return {
        file: join(root, "api", api, file),
        method,
        template,
        pattern: new RegExp(`^${source}$`),
      };
    })
    .toSorted((a, b) => parameters(a) - parameters(b));
}

export const endpoints = testData ? listEndpoints(join(testData, "matrix-spec")) : [];
const documents = new Map<string, Promise<Json>>();
const validators = new WeakMap<Schema, Validator>();

/** One of the spec's YAML files, with its references filled in. */
export async function readSpecFile(file: string): Promise<Json> {
  if (!documents.has(file)) {
    const yaml = { order: 1, canParse: true, parse: ({ data }: Json) => parse(String(data)) };
    documents.set(file, dereference(file, { parse: { yaml }, resolve: { http: false } }));
  }
  return documents.get(file);
}

export async function operationOf({ file, method, template }: Endpoint): Promise<Json> {
  const { servers, paths } = await readSpecFile(file);
  const base = servers[0].variables.basePath?.default ?? "";
  const key = Object.keys(paths).find((path) => base + path.trim() === template);
  if (key === undefined) throw new Error(`${file} does not describe ${template}`);
  return paths[key][method.toLowerCase()];
}

/** Notes which test file had a success from which endpoint, to find those that none has. */
function logSuccess({ method, template }: Endpoint): void {
  const log = process.env.MYELIN_ENDPOINT_LOG;
  if (log) appendFileSync(log, `${method} ${template}\t${expect.getState().testPath}\n`);
}

function validate(schema: Schema, body: unknown): string[] {
  if (!validators.has(schema)) {
    // The spec's alternatives overlap: a whole state event is also a valid content object.
    const text = JSON.stringify(schema).replaceAll('"oneOf":', '"anyOf":');
    validators.set(schema, new Validator(JSON.parse(text), "2020-12", false));
  }
  const { errors } = validators.get(schema)!.validate(body);
  const summaries = /^(properties|additionalProperties|patternProperties|items|allOf)$/;
  const causes = errors.filter(({ keyword }) => !summaries.test(keyword));
  return (causes.length > 0 ? causes : errors)
    .slice(0, 5)
    .map(({ instanceLocation, error }) => `${decodeURI(instanceLocation)}: ${error}`);
}

type Checked = Pick<Reply, "status" | "headers" | "body">;

async function findFaults(
  method: string,
  path: string,
  { status, headers, body }: Checked,
): Promise<string[]> {
  const current = path.replace(/^\/_matrix\/(client|media)\/r0\//, "/_matrix/$1/v3/");
  const endpoint = endpoints.find((each) => each.method === method && each.pattern.test(current));
  const response = endpoint && (await operationOf(endpoint)).responses[status];
  const schema = response?.content?.["application/json"]?.schema;

  if (status < 400) {
    if (endpoint) logSuccess(endpoint);
    // An extension, or a range or a revalidation, which HTTP defines.
    if (!endpoint || status === 206 || status === 304) return [];
    if (!response) return ["the spec lists no such status"];
    if (!schema) return [];
  }
  if (!headers.get("content-type")?.startsWith("application/json"))
    return ["it is not labelled as JSON"];
  if (typeof body !== "object" || body === null) return ["it is not a JSON object or array"];
  if (status < 400) return validate(schema, body);

  // A 401 is either a step of interactive authentication or an ordinary error.
  if (status === 401 && "flows" in body) return schema ? validate(schema, body) : [];
  if (typeof body.errcode !== "string" || typeof body.error !== "string") {
    return ["an error needs an errcode and an error"];
  }
  return schema && status !== 401 ? validate(schema, body) : [];
}

/** Returns the ways in which a reply departs from the spec. */
export async function checkReply(method: string, path: string, reply: Checked): Promise<string[]> {
  const covered = /^\/(_matrix|\.well-known\/matrix)\//.test(path);
  if (!specAvailable || !covered || method === "OPTIONS" || method === "HEAD") return [];
  const faults = await findFaults(method, path, reply);
  return faults.map(
    (fault) => `Against the spec: ${reply.status} from ${method} ${path}: ${fault}`,
  );
}
