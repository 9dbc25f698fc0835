import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import { count } from "../../http/schemas.ts";
import { typedText } from "./typed-ids.ts";

/** Rows on one page of the console. */
export const PAGE_ROWS = 50;

const LONGEST_SEARCH = 255;

/** `columns` maps each heading to its cell. On a phone each row is a card, led by its first cell. */
export const Table = <Row,>(props: {
  rows: readonly Row[];
  columns: Record<string, (row: Row) => Child>;
  /** Shown in place of a table with no rows. */
  empty: string;
}): JSX.Element =>
  props.rows.length === 0 ? (
    <p class="empty">{props.empty}</p>
  ) : (
    <table>
      <thead>
        <tr>
          {Object.keys(props.columns).map((heading) => (
            <th scope="col">{heading}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        {props.rows.map((row) => (
          <tr>
            {Object.entries(props.columns).map(([heading, cell]) => (
              <td data-heading={heading}>{cell(row)}</td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );

/** The query of a page with a list: how many rows to skip, and what to look for. */
export const listQuery = z.object({
  from: count(1e9).catch(0),
  search: typedText.transform((text) => text.slice(0, LONGEST_SEARCH).toWellFormed()),
});

/**
 * The range to read for `PagedTable`: one row more than it shows, to learn if there is a next page.
 */
export const pageAt = (from: number): { from: number; limit: number } => ({
  from,
  limit: PAGE_ROWS + 1,
});

/** A table of the rows that `pageAt(from)` read. Its links keep the rest of the request's query. */
export function PagedTable<Row>({
  request,
  from,
  ...table
}: Parameters<typeof Table<Row>>[0] & { request: Request; from: number }): JSX.Element {
  const linkTo = (start: number, label: string): JSX.Element => {
    const url = new URL(request.url);
    url.searchParams.set("from", String(start));
    return (
      <a class="button quiet" href={url.pathname + url.search}>
        {label}
      </a>
    );
  };
  const hasMore = table.rows.length > PAGE_ROWS;
  return (
    <>
      <Table {...table} rows={table.rows.slice(0, PAGE_ROWS)} />
      {(from > 0 || hasMore) && (
        <div class="buttons">
          {from > 0 && linkTo(Math.max(0, from - PAGE_ROWS), "Previous")}
          {hasMore && linkTo(from + PAGE_ROWS, "Next")}
        </div>
      )}
    </>
  );
}

/** A search box, which sets `search` in `listQuery`. Its children are shown beside it. */
export const Search = (props: {
  url: string;
  label: string;
  value: string | undefined;
  children?: Child;
}): JSX.Element => (
  <div class="toolbar">
    <form method="get" action={props.url} role="search">
      <input
        type="search"
        name="search"
        value={props.value}
        aria-label={props.label}
        placeholder={props.label}
        autocapitalize="none"
      />
      <button class="quiet">Search</button>
    </form>
    {props.children}
  </div>
);
