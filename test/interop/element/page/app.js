// The UI's modules import each other in circles, and load only if this one comes first.
import MatrixChat from "matrix-react-sdk/src/components/structures/MatrixChat";
import BasePlatform from "matrix-react-sdk/src/BasePlatform";
import { setLanguage } from "matrix-react-sdk/src/languageHandler";
import PlatformPeg from "matrix-react-sdk/src/PlatformPeg";
import SdkConfig from "matrix-react-sdk/src/SdkConfig";
import { setTheme } from "matrix-react-sdk/src/theme";
import { createElement } from "react";
import ReactDOM from "react-dom";

class Platform extends BasePlatform {
  getConfig = async () => SdkConfig.get();
  getDefaultDeviceDisplayName = () => "Element in Chromium";
  getHumanReadableName = () => "Web";
  getAppVersion = async () => "3.114.0";
  requestNotificationPermission = async () => "denied";
  reload = () => location.reload();
}

export async function render(container) {
  PlatformPeg.set(new Platform());
  await setLanguage("en");
  await setTheme("light");
  const props = {
    config: SdkConfig.get(),
    realQueryParams: {},
    initialScreenAfterLogin: { screen: location.hash.slice(2), params: {} },
    onNewScreen: (screen) => history.replaceState(null, "", `#/${screen}`),
    onTokenLoginCompleted() {},
  };
  window.matrixChat = ReactDOM.render(createElement(MatrixChat, props), container);
}
