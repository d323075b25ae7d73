// The page layout with the map and a side panel.

import { h } from "../ui/dom.js";

/** @import { PageContext } from "../main.js" */
/** @import { Scene } from "../map/view.js" */
/** @import { Children } from "../ui/dom.js" */

/**
 * Shows `scene` on the shared map, and moves the map into the returned element.
 * @param {PageContext} context
 * @param {Scene} scene
 * @param {Children[]} panelContent
 */
export function createSplitView({ map, demoPanel }, scene, ...panelContent) {
  map.setScene(scene);
  return h(
    "div",
    { class: "split-view" },
    h("div", { class: "map-pane" }, map.element, demoPanel),
    h("div", { class: "panel" }, ...panelContent),
  );
}
