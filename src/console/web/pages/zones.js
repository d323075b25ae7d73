// The Zones page: lists zones and survey points, and opens their forms.

import { downloadFile, encodeUrl, sendRequest } from "../api.js";
import { LEGEND } from "../map/legend.js";
import {
  drawAps,
  drawSurveyPoints,
  drawZones,
  getConfiguredApMarkers,
} from "../map/site-layers.js";
import {
  createActionRow,
  createEmptyState,
  createList,
  createListItem,
  createLooseStack,
  createMutedText,
  createSection,
} from "../ui/components.js";
import { createButton, createIconButton, showConfirmDialog, showToast } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { formatCoordinates, formatCount, formatFloor } from "../ui/format.js";
import { createSplitView } from "./layout.js";
import { createPointForm, createZoneForm } from "./zone-forms.js";

/** @import { PageContext } from "../main.js" */
/** @import { Scene } from "../map/view.js" */
/** @import { SurveyPoint, Zone } from "../types.js" */
/** @import { Collection, EditForm } from "./zone-forms.js" */

/** @param {PageContext} context */
export function createZonesPage(context) {
  const { map, isAdmin, signal, reloadSite } = context;
  const panel = createLooseStack();

  /**
   * @param {EditForm} [form]
   * @returns {Scene}
   */
  const createScene = (form) => ({
    legend: [LEGEND.zone, { label: "Survey point", tone: "warning" }, LEGEND.ap],
    drawStatic: (canvas) => {
      drawAps(canvas, getConfiguredApMarkers(map.site));
      drawZones(canvas, map.site, form?.editedZoneName);
      drawSurveyPoints(canvas, map.site.points);
    },
    drawOverlay: (canvas) => form?.editor?.draw(canvas),
    tool: form?.editor?.tool,
  });

  /** @param {EditForm} form */
  function showForm(form) {
    const { element, editor } = form;
    const isKeyboardInput = document.activeElement?.matches(":focus-visible");
    panel.replaceChildren(element);
    map.setScene(createScene(form));
    if (!editor) return element.querySelector("input")?.focus();
    if (editor.floorRef) map.revealFloors([editor.floorRef]);
    if (isKeyboardInput) editor.showCrosshair();
    map.focus();
  }

  async function reloadList() {
    await reloadSite();
    if (signal.aborted) return;
    showList();
    panel.querySelector("button")?.focus();
  }

  /**
   * @param {Collection} collection
   * @param {string} name
   * @param {() => EditForm} createForm
   */
  const createItemActions = (collection, name, createForm) =>
    isAdmin && [
      createIconButton("pencil", `Edit ${name}`, () => showForm(createForm())),
      createIconButton("trash", `Delete ${name}`, async () => {
        if (!(await showConfirmDialog(`Delete ${name}?`, "Delete"))) return;
        await sendRequest("DELETE", encodeUrl`v1/${collection}/${name}`);
        showToast("success", `Deleted ${name}.`);
        await reloadList();
      }),
    ];

  /** @param {Zone} zone */
  function createZoneListItem(zone) {
    const detail =
      zone.polygon.length > 0
        ? `${formatFloor(zone)} · ${formatCount(zone.polygon.length, "vertex", "vertices")}`
        : zone.labels.join(", ");
    return createListItem(
      { tone: "zone", icon: "zone", title: zone.name, detail },
      createItemActions("zones", zone.name, () => createZoneForm(map, zone, reloadList)),
    );
  }

  /** @param {SurveyPoint} point */
  function createPointListItem(point) {
    const detail = `${formatFloor(point)} · ${formatCoordinates(point)}`;
    return createListItem(
      { tone: "warning", icon: "pin", title: point.name, detail },
      createItemActions("points", point.name, () => createPointForm(map, point, reloadList)),
    );
  }

  function showList() {
    const { zones, points, label_zones: labelZones, has_coordinates: hasCoordinates } = map.site;
    const addZone = () => showForm(createZoneForm(map, null, reloadList));
    const addPoint = () => showForm(createPointForm(map, null, reloadList));
    const downloadSiteFile = () => downloadFile("v1/site.toml", "site.toml");
    const content = createLooseStack(
      h("h1", {}, "Zones"),
      isAdmin &&
        createActionRow(
          createButton("plus", hasCoordinates ? "Draw a zone" : "New zone", addZone, {
            class: "primary",
          }),
          hasCoordinates && createButton("pin", "Add a survey point", addPoint),
        ),
      zones.length > 0 && createList(zones, createZoneListItem),
      zones.length + labelZones.length === 0 &&
        createEmptyState(
          "zone",
          "No zones",
          "Phones that enter, dwell in or leave a zone raise events.",
        ),
      labelZones.length > 0 &&
        createMutedText(`Survey labels used as zones: ${labelZones.length}.`),
      hasCoordinates &&
        createSection(
          "Survey points",
          points.length > 0
            ? createList(points, createPointListItem)
            : createEmptyState("pin", "No survey points", "Add a point for each location to scan."),
        ),
      createActionRow(createButton("download", "Site file", downloadSiteFile)),
    );
    panel.replaceChildren(content);
    map.setScene(createScene());
  }

  const page = createSplitView({ ...context, demoPanel: null }, createScene(), panel);
  page.addEventListener("keydown", ({ key }) => {
    if (key === "Escape" && panel.querySelector("form")) reloadList();
  });
  showList();
  return page;
}
