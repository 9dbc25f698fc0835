// Lists the route table, whose modules load only in workerd.
import * as z from "zod";
import { ROUTES } from "../../../../src/api/routes.ts";

export * from "../../../../src/index.ts";

const describe = (schema?: z.ZodType) =>
  schema && z.toJSONSchema(schema, { io: "input", unrepresentable: "any" });

export default {
  fetch: () =>
    Response.json(
      ROUTES.map(({ method, path, aliases = [], access, onlyWithQuery, query, body }) => ({
        method,
        path,
        aliases,
        access,
        onlyWithQuery,
        query: describe(query),
        body: describe(body),
      })),
    ),
};
