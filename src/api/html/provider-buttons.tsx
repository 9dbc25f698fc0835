import type { JSX } from "hono/jsx/jsx-runtime";
import type { Server } from "../../core/server/server.ts";
import type { Provider } from "../../platform/provider-settings.ts";
import { type ProviderSignIn, providerSignInUrl } from "./sso-locations.ts";

export const ProviderButtons = (
  props: ProviderSignIn & { providers: readonly Provider[] },
): JSX.Element => (
  <>
    {props.providers.map(({ id, name }) => (
      <a class="button quiet" href={providerSignInUrl(id, props)}>
        Continue with {name}
      </a>
    ))}
  </>
);

/** Stands in for a password form while passwords are off, and explains a page with no buttons. */
export const NoWayIn = ({ server }: { server: Server }): JSX.Element => (
  <>
    {server.settings.OIDC_PROVIDERS.length === 0 && (
      <p>
        Passwords are off on this server, and it has no single sign-on. If you run it,{" "}
        <a href="/setup/reset">let an admin back in</a>.
      </p>
    )}
  </>
);
