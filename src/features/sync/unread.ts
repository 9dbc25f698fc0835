import { known } from "../../store/sql.ts";
import type { Section } from "./section.ts";

export const unreadSection: Section = () => known(() => known({}));
