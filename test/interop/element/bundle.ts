// Element builds its UI with webpack. This does the same job with esbuild, in seconds.
import { copyFile, mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { build, type BuildOptions, type Plugin } from "esbuild";
import postcss from "postcss";
import imports from "postcss-import";
import mixins from "postcss-mixins";
import nested from "postcss-nested";
import scss from "postcss-scss";
import variables from "postcss-simple-vars";

const here = import.meta.dirname;
const sdk = join(here, "node_modules/matrix-react-sdk");

/** Gives each kind of import what Element's webpack loaders give it. */
const loaders: Plugin = {
  name: "loaders",
  setup(plugin) {
    plugin.onResolve(
      { filter: /^(\$webapp|!!raw-loader|@types)|RecorderWorklet$/ },
      ({ path }) => ({
        path,
        namespace: "unused",
      }),
    );
    plugin.onLoad({ filter: /./, namespace: "unused" }, () => ({
      contents: "export default null",
    }));
    plugin.onLoad({ filter: /opus-recorder.*Worker\.min\.js$/ }, async ({ path }) => ({
      contents: await readFile(path),
      loader: "file",
    }));
    plugin.onLoad({ filter: /\.svg$/ }, async ({ path }) => {
      const svg = await readFile(path, "utf8");
      const [, attributes, inner] = /<svg([^>]*)>(.*)<\/svg>/s.exec(svg)!;
      const pairs = [...attributes.matchAll(/([\w:-]+)="([^"]*)"/g)].map((match) => match.slice(1));
      const { style: _, ...own } = Object.fromEntries(pairs);
      const defaults = JSON.stringify({ ...own, dangerouslySetInnerHTML: { __html: inner } });
      return {
        resolveDir: here,
        contents: `
          import { createElement } from "react";
          export const Icon = (props) => createElement("svg", { ...${defaults}, ...props });
          export default "data:image/svg+xml;base64,${Buffer.from(svg).toString("base64")}";`,
      };
    });
  },
};

const shared = { absWorkingDir: here, bundle: true, logLevel: "error" } satisfies BuildOptions;

function bundleScripts(outdir: string) {
  return build({
    ...shared,
    outdir,
    entryNames: "[name]",
    entryPoints: ["page/main.js", "page/media.worker.js", `${sdk}/src/workers/*.worker.ts`],
    plugins: [loaders],
    loader: { ".png": "file", ".wasm": "file", ".woff2": "file" },
    tsconfigRaw: { compilerOptions: { useDefineForClassFields: false } },
    define: {
      global: "globalThis",
      "import.meta.url": "location.href",
      "process.env.NODE_ENV": '"production"',
    },
    inject: ["page/node-globals.js"],
  });
}

async function bundleTheme(outdir: string) {
  const from = join(sdk, "res/themes/light/css/light.pcss");
  const plugins = [imports(), mixins(), variables(), nested()];
  const { css } = await postcss(plugins).process(await readFile(from), { from, parser: scss });
  await build({
    ...shared,
    stdin: { contents: css, loader: "css", resolveDir: dirname(from) },
    outfile: join(outdir, "light.css"),
    loader: {
      ".svg": "dataurl",
      ".png": "dataurl",
      ".gif": "dataurl",
      ".woff": "file",
      ".woff2": "file",
    },
  });
}

/** Writes the host page and all that it loads, except `config.json`. */
export async function bundle(outdir: string) {
  await mkdir(join(outdir, "i18n"), { recursive: true });
  await Promise.all([
    bundleScripts(outdir),
    bundleTheme(outdir),
    copyFile(join(here, "page/index.html"), join(outdir, "index.html")),
    copyFile(join(sdk, "src/i18n/strings/en_EN.json"), join(outdir, "i18n/en.json")),
    writeFile(join(outdir, "i18n/languages.json"), JSON.stringify({ en: "en.json" })),
  ]);
}
