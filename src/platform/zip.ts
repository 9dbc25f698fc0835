// Writes a ZIP file from pieces that may have been compressed and summed in other invocations, which
// the libraries cannot. The whole may be of any size, and each entry under 4 GB.
// https://pkware.cachefly.net/webdocs/casestudies/APPNOTE.TXT
import { crc32, deflateRawSync } from "node:zlib";

/** The length and the CRC-32 of an entry's content, or of its start. */
export interface Sum {
  size: number;
  crc: number;
}

/** An entry, or a part of one. An entry's parts follow each other, and the last has its `sum`. */
export interface ZipPiece {
  name: string;
  bytes: Uint8Array;
  isDeflated?: boolean;
  sum?: Sum;
}

export const EMPTY_SUM: Sum = { size: 0, crc: 0 };

export const addToSum = ({ size, crc }: Sum, bytes: Uint8Array): Sum => ({
  size: size + bytes.length,
  crc: crc32(bytes, crc),
});

export function textEntry(name: string, text: string): ZipPiece {
  const plain = Buffer.from(text);
  return { name, bytes: deflateRawSync(plain), isDeflated: true, sum: addToSum(EMPTY_SUM, plain) };
}

export async function* streamedEntry(
  name: string,
  texts: AsyncIterable<string> | Iterable<string>,
): AsyncGenerator<ZipPiece> {
  let sum = EMPTY_SUM;
  for await (const text of texts) {
    const bytes = Buffer.from(text);
    sum = addToSum(sum, bytes);
    yield { name, bytes };
  }
  yield { name, bytes: new Uint8Array(), sum };
}

/** The directory, which ends the file, is held in memory until then. An entry takes about 130 bytes. */
const DIRECTORY_BYTES = 30_000_000;
const RECORDS_PER_CHUNK = 1000;

const ZIP64_VERSION = 45;
/** The entry's sizes follow its content, and its name is UTF-8. */
const FLAGS = 0x0808;
/** In a field of two or four bytes, these say that the value is in a ZIP64 record. */
const [MAX_16, MAX_32] = [0xff_ff, 0xff_ff_ff_ff];

const bytesOf =
  (width: number) =>
  (value: number): Buffer => {
    const field = Buffer.alloc(width);
    field.writeUIntLE(value, 0, Math.min(width, 6));
    return field;
  };
const [u16, u32, u64] = [bytesOf(2), bytesOf(4), bytesOf(8)];

const dosTime = (at: Date): Buffer =>
  Buffer.concat([
    u16((at.getUTCHours() << 11) | (at.getUTCMinutes() << 5)),
    u16(((at.getUTCFullYear() - 1980) << 9) | ((at.getUTCMonth() + 1) << 5) | at.getUTCDate()),
  ]);

interface Entry {
  name: Buffer;
  /** The fields that its header and its record in the directory share. */
  common: Buffer;
  offset: number;
  storedSize: number;
}

const headerOf = ({ name, common }: Entry): Buffer =>
  Buffer.concat([u32(0x04_03_4b_50), common, Buffer.alloc(12), u16(name.length), u16(0), name]);

const sizesOf = ({ storedSize }: Entry, { crc, size }: Sum): Buffer =>
  Buffer.concat([u32(crc), u32(storedSize), u32(size)]);

function recordOf(entry: Entry, sum: Sum): Buffer {
  const { name, common, offset } = entry;
  const extra = Buffer.concat(offset < MAX_32 ? [] : [u16(1), u16(8), u64(offset)]);
  // Made on Unix, since some programs would otherwise take the name for code page 437.
  const madeBy = u16((3 << 8) | ZIP64_VERSION);
  const [lengths, noCommentOrDisk] = [[u16(name.length), u16(extra.length)], Buffer.alloc(6)];
  const [mode, start] = [u32(0o10_0600 * 2 ** 16), u32(Math.min(offset, MAX_32))];
  const head = [u32(0x02_01_4b_50), madeBy, common, sizesOf(entry, sum)];
  return Buffer.concat([...head, ...lengths, noCommentOrDisk, mode, start, name, extra]);
}

function endOf({ count, size, offset }: Record<"count" | "size" | "offset", number>): Buffer {
  const [version, few] = [u16(ZIP64_VERSION), u16(Math.min(count, MAX_16))];
  const totals = [u64(count), u64(count), u64(size), u64(offset)];
  const zip64 = [u32(0x06_06_4b_50), u64(44), version, version, u64(0), ...totals];
  const locator = [u32(0x07_06_4b_50), u32(0), u64(offset + size), u32(1)];
  const end = [u32(0x06_05_4b_50), u32(0), few, few, u32(size), u32(Math.min(offset, MAX_32))];
  const isLarge = count >= MAX_16 || offset >= MAX_32;
  return Buffer.concat([...(isLarge ? [...zip64, ...locator] : []), ...end, u16(0)]);
}

export async function* writeZip(pieces: AsyncIterable<ZipPiece>): AsyncGenerator<Uint8Array> {
  const time = dosTime(new Date());
  const chunks: Buffer[] = [];
  const records: Buffer[] = [];
  const directory = { count: 0, size: 0, offset: 0 };
  let entry: Entry | undefined;
  function placed(bytes: Uint8Array): Uint8Array {
    directory.offset += bytes.length;
    return bytes;
  }

  for await (const { name, bytes, isDeflated, sum } of pieces) {
    if (!entry) {
      const common = Buffer.concat([u16(ZIP64_VERSION), u16(FLAGS), u16(isDeflated ? 8 : 0), time]);
      entry = { name: Buffer.from(name), common, offset: directory.offset, storedSize: 0 };
      yield placed(headerOf(entry));
    }
    entry.storedSize += bytes.length;
    if (bytes.length > 0) yield placed(bytes);
    if (!sum) continue;
    yield placed(Buffer.concat([u32(0x08_07_4b_50), sizesOf(entry, sum)]));
    const record = recordOf(entry, sum);
    entry = undefined;
    directory.count++;
    directory.size += record.length;
    if (directory.size > DIRECTORY_BYTES) throw new RangeError("Too many entries for one ZIP file");
    if (records.push(record) === RECORDS_PER_CHUNK) chunks.push(Buffer.concat(records.splice(0)));
  }
  yield* chunks;
  yield Buffer.concat([...records, endOf(directory)]);
}
