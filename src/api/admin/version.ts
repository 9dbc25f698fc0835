import manifest from "../../../package.json" with { type: "json" };
import { type Route, route } from "../http/route.ts";

export const versionRoutes: Route[] = [
  // https://element-hq.github.io/synapse/latest/admin_api/version_api.html
  route({
    method: "GET",
    path: "/_synapse/admin/v1/server_version",
    // Ketesa asks before anybody has signed in, and the federation API gives the version anyway.
    access: "public",
    handle: () => ({ server_version: `Myelin ${manifest.version}` }),
  }),
];
