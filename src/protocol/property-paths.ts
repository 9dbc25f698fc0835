/** https://spec.matrix.org/v1.19/appendices/#dot-separated-property-paths */
export function parsePropertyPath(path: string): string[] {
  const names: string[] = [];
  let name = "";
  for (const [token, escaped] of path.matchAll(/\\([.\\])|[^.\\]+|./gs)) {
    if (token === ".") {
      names.push(name);
      name = "";
    } else {
      name += escaped ?? token;
    }
  }
  return [...names, name];
}
