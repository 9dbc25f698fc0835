import type { Route } from "../route.ts";
import { devicePages } from "./account/devices.tsx";
import { profilePages } from "./account/profile.tsx";
import { securityPages } from "./account/security.tsx";
import { signInPages } from "./sign-in.tsx";
import { signUpPages } from "./sign-up.tsx";

export const pageRoutes: Route[] = [
  ...signInPages,
  ...signUpPages,
  ...profilePages,
  ...devicePages,
  ...securityPages,
];
