/** Where generated input starts from, and by how much to multiply its amount. */
export const FUZZING = {
  seed: Number(process.env.MYELIN_FUZZ_SEED ?? 1),
  runs: Number(process.env.MYELIN_FUZZ_RUNS ?? 1),
};
