// `myelin user export`: saves the ZIP file of a user's data.
import fs from "node:fs/promises";
import { writeWhole } from "../backup/scratch.ts";
import { type Connection, reasonOf } from "../client/connection.ts";
import { megabytesOf } from "./command.ts";

/** A ZIP file with no comment ends with a record of this length, which starts with this signature. */
const END = { length: 22, signature: 0x06_05_4b_50 };

async function download(response: Response, output: fs.FileHandle): Promise<number> {
  await fs.writeFile(output, response.body ?? "");
  const { size } = await output.stat();
  const end = Buffer.alloc(END.length);
  await output.read(end, 0, end.length, Math.max(size - end.length, 0));
  if (end.readUInt32LE() !== END.signature) throw new Error("the server broke it off");
  return size;
}

/** The file takes its name only once it is whole, and never replaces another. */
export async function exportUser(server: Connection, userId: string, file: string): Promise<void> {
  if (await fs.stat(file).catch(() => undefined)) throw new Error(`${file} exists already`);
  const size = await writeWhole(file, async (output) => {
    const target = `/_myelin/admin/v1/users/${encodeURIComponent(userId)}/export`;
    const response = await server.fetch(target, { method: "POST" });
    return download(response, output).catch((cause: Error) => {
      throw new Error(`The export failed, and no file was made: ${reasonOf(cause)}`, { cause });
    });
  });
  console.log(`Wrote the data of ${userId} to ${file} (${megabytesOf(size)}).`);
}
