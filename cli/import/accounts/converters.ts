import type { Converter } from "../frame/converter.ts";
import { devices } from "./devices.ts";
import { tokens } from "./tokens.ts";
import { profiles, users } from "./users.ts";

/** All that belongs to users and not to rooms. Each may use the rows of those before it. */
export const ACCOUNT_CONVERTERS: Converter[] = [users, profiles, devices, tokens];
