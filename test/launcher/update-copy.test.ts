// @module-tag slow
// The workflow that updates the button's copy, run step by step on local repositories.
import { execFileSync, spawnSync } from "node:child_process";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import * as toml from "smol-toml";
import { beforeEach, expect, test } from "vitest";
import { parse as parseYaml } from "yaml";
import { projectRoot } from "../../cli/toolchain/places.js";

const WORKFLOW = ".github/workflows/update.yml";
const shipped = (file: string) => fs.readFileSync(join(projectRoot, file), "utf8");
const env = {
  ...process.env,
  GIT_CONFIG_GLOBAL: "/dev/null",
  GIT_AUTHOR_NAME: "Test",
  GIT_COMMITTER_NAME: "Test",
  EMAIL: "test@localhost",
};

class Repository {
  readonly path: string;

  constructor(name: string) {
    this.path = join(root, name);
    fs.mkdirSync(this.path);
    this.git("init", "--initial-branch=main");
  }

  git(...args: string[]): string {
    return execFileSync("git", args, {
      cwd: this.path,
      env,
      encoding: "utf8",
      stdio: "pipe",
    }).trim();
  }

  read(file: string): string {
    return fs.readFileSync(join(this.path, file), "utf8");
  }

  /** Each file gets new text, or a replacement in its text, or is deleted. */
  commit(files: Record<string, string | [from: string, to: string] | null>): void {
    for (const [file, change] of Object.entries(files)) {
      const target = join(this.path, file);
      fs.mkdirSync(dirname(target), { recursive: true });
      if (Array.isArray(change)) expect(this.read(file)).toContain(change[0]);
      if (change === null) fs.rmSync(target);
      else
        fs.writeFileSync(
          target,
          Array.isArray(change) ? this.read(file).replace(...change) : change,
        );
    }
    this.git("add", "--all");
    this.git("commit", "--message", "A change");
  }
}

let root: string;
let myelin: Repository;
let copy: Repository;

const SCRIPT = join(projectRoot, "cli/update-copy.ts");
const update = (from = myelin.path) =>
  spawnSync(process.execPath, [SCRIPT, from], { cwd: copy.path, env, encoding: "utf8" });

const expectUpdate = () => expect(update()).toMatchObject({ status: 0, stderr: "" });

beforeEach(() => {
  root = fs.mkdtempSync(join(tmpdir(), "myelin-update-"));
  myelin = new Repository("myelin");
  const files = {
    "wrangler.toml": shipped("wrangler.toml"),
    "package.json": '{\n  "name": "myelin",\n  "version": "1.0.0"\n}\n',
    "package-lock.json": "{}\n",
    "src/index.ts": "second\n",
    "src/old.ts": "old\n",
  };
  myelin.commit({ ...files, "src/index.ts": "first\n", [WORKFLOW]: "first\n" });
  myelin.commit(files);

  // The button makes a repository of one commit, with the operator's names and IDs in it.
  copy = new Repository("copy");
  copy.commit({
    ...files,
    "package.json": files["package.json"].replace("myelin", "chat"),
    "wrangler.toml": files["wrangler.toml"]
      .replace('name = "myelin"', 'name = "chat"')
      .replace('database_name = "myelin"', 'database_name = "chat"\ndatabase_id = "main-id"')
      .replace('database_name = "myelin-search"', '$&\ndatabase_id = "search-id"')
      .replace('binding = "KV"', '$&\nid = "kv-id"'),
  });
  return () => fs.rmSync(root, { recursive: true });
});

test("a copy takes each update, and keeps its own files, IDs and comments", () => {
  expect(update().stdout).toContain("up to date");
  copy.commit({ "notes.md": "Ours\n" });
  const config = copy.read("wrangler.toml");
  myelin.commit({ "src/index.ts": "third\n", "src/old.ts": null, "src/new.ts": "new\n" });
  myelin.commit({ "wrangler.toml": ["max_delay = 60", "max_delay = 90"] });
  expectUpdate();
  expect(copy.git("ls-files", "src", "notes.md")).toBe("notes.md\nsrc/index.ts\nsrc/new.ts");
  expect(copy.read("src/index.ts")).toBe("third\n");
  expect(copy.read("wrangler.toml")).toBe(config.replace("max_delay = 60", "max_delay = 90"));
  expect(update().stdout).toContain("up to date");

  myelin.commit({ "src/index.ts": "second\n" });
  expectUpdate();
  expect(copy.read("src/index.ts")).toBe("second\n");
  expect(copy.git("status", "--porcelain")).toBe("");
});

test("the operator's IDs and choices survive changes to the lines beside them", () => {
  copy.commit({ "wrangler.toml": ['mode = "smart"', 'region = "aws:eu-west-1"'] });
  copy.commit({ "wrangler.toml": ["cpu_ms = 30_000", "cpu_ms = 50_000"] });
  const added = '[[d1_databases]]\nbinding = "NEW"\n\n[[d1_databases]]';
  myelin.commit({ "wrangler.toml": ["[[d1_databases]]", added] });
  myelin.commit({ "wrangler.toml": ['migrations_dir = "migrations"', 'migrations_dir = "sql"'] });
  myelin.commit({ "wrangler.toml": ["cpu_ms = 30_000", "cpu_ms = 40_000"] });
  myelin.commit({
    "wrangler.toml": ["keep_names = false\n", ""],
    "package.json": ["1.0.0", "1.1.0"],
  });
  expectUpdate();

  const config = structuredClone(toml.parse(copy.read("wrangler.toml")));
  expect(config).toMatchObject({
    name: "chat",
    limits: { cpu_ms: 50_000 },
    kv_namespaces: [{ binding: "KV", id: "kv-id" }],
  });
  expect(config.placement).toEqual({ region: "aws:eu-west-1" });
  expect(config.d1_databases).toEqual([
    { binding: "NEW" },
    { binding: "DB", database_name: "chat", database_id: "main-id", migrations_dir: "sql" },
    { binding: "SEARCH", database_name: "myelin-search", database_id: "search-id" },
  ]);
  expect(config).not.toHaveProperty("keep_names");
  expect(JSON.parse(copy.read("package.json"))).toEqual({ name: "chat", version: "1.1.0" });
  expect(copy.git("log", "-1", "--format=%b")).toContain("`limits.cpu_ms` in wrangler.toml");
});

test("a clone that shares Myelin's history is updated too", () => {
  copy.git("fetch", myelin.path);
  copy.git("reset", "--hard", "FETCH_HEAD");
  myelin.commit({ "src/index.ts": "third\n" });
  expectUpdate();
  expect(copy.read("src/index.ts")).toBe("third\n");
});

test("a conflict in the code commits nothing, and is not met again once it is resolved", () => {
  copy.commit({ "src/index.ts": "ours\n" });
  const before = copy.git("rev-parse", "HEAD");
  myelin.commit({ "src/index.ts": "third\n" });
  expect(update()).toMatchObject({ status: 1, stderr: expect.stringContaining("src/index.ts") });
  expect(copy.git("rev-parse", "HEAD")).toBe(before);
  expect(update().stderr).toContain("Commit your changes first");
  copy.commit({ "src/index.ts": "both\n" });
  expect(update().stdout).toContain("up to date");

  const other = new Repository("other");
  other.commit({ "README.md": "Something else\n" });
  expect(update(other.path).stderr).toContain("names no commit of that repository");
});

test("the workflow pushes a branch and opens one pull request, and changes no workflow", () => {
  copy.commit({ [WORKFLOW]: "ours\n" });
  const origin = new Repository("origin");
  copy.git("remote", "add", "origin", origin.path);
  // This stands in for GitHub's command, and counts the pull requests that it has opened.
  const calls = join(root, "calls");
  const gh = `gh() { if [ "$2" = list ]; then grep -c create "${calls}"; else echo "$2" >>"${calls}"; fi; }`;
  fs.writeFileSync(calls, "");
  const steps: { name?: string; run: string }[] = parseYaml(shipped(WORKFLOW)).jobs.update.steps;
  function runWorkflow(): string {
    const given = { UPSTREAM: myelin.path, GITHUB_SHA: copy.git("rev-parse", "main") };
    for (const { run } of steps.filter(({ name }) => name)) {
      const script = `${gh}\n${run.replace("node cli/update-copy.ts", '"$0" "$1"')}`;
      const options = { cwd: copy.path, env: { ...env, ...given }, stdio: "pipe" } as const;
      execFileSync("bash", ["-e", "-c", script, process.execPath, SCRIPT], options);
    }
    copy.git("switch", "main");
    copy.git("branch", "-D", "myelin-update");
    return fs.readFileSync(calls, "utf8");
  }

  expect(runWorkflow()).toBe("");
  myelin.commit({ "src/index.ts": "third\n" });
  expect(runWorkflow()).toBe("create\n");
  myelin.commit({ "src/index.ts": "fourth\n", [WORKFLOW]: "theirs\n" });
  expect(runWorkflow()).toBe("create\nedit\n");
  expect(origin.git("show", "myelin-update:src/index.ts")).toBe("fourth");
  expect(origin.git("show", `myelin-update:${WORKFLOW}`)).toBe("ours");
  expect(origin.git("log", "-1", "--format=%b", "myelin-update")).toContain("copy by hand");
});
