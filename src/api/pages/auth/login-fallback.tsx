// https://spec.matrix.org/v1.19/client-server-api/#login-fallback
import { Field } from "../../html/components.tsx";
import { localUrl } from "../../html/locations.ts";
import { page } from "../../html/page.tsx";
import { LOGIN_SCRIPT } from "../../html/scripts.ts";

const ssoUrl = ({ url }: Request): string =>
  localUrl("/_matrix/client/v3/login/sso/redirect", { redirectUrl: url });

export const loginFallbackPages = [
  "/_matrix/static/client/login/",
  "/_matrix/static/client/login",
].map((path) =>
  page({
    method: "GET",
    path,
    access: "visitor",
    handle: ({ server, request }) => ({
      title: "Sign in",
      script: LOGIN_SCRIPT,
      content: (
        <>
          <p id="status" role="alert" hidden />
          <form method="post">
            {server.settings.PASSWORDS && (
              <>
                <Field label="Username" name="username" autocomplete="username" autofocus />
                <Field
                  label="Password"
                  name="password"
                  type="password"
                  autocomplete="current-password"
                />
                <button>Sign in</button>
              </>
            )}
            {server.settings.OIDC_PROVIDERS.length > 0 && (
              <a id="sign-on" class="button quiet" href={ssoUrl(request)}>
                Use single sign-on
              </a>
            )}
          </form>
        </>
      ),
    }),
  }),
);
