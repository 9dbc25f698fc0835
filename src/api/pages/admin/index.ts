import type { Route } from "../../route.ts";
import { logPages } from "./log.tsx";

export const consolePages: Route[] = [...logPages];
