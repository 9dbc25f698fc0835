import type { Route } from "../../route.ts";
import { presenceRoutes } from "./presence.ts";
import { toDeviceRoutes } from "./to-device.ts";
import { typingRoutes } from "./typing.ts";

export const signalRoutes: Route[] = [...presenceRoutes, ...toDeviceRoutes, ...typingRoutes];
