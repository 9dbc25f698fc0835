import { known } from "../../store/sql.ts";
import type { Section } from "./section.ts";

export const deviceListsSection: Section = () => known(() => known({}));
