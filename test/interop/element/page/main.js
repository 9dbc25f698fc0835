import "matrix-js-sdk/src/browser-index";
import SdkConfig from "matrix-react-sdk/src/SdkConfig";

async function start() {
  await navigator.serviceWorker.register("media.worker.js");
  await navigator.serviceWorker.ready;
  navigator.serviceWorker.onmessage = ({ ports: [reply] }) =>
    reply.postMessage(window.mxMatrixClientPeg.get()?.getAccessToken());

  // Much of the UI reads its configuration as it is imported.
  SdkConfig.put(await (await fetch("config.json")).json());
  const { render } = await import("./app.js");
  await render(document.getElementById("matrixchat"));
}

void start();
