// Some of the UI's dependencies were written for Node.
export { Buffer } from "buffer";
export const process = { env: {} };
