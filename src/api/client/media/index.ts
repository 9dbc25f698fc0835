import { mediaAdminRoutes } from "../../admin/media.ts";
import { federationMediaRoutes } from "../../federation/media.ts";
import type { Route } from "../../route.ts";
import { downloadRoutes } from "./download.ts";
import { uploadRoutes } from "./upload.ts";

export const mediaRoutes: Route[] = [
  ...uploadRoutes,
  ...downloadRoutes,
  ...federationMediaRoutes,
  ...mediaAdminRoutes,
];
