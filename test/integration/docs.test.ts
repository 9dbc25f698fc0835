// Files move and headings change, and nothing else would notice the links that they leave behind.
import fs from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { projectRoot } from "../../cli/toolchain/places.js";

const find = (...patterns: string[]) =>
  fs.globSync(patterns, { cwd: projectRoot, exclude: ["**/node_modules"] });
const read = (file: string) => fs.readFileSync(join(projectRoot, file), "utf8");
const exists = (path: string) => fs.existsSync(join(projectRoot, path));
const matches = (text: string, pattern: RegExp) =>
  Array.from(text.matchAll(pattern), ([, group = ""]) => group);
const proseOf = (page: string) => read(page).replaceAll(/^ *```.*?^ *```/gms, "");

const pages = find("*.md", "docs/**/*.md", "test/*/README.md");

/** The anchors that GitHub gives a page's headings. */
const anchorsOf = (page: string) =>
  matches(proseOf(page), /^#+ (.*)$/gm).map((heading) =>
    heading
      .toLowerCase()
      .replaceAll(/[^\p{L}\p{N}_ -]/gu, "")
      .replaceAll(" ", "-"),
  );

const links = pages.flatMap((page) =>
  matches(proseOf(page), /\]\((?!\w+:)([^)\s]+)\)/g).map((link) => {
    const [path, anchor] = link.split("#");
    return { page, link, target: path ? join(dirname(page), path) : page, anchor };
  }),
);

test("every relative link leads to a file, and to a heading if it names one", () => {
  const broken = links.filter(
    ({ target, anchor }) => !exists(target) || (anchor && !anchorsOf(target).includes(anchor)),
  );
  expect(links.length).toBeGreaterThan(pages.length);
  expect(broken.map(({ page, link }) => `${page}: ${link}`)).toEqual([]);
});

test.for(["docs/guide", "docs/contributing"])("the index of %s links to each page", (folder) => {
  const index = join(folder, "README.md");
  const listed = links.filter(({ page }) => page === index).map(({ target }) => target);
  expect([index, ...listed]).toEqual(expect.arrayContaining(find(`${folder}/*.md`)));
});

test("every path of the repository that a page names exists", () => {
  const named = pages
    .filter((page) => !page.startsWith("test/"))
    .flatMap((page) =>
      matches(read(page), /[`\s]((?:src|cli|test|bench|migrations)\/[\w./{},*-]*[\w/}])/g).map(
        (path) => ({ page, path }),
      ),
    );
  expect(named).not.toEqual([]);
  expect(named.filter(({ path }) => find(path).length === 0)).toEqual([]);
});

test("every page that the code names exists", () => {
  const named = find("{src,cli,bench,test}/**/*.{ts,tsx,js}", "wrangler.toml").flatMap((file) =>
    matches(read(file), /\b(docs\/[\w/-]+\.md)/g).map((page) => ({ file, page })),
  );
  expect(named).not.toEqual([]);
  expect(named.filter(({ page }) => !exists(page))).toEqual([]);
});
