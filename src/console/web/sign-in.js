// Signing in, by link or by form, and the startup error.

import { sendRequest, tokenStore } from "./api.js";
import { createBrand } from "./shell.js";
import { createErrorCallout } from "./ui/components.js";
import { createActionListener, createButton, createField } from "./ui/controls.js";
import { h } from "./ui/dom.js";
import { formatError } from "./ui/format.js";

const SIGN_IN_LINK_PREFIX = "#/sign-in/";

export const isSignInLink = () => location.hash.startsWith(SIGN_IN_LINK_PREFIX);

/** Exchanges the code in the URL for a session, and removes the code from the browser's history. */
export async function redeemSignInLink() {
  const code = location.hash.slice(SIGN_IN_LINK_PREFIX.length);
  history.replaceState(null, "", "#/");
  const { token } = await (await sendRequest("POST", "v1/sessions", { code })).json();
  tokenStore.setForAllTabs(token);
}

/** @param {HTMLElement | null} errorCallout Why the previous attempt failed. */
export function showSignIn(errorCallout) {
  const tokenInput = h("input", {
    type: "password",
    name: "token",
    required: true,
    autocomplete: "current-password",
    pattern: "\\s*[!-~]+\\s*",
    title: "An API token",
  });
  const hint = h(
    "span",
    {},
    "Your own token, or the contents of ",
    h("code", {}, "api.token"),
    " in the service's data directory. You can also open the link that ",
    h("code", {}, "rssentry token link"),
    " prints.",
  );
  const onsubmit = createActionListener(() => {
    tokenStore.setForTab(tokenInput.value.trim());
    location.reload();
  });
  document.body.replaceChildren(
    h(
      "form",
      { class: "card centered-card", onsubmit },
      createBrand(),
      h("h1", {}, "Sign in"),
      errorCallout,
      createField("Token", tokenInput, hint),
      h("button", { class: "primary" }, "Sign in"),
    ),
  );
  tokenInput.focus();
}

/** @param {unknown} error */
export function showStartupError(error) {
  document.body.replaceChildren(
    h(
      "div",
      { class: "card centered-card" },
      createBrand(),
      createErrorCallout("The console cannot start", formatError(error)),
      createButton(null, "Retry", () => location.reload()),
    ),
  );
}
