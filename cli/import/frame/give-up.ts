// An import lifts none of Synapse's restrictions unless the operator has said that it may.
import type { Import } from "./converter.ts";

/** The one option that is Myelin's and not Synapse's. */
export const GIVE_UP = "give_up";

/** Stops the import unless each of these options, which Myelin cannot enforce, is listed in `give_up`. */
export function requireGivenUp(
  { config, report }: Pick<Import, "config" | "report">,
  options: string[],
): void {
  const givenUp = [config.options[GIVE_UP] ?? []].flat().map(String);
  const others = options.filter((option) => !givenUp.includes(option));
  if (others.length > 0) {
    throw new Error(
      `Myelin cannot enforce ${others.join(", ")}, so the move would allow what is now forbidden. To move all the same, name one more configuration file that holds: ${GIVE_UP}: [${[...givenUp, ...others].join(", ")}]`,
    );
  }
  for (const option of options) report.note(`${option} is given up, and no longer enforced.`);
}
