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

interface Labels {
  name: string;
  label: Child;
  hint?: Child;
}

const Labelled = ({ name, label, hint, children }: Labels & { children: Child }): JSX.Element => (
  <div class="field">
    <label for={name}>{label}</label>
    {children}
    {hint && (
      <p class="hint" id={`${name}-hint`}>
        {hint}
      </p>
    )}
  </div>
);

const linksTo = ({ name, hint }: Omit<Labels, "label">): object => ({
  id: name,
  "aria-describedby": hint ? `${name}-hint` : undefined,
});

type PropsOf<Tag extends "input" | "select" | "textarea"> = JSX.IntrinsicElements[Tag] & Labels;

/** Required, and left alone by a phone's keyboard, unless its attributes say otherwise. */
export const Field = ({ label, hint, ...input }: PropsOf<"input">): JSX.Element => (
  <Labelled name={input.name} label={label} hint={hint}>
    <input
      {...linksTo({ name: input.name, hint })}
      type="text"
      required
      autocapitalize="none"
      spellcheck={false}
      {...input}
    />
  </Labelled>
);

export const TextArea = ({ label, hint, value, ...area }: PropsOf<"textarea">): JSX.Element => (
  <Labelled name={area.name} label={label} hint={hint}>
    <textarea {...linksTo({ name: area.name, hint })} required rows={5} {...area}>
      {value}
    </textarea>
  </Labelled>
);

/** `options` pairs each value with its label. */
export const Select = ({
  label,
  hint,
  value,
  options,
  ...select
}: PropsOf<"select"> & { options: readonly (readonly [string, string])[] }): JSX.Element => (
  <Labelled name={select.name} label={label} hint={hint}>
    <select {...linksTo({ name: select.name, hint })} {...select}>
      {options.map(([option, text]) => (
        <option value={option} selected={option === value}>
          {text}
        </option>
      ))}
    </select>
  </Labelled>
);

export const Checkbox = (props: Labels & { checked?: boolean }): JSX.Element => (
  <label class="checkbox">
    <input type="checkbox" name={props.name} value="true" checked={props.checked} />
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
