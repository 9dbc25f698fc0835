// Lists the route table, whose modules load only in workerd.
import { ROUTES } from "../../../../src/api/routes.ts";

export * from "../../../../src/index.ts";

export default {
  fetch: () =>
    Response.json(
      ROUTES.map(({ method, path, aliases = [], access, onlyWithQuery }) => ({
        method,
        path,
        aliases,
        access,
        onlyWithQuery,
      })),
    ),
};
