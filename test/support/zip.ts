import { execFileSync } from "node:child_process";

const READ = `
import base64, json, sys, zipfile
with zipfile.ZipFile(sys.argv[1]) as archive:
    json.dump([[each.filename, base64.b64encode(archive.read(each)).decode()] for each in archive.infolist()], sys.stdout)`;

/** A ZIP file's entries in order, as Python reads them. It checks each one's CRC. */
export const unzip = (file: string): [name: string, content: Buffer][] =>
  JSON.parse(execFileSync("python3", ["-c", READ, file], { maxBuffer: 2 ** 29 }).toString()).map(
    ([name, content]: string[]) => [name, Buffer.from(content, "base64")],
  );
