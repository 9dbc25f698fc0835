import type { Client, Json } from "../../../support/index.ts";
import type { Browser } from "../../oauth/browser.ts";
import type { Parts } from "../mutate.ts";
import type { EventKind } from "../operations.ts";
import { sample, type Sampling } from "../sample.ts";
import type { Scene } from "../scene.ts";

export interface Draft extends Parts {
  caller: Client | Browser;
  /** The body is a form's fields. */
  isForm?: boolean;
  /** Sent in place of the body. */
  bytes?: Uint8Array;
  /** Runs after any mutation, so that a signature covers it. */
  finish?: () => void;
  cleanUp?: (reply: Json) => Promise<unknown>;
}

export type Context = Scene & Sampling & { kinds: EventKind[] };

/**
 * Each applies to the operations whose names match. It changes the draft, or returns parts whose
 * fields are laid over the draft's.
 */
export type Tailors = [RegExp, (context: Context, draft: Draft) => Json][];

export function anyEvent(context: Context, fits: (kind: EventKind) => boolean = () => true) {
  const usual = ({ type }: EventKind) => /^m\.(room\.topic|sticker|direct)$/.test(type);
  const kinds = context.kinds.filter(fits);
  const { type, isState, content } = context.plain ? kinds.find(usual)! : context.pick(kinds);
  const target = /member|space/.test(type) ? context.pick(context.known("any_id")) : "";
  const relation = {
    rel_type: context.pick(context.known("rel_type")),
    event_id: context.message,
    key: "k",
  };
  const extras = { "m.relates_to": relation, "m.new_content": {}, "m.mentions": { room: true } };
  return {
    type,
    stateKey: isState ? target : undefined,
    content: {
      ...sample({ type: "object", ...content }, "content", context),
      ...(!isState && !context.plain && context.pick([{}, extras])),
    },
  };
}
