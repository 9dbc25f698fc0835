import { randomBytes, randomInt } from "node:crypto";

/** Random bytes as URL-safe text. */
export const randomToken = (bytes: number): string => randomBytes(bytes).toString("base64url");

const LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

export const randomLetters = (length: number): string =>
  Array.from({ length }, () => LETTERS[randomInt(LETTERS.length)]).join("");
