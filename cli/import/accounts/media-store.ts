// Finds and reads the files that were uploaded to Synapse.
import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { type ImageType, sniffImageType } from "../../../src/protocol/media.ts";
import { type Section, sectionOf, type SynapseConfig } from "../frame/config.ts";

export interface MediaFile {
  path: string;
  size: number;
}

const isFolderProvider = ({ module }: Section): boolean =>
  typeof module === "string" && /^file_system$|\.FileStorageProviderBackend$/.test(module);

export class MediaStore {
  /** The media store as the configuration names it. */
  readonly name: string;
  /** Whether Synapse may keep files where an import cannot read them, such as in S3. */
  readonly hasDistantProvider: boolean;
  readonly #folders: string[];

  constructor(config: SynapseConfig) {
    const { media_store_path: main, backup_media_store_path: backup } = config.options;
    const providers = [config.options.media_storage_providers ?? []].flat().map(sectionOf);
    const copies = providers.filter(isFolderProvider).map((one) => sectionOf(one.config).directory);
    this.name = typeof main === "string" ? main : "media_store";
    this.hasDistantProvider = copies.length < providers.length;
    this.#folders = [this.name, backup, ...copies].flatMap(
      (folder) => (typeof folder === "string" && config.find(folder)) || [],
    );
  }

  /** The ID must be a valid one, which cannot lead out of the folder. */
  find(mediaId: string): MediaFile | undefined {
    const parts = ["local_content", mediaId.slice(0, 2), mediaId.slice(2, 4), mediaId.slice(4)];
    for (const folder of this.#folders) {
      const file = path.join(folder, ...parts);
      try {
        fs.accessSync(file, fs.constants.R_OK);
      } catch (cause) {
        const { code } = cause as NodeJS.ErrnoException;
        if (code === "ENOENT") continue;
        throw new Error(`Cannot read ${file}: ${code}. Run this as the user that runs Synapse`, {
          cause,
        });
      }
      const stats = fs.statSync(file);
      if (stats.isFile()) return { path: file, size: stats.size };
    }
    return undefined;
  }
}

export async function examine(
  file: MediaFile,
): Promise<{ sha256: string; imageType: ImageType | null }> {
  const hash = createHash("sha256");
  let imageType: ImageType | null | undefined;
  for await (const chunk of fs.createReadStream(file.path) as AsyncIterable<Buffer>) {
    if (imageType === undefined) imageType = sniffImageType(chunk);
    hash.update(chunk);
  }
  return { sha256: hash.digest("hex"), imageType: imageType ?? null };
}
