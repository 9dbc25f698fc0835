import type { Route } from "../../route.ts";

export const consolePages: Route[] = [];
