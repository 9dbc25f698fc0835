// An oxlint plugin that holds the source to the layout in folders.js.
import { readdirSync } from "node:fs";
import { posix } from "node:path";
import { FOLDERS } from "./folders.js";

const MAX_FILES_IN_FOLDER = 35;
const MAX_FEATURES = 15;

const pathOf = ({ cwd, filename }) => posix.relative(cwd, filename);

const importsPointDown = {
  create(context) {
    const file = pathOf(context);
    const folder = posix.dirname(file);
    const check = ({ source, importKind }) => {
      if (!source?.value?.startsWith(".")) return;
      const target = posix.dirname(posix.join(folder, source.value));
      const rank = FOLDERS.indexOf(target);
      if (rank === -1 || rank >= FOLDERS.indexOf(folder)) return;
      // A stub takes the types of its methods from the object's class.
      if (file === "src/platform/bindings.ts" && importKind === "type") return;
      const message = `${folder} may not import from ${target}, which is above it in lint/folders.js.`;
      context.report({ node: source, message });
    };
    return {
      ImportDeclaration: check,
      ImportExpression: check,
      ExportNamedDeclaration: check,
      ExportAllDeclaration: check,
    };
  },
};

function findProblemWith(folder) {
  if (!FOLDERS.includes(folder)) return `Give ${folder} a place in lint/folders.js.`;
  const files = readdirSync(folder, { withFileTypes: true }).filter((entry) => entry.isFile());
  if (files.length > MAX_FILES_IN_FOLDER)
    return `${folder} holds more than ${MAX_FILES_IN_FOLDER} files.`;
  const features = FOLDERS.filter((name) => posix.dirname(name) === "src/features");
  if (features.slice(MAX_FEATURES).includes(folder))
    return `There are more than ${MAX_FEATURES} features.`;
  return undefined;
}

const knownFolders = {
  create: (context) => ({
    Program(node) {
      const message = findProblemWith(posix.dirname(pathOf(context)));
      if (message) context.report({ node, message });
    },
  }),
};

export default {
  meta: { name: "layout" },
  rules: { "imports-point-down": importsPointDown, "known-folders": knownFolders },
};
