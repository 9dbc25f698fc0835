// What can be asked of the server: the spec's endpoints, and its own routes beside them.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import type { Json } from "../../support/index.ts";
import { endpoints, operationOf, readSpecFile } from "../../support/openapi.ts";
import { listRoutes } from "../../support/routes.ts";

export interface Operation {
  /** As in `GET /_matrix/client/v3/rooms/{roomId}/state`. */
  name: string;
  method: string;
  template: string;
  access: string;
  inSpec: boolean;
  /** JSON schemas. */
  params: Json;
  query: Json;
  body: Json;
}

const toTemplate = (path: string) => path.replaceAll(/:(\w+)[^/]*/g, "{$1}");
const shapeOf = (method: string, template: string) =>
  `${method} ${template.replaceAll(/\{\w+\}/g, "*")}`;

function schemaOf(parameters: Json[], place: string): Json {
  const here = parameters.filter((parameter) => parameter.in === place);
  return {
    type: "object",
    properties: Object.fromEntries(here.map(({ name, schema }) => [name, schema])),
    required: here.filter(({ required }) => required).map(({ name }) => name),
  };
}

export async function listOperations(): Promise<Operation[]> {
  const routes: Json[] = await listRoutes();
  const shapesOf = ({ method, path, aliases }: Json): string[] =>
    [path, ...aliases].map((each) => shapeOf(method, toTemplate(each)));
  const operations: Operation[] = [];

  for (const endpoint of endpoints) {
    const { method, template } = endpoint;
    // These belong to a policy server.
    if (/policy_server|\/policy\//.test(template)) continue;
    const name = `${method} ${template}`;
    const route = routes.find((each) => shapesOf(each).includes(shapeOf(method, template)));
    if (!route) throw new Error(`No route serves ${name}`);
    const { parameters = [], requestBody } = await operationOf(endpoint);
    const [params, query] = [schemaOf(parameters, "path"), schemaOf(parameters, "query")];
    const body = requestBody?.content["application/json"]?.schema;
    const { access } = route;
    operations.push({ name, method, template, access, inSpec: true, params, query, body });
  }

  const inSpec = new Set(operations.map(({ method, template }) => shapeOf(method, template)));
  for (const { method, path, access, onlyWithQuery, query, body } of routes) {
    const template = toTemplate(path);
    if (inSpec.has(shapeOf(method, template)) && !onlyWithQuery) continue;
    const name = `${method} ${template}${onlyWithQuery ? `?${onlyWithQuery}` : ""}`;
    const named = [...template.matchAll(/\{(\w+)\}/g)].map(([, each]) => each);
    const parameters = named.map((each) => ({ in: "path", name: each, required: true }));
    const params = schemaOf(parameters, "path");
    operations.push({ name, method, template, access, inSpec: false, params, query, body });
  }
  return operations;
}

export interface EventKind {
  type: string;
  isState: boolean;
  content: Json;
}

/** Every type of event that the spec describes, with the schema of its content. */
export function listEventKinds(): Promise<EventKind[]> {
  const folder = join(process.env.MYELIN_TEST_DATA!, "matrix-spec/event-schemas/schema");
  const files = readdirSync(folder).filter((file) => /^m\.(?!key\.|call\.).*\.yaml$/.test(file));
  return Promise.all(
    files.toSorted().map(async (file) => {
      const { properties = {} } = await readSpecFile(join(folder, file));
      const type = file.replace(/(\$.*)?\.yaml$/, "");
      return { type, isState: "state_key" in properties, content: properties.content ?? {} };
    }),
  );
}
