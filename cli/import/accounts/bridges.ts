import { parseRegistration } from "../../../src/core/server/appservice-registration.ts";
import { parseYaml } from "../../../src/core/server/appservice-yaml.ts";
import { APPSERVICE_LIMITS } from "../../../src/platform/limits/delivery.ts";
import { Appservice, type Registration } from "../../../src/protocol/appservices/appservice.ts";
import { isPrivateHost } from "../../../src/remote/addresses.ts";
import { saveRegistration } from "../../../src/store/appservices/registrations.ts";
import { ensureSenderAccount } from "../../../src/store/appservices/users.ts";
import { readText, readYaml, sectionOf, type SynapseConfig } from "../frame/config.ts";
import type { Converter } from "../frame/converter.ts";

const OPTION = "app_service_config_files";

const filesOf = ({ options }: SynapseConfig): unknown[] => [options[OPTION] ?? []].flat();

export const findRegistrations = (config: SynapseConfig): string[] =>
  filesOf(config).map((written) => config.require(OPTION, written));

function readRegistration(file: string): Registration {
  const text = readText(file);
  try {
    return parseRegistration(parseYaml(text));
  } catch (cause) {
    const advice = `Correct it, or take it out of ${OPTION}`;
    throw new Error(`${file}: ${(cause as Error).message}. ${advice}`, { cause });
  }
}

export const bridges: Converter = {
  name: "Bridges",
  options: [OPTION],
  async convert({ config, draft, report }) {
    const most = APPSERVICE_LIMITS.appservices;
    if (filesOf(config).length > most)
      throw new Error(`A server may have ${most} bridges. Take some out of ${OPTION}`);
    for (const file of findRegistrations(config)) {
      const registration = readRegistration(file);
      if ([sectionOf(readYaml(file)).ip_range_whitelist ?? []].flat().length > 0)
        report.cannotEnforce(`${OPTION}.ip_range_whitelist`);
      const { id, sender } = new Appservice(registration, config.serverName);
      if (draft.get("SELECT 1 FROM bridges WHERE bridge_id = ?", id))
        throw new Error(`Two bridges have the ID ${id}. Take one out of ${OPTION}`);
      await draft.db.batch([saveRegistration(registration), ensureSenderAccount(sender)]);
      if (registration.url && isPrivateHost(new URL(registration.url))) {
        report.note(
          `The bridge ${id} is at the private address ${registration.url}. A server on Cloudflare needs a public one, and a local server needs ALLOW_PRIVATE_ADDRESSES.`,
        );
      }
    }
  },
  counts: [
    {
      subject: "bridges",
      source: ({ config }) => filesOf(config).length,
      draft: "SELECT count(*) FROM bridges",
    },
  ],
};
