// The application shell: navigation, the open alert count and the connection status.

import { getJson, hasErrorStatus, tokenStore } from "./api.js";
import { startPolling } from "./poll.js";
import { createBadge } from "./ui/components.js";
import { createIconButton, toastContainer } from "./ui/controls.js";
import { h, patchChildren } from "./ui/dom.js";
import { formatError, formatInteger } from "./ui/format.js";
import { createIcon } from "./ui/icons.js";
import { toggleTheme } from "./ui/theme.js";

/** @import { AlertList, Caller, Site } from "./types.js" */
/** @import { IconName } from "./ui/icons.js" */

const POLL_INTERVAL_MS = 2000;

/**
 * The first item is the default.
 * @type {{section: string, title: string, icon: IconName}[]}
 */
const NAV_ITEMS = [
  { section: "", title: "Live", icon: "map" },
  { section: "alerts", title: "Alerts", icon: "bell" },
  { section: "aps", title: "Access points", icon: "wifi" },
  { section: "visitors", title: "Visitors", icon: "chart" },
  { section: "zones", title: "Zones", icon: "zone" },
];

export const createBrand = () =>
  h("span", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "rssentry");

export class Shell {
  #siteName = h("span", { class: "site-name" });
  #alertCount = h("span", { class: "alert-count", hidden: true });
  #connectionStatus = h("span", { class: "connection-status" });
  #offlineBanner = h("p", { class: "offline-banner", role: "alert", hidden: true });
  /** Announces the latest open alert to screen readers. */
  #liveRegion = h("p", { class: "visually-hidden", role: "status" });
  #main = h("main", { tabindex: -1 });
  #navLinks = NAV_ITEMS.map(({ section, title, icon }) =>
    h(
      "a",
      { href: `#/${section}` },
      createIcon(icon),
      title,
      section === "alerts" && this.#alertCount,
    ),
  );
  #caller;

  /** @param {Caller} caller */
  constructor(caller) {
    this.#caller = caller;
  }

  /** @param {AbortSignal} signal */
  mount(signal) {
    const { name, role } = this.#caller;
    const header = h(
      "header",
      { class: "app-header" },
      createBrand(),
      this.#siteName,
      h("nav", { "aria-label": "Pages" }, this.#navLinks),
      this.#connectionStatus,
      createIconButton("moon", "Toggle dark theme", toggleTheme),
      tokenStore.get() && createIconButton("signOut", `Sign out ${name} (${role})`, signOut),
    );
    document.body.replaceChildren(
      header,
      this.#offlineBanner,
      this.#main,
      this.#liveRegion,
      toastContainer,
    );
    startPolling(
      signal,
      POLL_INTERVAL_MS,
      () => this.#refreshStatus(),
      (error) => this.#handlePollError(error),
    );
  }

  /** @param {Site} site */
  setSite(site) {
    this.#siteName.textContent = site.name;
    this.#siteName.hidden = !site.name;
  }

  /**
   * @param {string | undefined} section
   * @param {HTMLElement} page
   */
  showPage(section, page) {
    const activeItem = NAV_ITEMS.find((item) => item.section === section) ?? NAV_ITEMS[0];
    for (const [index, link] of this.#navLinks.entries()) {
      link.ariaCurrent = NAV_ITEMS[index] === activeItem ? "page" : null;
    }
    document.title = `${activeItem.title} · rssentry`;
    const hadFocus = this.#main.contains(document.activeElement);
    this.#main.replaceChildren(page);
    this.#main.scrollTo(0, 0);
    if (hadFocus) this.#main.focus();
  }

  async #refreshStatus() {
    /** @type {AlertList} */
    const { total, alerts } = await getJson("v1/alerts?state=open&limit=1");
    patchChildren(this.#alertCount, formatInteger(total));
    this.#alertCount.hidden = total === 0;
    patchChildren(this.#liveRegion, alerts[0] && `Alert: ${alerts[0].title}`);
    patchChildren(
      this.#connectionStatus,
      createBadge("success", this.#caller.role === "viewer" ? "Read only" : "Connected"),
    );
    this.#offlineBanner.hidden = true;
  }

  /** @param {unknown} error */
  #handlePollError(error) {
    if (hasErrorStatus(error, 401)) return location.reload();
    patchChildren(this.#connectionStatus, createBadge("warning", "Reconnecting"));
    patchChildren(this.#offlineBanner, `${formatError(error)} The data shown may be out of date.`);
    this.#offlineBanner.hidden = false;
  }
}

function signOut() {
  tokenStore.clear();
  location.reload();
}
