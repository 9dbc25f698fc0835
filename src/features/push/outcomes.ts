import { highlights, type PushDecision } from "../../protocol/push/evaluate.ts";
import type { PushAction } from "../../protocol/push/rules.ts";
import { type Outcome, PUSH_ONLY } from "../../store/push/notifications.ts";

/**
 * The most JSON for one event's distinct lists of push actions. Further lists keep only
 * `highlight`.
 */
const ACTION_CHARACTERS_PER_EVENT = 4000;

/** Numbers the distinct lists of push actions that one event has for its recipients. */
export class Outcomes {
  readonly actions: PushAction[][] = [];
  readonly #byText = new Map<string, Outcome>();
  #length = 0;

  of(actions: PushDecision): Outcome {
    if (!actions) return 0;
    if (actions === "push-only") return PUSH_ONLY;
    const text = JSON.stringify(actions);
    const fits = this.#length + text.length <= ACTION_CHARACTERS_PER_EVENT;
    if (fits || this.#byText.has(text)) return this.#number(actions, text);
    // No user's tweaks may make the event's row too large to write.
    const plain = highlights(actions) ? ["notify", { set_tweak: "highlight" }] : ["notify"];
    return this.#number(plain, JSON.stringify(plain));
  }

  #number(actions: PushAction[], text: string): Outcome {
    let outcome = this.#byText.get(text);
    if (outcome === undefined) {
      outcome = this.actions.push(actions) * (highlights(actions) ? -1 : 1);
      this.#byText.set(text, outcome);
      this.#length += text.length;
    }
    return outcome;
  }
}
