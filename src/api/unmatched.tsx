// Answers requests that match no route. A person who mistypes an address gets a page, and a program
// gets `M_UNRECOGNIZED`.
import { matrixError } from "../protocol/errors.ts";
import { redirectReply, viewReply } from "./html/layout.tsx";
import { refusalReply } from "./http/replies.ts";
import { ROUTES } from "./routes.ts";

const PAGES = ROUTES.filter(
  ({ access, path }) => ["visitor", "browser", "console"].includes(access) || path === "/setup",
);

/** Maps each path that somebody may type to the page that they mean. */
const INTENDED_PAGES = new Map([
  ...PAGES.filter(({ method }) => method === "GET").map(({ path }) => [path, path] as const),
  ["/login", "/account/sign-in"],
  ["/register", "/account/sign-up"],
]);

const API_PATHS = new Set(ROUTES.map(({ path }) => path));
for (const { path } of PAGES) API_PATHS.delete(path);

/** A client with a wrong base URL asks for `/_matrix` under some other path. */
const isForProgram = (path: string): boolean =>
  API_PATHS.has(path) || /^\/(_|\.well-known\/)|\/_matrix\//.test(path);

const REFUSALS = {
  404: {
    error: "Unrecognised request",
    title: "Page not found",
    advice: "There is no page at this address. Check how it is spelt.",
  },
  405: {
    error: "This endpoint does not take that method",
    title: "Nothing to show here",
    advice: "This address cannot be opened in that way, and nothing has been done.",
  },
};

export function answerUnmatched(request: Request, status: 404 | 405): Promise<Response> | Response {
  const { hostname, pathname, search } = new URL(request.url);
  const tidied = `/${pathname.toLowerCase().split("/").filter(Boolean).join("/")}`;
  const meant = ["GET", "HEAD"].includes(request.method) && INTENDED_PAGES.get(tidied);
  if (meant && meant !== pathname) return redirectReply(meant + search);

  const { error, title, advice } = REFUSALS[status];
  if (isForProgram(pathname)) {
    return refusalReply(matrixError(status, "M_UNRECOGNIZED", error).refusal);
  }
  const content = (
    <>
      <p>{advice}</p>
      <p class="links">
        <a href="/">Home</a>
        <a href="/account">Your account</a>
        {tidied.startsWith("/admin") && <a href="/admin">Admin console</a>}
      </p>
    </>
  );
  return viewReply({ title, status, content }, { siteName: hostname });
}
