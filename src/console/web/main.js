// The entry point: checks access, loads the site, and routes the URL fragment to a page.

import { getJson, hasErrorStatus, tokenStore } from "./api.js";
import { createDemoPanel } from "./demo.js";
import { MapView } from "./map/view.js";
import { createAlertPage } from "./pages/alert.js";
import { createAlertsPage } from "./pages/alerts.js";
import { createApsPage } from "./pages/aps.js";
import { createLivePage } from "./pages/live.js";
import { createPhonePage } from "./pages/phone.js";
import { createStatisticsPage } from "./pages/statistics.js";
import { createZonesPage } from "./pages/zones.js";
import { startPolling } from "./poll.js";
import { Shell } from "./shell.js";
import { isSignInLink, redeemSignInLink, showSignIn, showStartupError } from "./sign-in.js";
import { createErrorCallout } from "./ui/components.js";
import { formatError, setFormatSite } from "./ui/format.js";
import { initTheme } from "./ui/theme.js";

/** @import { Caller, Site } from "./types.js" */

/**
 * @typedef {object} PageContext
 * @property {MapView} map Shared by all pages, so that navigation preserves pan and zoom.
 * @property {boolean} isAdmin
 * @property {boolean} isAnalyst Also true for an admin.
 * @property {AbortSignal} signal Aborts when the user leaves the page.
 * @property {HTMLElement | null} demoPanel
 * @property {() => Promise<void>} reloadSite
 */

const SITE_POLL_INTERVAL_MS = 15_000;

/**
 * Creates the page for the URL fragment `#/section/id`.
 * @param {PageContext} context
 * @param {string | undefined} section
 * @param {string | undefined} id
 */
function createPage(context, section, id) {
  if (section === "alerts") return id ? createAlertPage(context, id) : createAlertsPage(context);
  if (section === "phones" && id) return createPhonePage(context, id);
  if (section === "aps") return createApsPage(context);
  if (section === "visitors") return createStatisticsPage(context);
  if (section === "zones") return createZonesPage(context);
  return createLivePage(context);
}

async function startConsole() {
  /** @type {Caller} */
  const caller = await getJson("v1/access");
  const isAdmin = caller.role === "admin";
  const isAnalyst = isAdmin || caller.role === "analyst";
  const shell = new Shell(caller);
  const map = new MapView();
  // Never aborted: the shell and the demo panel poll until the tab closes.
  const appSignal = new AbortController().signal;
  const reloadSite = async () => {
    /** @type {Site} */
    const site = await getJson("v1/site");
    setFormatSite(site);
    shell.setSite(site);
    map.setSite(site);
  };
  const [demoPanel] = await Promise.all([createDemoPanel(isAdmin, appSignal), reloadSite()]);
  shell.mount(appSignal);
  // The shell reports connection errors, so this poll ignores them.
  setTimeout(
    () => startPolling(appSignal, SITE_POLL_INTERVAL_MS, reloadSite, () => {}),
    SITE_POLL_INTERVAL_MS,
  );

  let pageController = new AbortController();
  const renderRoute = () => {
    pageController.abort();
    pageController = new AbortController();
    const [, section, id] = location.hash.split("/");
    const context = {
      map,
      isAdmin,
      isAnalyst,
      demoPanel,
      reloadSite,
      signal: pageController.signal,
    };
    shell.showPage(section, createPage(context, section, id && decodeSegment(id)));
  };
  addEventListener("hashchange", renderRoute);
  renderRoute();
}

/**
 * Returns `segment` unchanged if its percent-encoding is invalid, as in a truncated link.
 * @param {string} segment
 */
function decodeSegment(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

/** A link that was already used is no error while an earlier session is still valid. */
async function signInAndStartConsole() {
  /** @type {HTMLElement | null} */
  let errorCallout = null;
  try {
    if (isSignInLink()) await redeemSignInLink();
  } catch (error) {
    errorCallout = createErrorCallout("Cannot sign in with this link", formatError(error));
  }
  try {
    await startConsole();
  } catch (error) {
    if (!hasErrorStatus(error, 401, 403)) return showStartupError(error);
    if (tokenStore.get() !== null) {
      const cause = hasErrorStatus(error, 401)
        ? "It is unknown, expired or revoked."
        : formatError(error);
      errorCallout ??= createErrorCallout("Invalid token", cause);
    }
    tokenStore.clear();
    showSignIn(errorCallout);
  }
}

initTheme();
// A link that is pasted into an open tab changes only the fragment.
addEventListener("hashchange", () => isSignInLink() && location.reload());
signInAndStartConsole();
