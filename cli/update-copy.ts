// Usage: node cli/update-copy.ts UPSTREAM
// Commits the latest Myelin to the copy that is in the working folder. The deploy button's copy shares
// no commit with Myelin, so git cannot merge the two. This applies what Myelin has changed since.
import { execFileSync, spawnSync } from "node:child_process";
import fs from "node:fs";
import { isDeepStrictEqual } from "node:util";
import * as toml from "smol-toml";
import { mapVersions, mergeByKey, type Versions } from "./merge-config.ts";

/** Names the commit of Myelin's that the copy last took. Unlike a parent, it survives a squash. */
const MARKER = ".myelin-commit";
/** GitHub does not let a workflow push changes to these. */
const WORKFLOWS = ".github/workflows";

interface Format {
  parse: (text: string) => unknown;
  stringify: (value: unknown) => string;
}

const json: Format = {
  parse: (text) => JSON.parse(text) as unknown,
  stringify: (value) => `${JSON.stringify(value, null, 2)}\n`,
};

/** The files into which the button writes the operator's names and IDs. */
const CONFIGS: Record<string, Format> = {
  "wrangler.toml": {
    parse: (text) => structuredClone(toml.parse(text)),
    stringify: toml.stringify,
  },
  "package.json": json,
  "package-lock.json": json,
};

const git = (...args: string[]): string =>
  execFileSync("git", args, { encoding: "utf8", maxBuffer: Infinity, stdio: "pipe" }).trimEnd();

const linesOf = (text: string): string[] => text.split("\n").filter(Boolean);

const listConflicts = (): string[] => linesOf(git("diff", "--name-only", "--diff-filter=U"));

function withLeast(commits: string[], measure: (commit: string) => number): string[] {
  const sizes = commits.map(measure);
  const least = Math.min(...sizes);
  return commits.filter((_, index) => sizes[index] === least);
}

/** The first time, the base is whichever of Myelin's commits is most like the copy's first one. */
function findBase(latest: string): string {
  if (fs.existsSync(MARKER)) {
    const marked = fs.readFileSync(MARKER, "utf8").trim();
    if (spawnSync("git", ["merge-base", "--is-ancestor", marked, latest]).status === 0)
      return marked;
    throw new Error(`${MARKER} names no commit of that repository. Check the address`);
  }
  const shared = spawnSync("git", ["merge-base", "HEAD", latest], { encoding: "utf8" });
  if (shared.status === 0) return shared.stdout.trim();

  // A host may have begun the repository with a commit of its own.
  const [first = "HEAD"] = linesOf(git("rev-list", "--reverse", "HEAD", "--", "wrangler.toml"));
  const compare = (commit: string, format: string): string[] =>
    linesOf(git("diff", "--no-renames", format, commit, first, "--", `:!${WORKFLOWS}`));
  const commits = linesOf(git("rev-list", "--first-parent", "--reverse", latest));
  const nearest = withLeast(commits, (commit) => compare(commit, "--name-only").length);
  const [oldest = latest] = withLeast(nearest, (commit) => compare(commit, "--patch").length);
  return oldest;
}

/** Returns the keys that both sides changed. Git's own result stays if it is right, since it has the comments. */
function mergeConfig(file: string, format: Format, commits: Versions<string>): string[] {
  const disputed: string[] = [];
  const versions = mapVersions(commits, (commit) => format.parse(git("show", `${commit}:${file}`)));
  const merged = mergeByKey(versions, disputed);
  const isRight =
    !listConflicts().includes(file) &&
    isDeepStrictEqual(format.parse(fs.readFileSync(file, "utf8")), merged);
  if (!isRight) fs.writeFileSync(file, format.stringify(merged));
  git("add", file);
  return disputed.map(
    (key) => `You and Myelin both changed \`${key}\` in ${file}. Yours was kept.`,
  );
}

/** Returns what the operator must look at. */
function applyChanges(commits: Versions<string>): string[] {
  const { base, theirs } = commits;
  const changes = git("commit-tree", `${theirs}^{tree}`, "-p", base, "-m", "Myelin's changes");
  const picking = spawnSync("git", ["cherry-pick", "--no-commit", changes], { encoding: "utf8" });
  if (picking.status !== 0 && listConflicts().length === 0) throw new Error(picking.stderr);
  const workflows = linesOf(
    git("diff", "--no-renames", "--name-only", base, theirs, "--", WORKFLOWS),
  );
  if (workflows.length > 0) {
    git("rm", "-r", "--force", "--ignore-unmatch", WORKFLOWS);
    if (git("ls-tree", "HEAD", WORKFLOWS)) git("checkout", "HEAD", "--", WORKFLOWS);
  }
  return [
    ...Object.entries(CONFIGS).flatMap(([file, format]) => mergeConfig(file, format, commits)),
    ...workflows.map((file) => `Myelin changed ${file}, which you must copy by hand.`),
  ];
}

function update(upstream: string): string {
  if (git("status", "--porcelain")) throw new Error("Commit your changes first");
  git("fetch", "--no-tags", "--", upstream, "HEAD");
  const latest = git("rev-parse", "FETCH_HEAD");
  const base = findBase(latest);
  if (!git("diff", "--name-only", base, latest)) return "This copy is up to date.";

  const notes = applyChanges({ base, ours: "HEAD", theirs: latest });
  fs.writeFileSync(MARKER, `${latest}\n`);
  git("add", MARKER);
  const conflicts = listConflicts();
  if (conflicts.length > 0) {
    const advice = "Run this in a clone of your own, resolve them there, and commit.";
    throw new Error(
      [`You and Myelin both changed ${conflicts.join(", ")}. ${advice}`, ...notes].join("\n"),
    );
  }
  const message = [
    `Update Myelin to ${latest.slice(0, 7)}`,
    "Merging this deploys it. First read the upgrade steps in CHANGELOG.md, and take a backup.",
    ...notes,
  ].join("\n\n");
  git("commit", "--message", message);
  return message;
}

try {
  const [upstream, ...rest] = process.argv.slice(2);
  if (!upstream || rest.length > 0) throw new Error("Give the address of Myelin's repository");
  console.log(update(upstream));
} catch (error) {
  console.error((error as Error).message);
  process.exitCode = 1;
}
