// Small components and formatters that the console's pages share.
import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import { noticeSender } from "../../../core/server/notice-sender.ts";
import { serverNameOf, type UserId } from "../../../protocol/identifiers.ts";
import type { MessageCount } from "../../../store/moderation/message-counts.ts";
import { Form, Id } from "../../html/components.tsx";
import { localUrl } from "../../html/locations.ts";

export const formatCount = (count: number): string => count.toLocaleString("en-GB");

export const plural = (count: number, noun: string): string =>
  `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatMessages = ({ messages, isPartial }: MessageCount): string =>
  `${isPartial ? "at least " : ""}${plural(messages, "message")}`;

const BYTE_UNITS = ["bytes", "kB", "MB", "GB", "TB"];

export function formatBytes(bytes: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), BYTE_UNITS.length - 1);
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${BYTE_UNITS[power]}`;
}

const SPANS = [
  ["year", 31_536_000_000],
  ["month", 2_592_000_000],
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
] as const;

/** A relative time, since the reader's time zone is not known. The tooltip has it in UTC. */
export function Time({ at }: { at: number | null | undefined }): JSX.Element {
  const date = new Date(at ?? Number.NaN);
  if (Number.isNaN(date.getTime())) return <span class="muted">never</span>;
  const ahead = date.getTime() - Date.now();
  const span = SPANS.find(([, length]) => Math.abs(ahead) >= length);
  const soon = ahead > 0 ? "within a minute" : "just now";
  return (
    <time datetime={date.toISOString()} title={date.toUTCString()}>
      {span
        ? new Intl.RelativeTimeFormat("en-GB").format(Math.round(ahead / span[1]), span[0])
        : soon}
    </time>
  );
}

/** Text in which a long word, such as a URL or an ID, wraps as an `Id` does. */
export const Prose = ({ of, class: style }: { of: string; class?: string }): JSX.Element => (
  <bdi class={style}>
    {of.split(/(\S{16,})/).map((part, index) => (index % 2 === 1 ? <Id of={part} /> : part))}
  </bdi>
);

export const Badge = (props: {
  kind?: "error" | "warning" | "success";
  children: Child;
}): JSX.Element => <span class={`badge ${props.kind ?? "plain"}`}>{props.children}</span>;

/** Headline figures, by their labels. */
export const Stats = ({ of }: { of: Record<string, Child> }): JSX.Element => (
  <dl class="stats">
    {Object.entries(of).map(([label, value]) => (
      <div>
        <dt>{label}</dt>
        <dd>{value}</dd>
      </div>
    ))}
  </dl>
);

/** The details of one thing, by their labels. */
export const Facts = ({ of }: { of: Record<string, Child> }): JSX.Element => (
  <dl>
    {Object.entries(of).map(([label, value]) => (
      <>
        <dt>{label}</dt>
        <dd>{value}</dd>
      </>
    ))}
  </dl>
);

/** A button that posts at once, for what is easy to undo. It fits a cell, or a row of `buttons`. */
export const Action = (props: {
  url: string;
  label: string;
  fields?: Record<string, string>;
}): JSX.Element => (
  <Form action={props.url}>
    {Object.entries(props.fields ?? {}).map(([name, value]) => (
      <input type="hidden" name={name} value={value} />
    ))}
    <button class="quiet">{props.label}</button>
  </Form>
);

/** A user ID may hold a slash, so it goes in the query. */
export const userUrl = (userId: UserId, path = "/admin/user"): string =>
  localUrl(path, { user_id: userId });

export const reportUrl = (id: number, path = "/admin/report"): string => `${path}?id=${id}`;

/** Links to a local user's page. The sender of server notices has no account to link to. */
export const UserLink = ({ userId }: { userId: UserId }): JSX.Element =>
  userId === noticeSender({ name: serverNameOf(userId) }) ? (
    <Id of={userId} />
  ) : (
    <a href={userUrl(userId)}>
      <Id of={userId} />
    </a>
  );
