// Reads the configuration of matrix-authentication-service (MAS), to which Synapse may leave signing in.
import { sectionOf, type SynapseConfig } from "../frame/config.ts";

/** Synapse still has the passwords and tokens from before MAS, and no longer takes them. */
export const REPLACED_BY_MAS = "matrix-authentication-service has taken their place";

export const delegatesSignIn = ({ options }: SynapseConfig): boolean =>
  [options.matrix_authentication_service, sectionOf(options.experimental_features).msc3861].some(
    (section) => sectionOf(section).enabled,
  );
