import { type Child, createContext, useContext } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import { localpartOf, type UserId } from "../../protocol/identifiers.ts";

export const CsrfToken = createContext("");

/** With no `action`, it posts to the page's own URL, query included. */
export const Form = ({ action, children }: { action?: string; children: Child }): JSX.Element => (
  <form method="post" action={action}>
    <input type="hidden" name="csrf" value={useContext(CsrfToken)} />
    {children}
  </form>
);

type FieldProps = JSX.IntrinsicElements["input"] & { name: string; label: string; hint?: Child };

/** Required, and left alone by a phone's keyboard, unless its attributes say otherwise. */
export const Field = ({ label, hint, ...input }: FieldProps): JSX.Element => (
  <div class="field">
    <label for={input.name}>{label}</label>
    <input
      id={input.name}
      type="text"
      required
      autocapitalize="none"
      spellcheck={false}
      aria-describedby={hint ? `${input.name}-hint` : undefined}
      {...input}
    />
    {hint && (
      <p class="hint" id={`${input.name}-hint`}>
        {hint}
      </p>
    )}
  </div>
);

export const Checkbox = (props: { name: string; label: string; hint: string }): JSX.Element => (
  <label class="checkbox">
    <input type="checkbox" name={props.name} value="true" />
    <span>
      {props.label}
      <span class="hint">{props.hint}</span>
    </span>
  </label>
);

export const Notice = (props: {
  kind: "error" | "warning" | "success";
  children: Child;
}): JSX.Element => (
  <p class={`notice ${props.kind}`} role={props.kind === "error" ? "alert" : "status"}>
    {props.children}
  </p>
);

/** Says whose account a page is about to act on. */
export const Identity = (props: { userId: UserId; children?: Child }): JSX.Element => (
  <div class="identity">
    <span class="avatar" aria-hidden="true">
      {localpartOf(props.userId).charAt(0)}
    </span>
    <div>
      <strong>{props.userId}</strong>
      {props.children}
    </div>
  </div>
);
