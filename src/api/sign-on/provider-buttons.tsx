import type { JSX } from "hono/jsx/jsx-runtime";
import type { Provider } from "../../platform/provider-settings.ts";
import { providerSignInUrl } from "./locations.ts";

export const ProviderButtons = (props: {
  providers: readonly Provider[];
  next: string;
  again?: boolean;
}): JSX.Element => (
  <>
    {props.providers.map(({ id, name }) => (
      <a class="button quiet" href={providerSignInUrl(id, props.next, props.again)}>
        Continue with {name}
      </a>
    ))}
  </>
);
