import type { Route } from "../../route.ts";
import { markerRoutes } from "./markers.ts";
import { notificationRoutes } from "./notifications.ts";

export const receiptRoutes: Route[] = [...markerRoutes, ...notificationRoutes];
