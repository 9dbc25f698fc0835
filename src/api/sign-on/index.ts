import { linkedProviderPages } from "../pages/account/providers.tsx";
import type { Route } from "../route.ts";
import { authFallbackPages } from "./auth-fallback.tsx";
import { clientLoginPages } from "./client-login.tsx";
import { loginFallbackPages } from "./login-fallback.tsx";
import { providerPages } from "./providers.tsx";
import { welcomePages } from "./welcome.tsx";

export const signOnRoutes: Route[] = [
  ...providerPages,
  ...welcomePages,
  ...linkedProviderPages,
  ...clientLoginPages,
  ...authFallbackPages,
  ...loginFallbackPages,
];
