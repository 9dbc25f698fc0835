import { known } from "../../store/sql.ts";
import type { Section } from "./section.ts";

export const presenceSection: Section = () => known(() => known({}));
