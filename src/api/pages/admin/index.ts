import type { Route } from "../../route.ts";
import { bridgePages } from "./bridges.tsx";
import { logPages } from "./log.tsx";

export const consolePages: Route[] = [...bridgePages, ...logPages];
