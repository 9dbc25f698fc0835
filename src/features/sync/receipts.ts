import { known } from "../../store/sql.ts";
import type { Section } from "./section.ts";

export const receiptsSection: Section = () => known(() => known({}));
