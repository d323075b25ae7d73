// The map component: three stacked canvases (floor plans, static layer, overlay) and a toolbar.

import { createEmptyState } from "../ui/components.js";
import { createIconButton } from "../ui/controls.js";
import { h, patchChildren } from "../ui/dom.js";
import { formatBuilding } from "../ui/format.js";
import { readThemeColors } from "../ui/theme.js";
import { Camera } from "./camera.js";
import { MapCanvas } from "./canvas.js";
import { FloorLayout, arrangeFloors, findLayout } from "./floor-layout.js";
import { FloorPlanLayer } from "./floor-plan.js";
import { ZOOM_STEP, addGestureListeners } from "./gestures.js";
import { createLegendItems } from "./legend.js";
import { drawFloorTitlesAndTiles, drawScaleBar } from "./site-layers.js";

/** @import { FloorRef, Point, Site, Size } from "../types.js" */
/** @import { MapTool } from "./gestures.js" */
/** @import { LegendEntry } from "./legend.js" */

/**
 * What a page draws on the map.
 * @typedef {object} Scene
 * @property {LegendEntry[]} legend
 * @property {(canvas: MapCanvas) => void} [drawStatic] Called after a pan, a zoom or `redraw`.
 * @property {(canvas: MapCanvas) => void} [drawOverlay] Also called after `redrawOverlay`.
 * @property {MapTool} [tool]
 */

/**
 * An option of the floor selector.
 * @typedef {{name: string, layouts: FloorLayout[]}} FloorGroup
 */

/** The initial selection is the first floor group with at most this many floors. */
const MAX_INITIAL_FLOORS = 9;
const FLOOR_GAP_PX = 46;
const NARROW_WIDTH_PX = 600;
const PADDING_PX = { top: 88, bottom: 48, side: 24, narrowSide: 12 };
const ARIA_LABEL = "Map. Arrow keys pan, plus and minus zoom, and zero zooms to fit.";

export class MapView {
  camera = new Camera();
  /**
   * The layouts of the selected floors.
   * @type {FloorLayout[]}
   */
  layouts = [];
  /** @type {Site} */
  site = {
    name: "",
    time_zone: null,
    has_coordinates: true,
    floors: [],
    zones: [],
    label_zones: [],
    aps: [],
    points: [],
  };
  /**
   * In CSS pixels.
   * @type {Size}
   */
  size = [0, 0];
  /** @type {MapTool} */
  tool = {};

  #floorPlanCanvas = h("canvas", { class: "floor-plan" });
  #staticCanvas = h("canvas");
  #overlayCanvas = h("canvas", {
    class: "overlay",
    tabindex: 0,
    role: "application",
    "aria-label": ARIA_LABEL,
  });
  #canvases = [this.#floorPlanCanvas, this.#staticCanvas, this.#overlayCanvas];
  #floorSelector = h("select", { "aria-label": "Floors shown", onchange: () => this.zoomToFit() });
  #legend = h("ul", { class: "legend" });
  #emptyState = createEmptyState(
    "map",
    "No floors to show",
    "Start the service with --model or --site.",
  );
  /** @type {FloorGroup[]} */
  #floorGroups = [];
  /** @type {Scene} */
  #scene = { legend: [] };
  #floorPlanLayer = new FloorPlanLayer(() => this.redraw());
  #colors = readThemeColors();
  /** 0 if no frame is requested. */
  #frameRequestId = 0;
  #needsFullRedraw = true;
  /** Whether a layout change zooms to fit. Panning or zooming clears it. */
  #isAutoFit = true;

  element = h(
    "div",
    { class: "map" },
    this.#canvases,
    h(
      "div",
      { class: "map-toolbar" },
      this.#floorSelector,
      h(
        "div",
        { class: "zoom-controls" },
        createIconButton("minus", "Zoom out", () => this.zoom(1 / ZOOM_STEP)),
        createIconButton("plus", "Zoom in", () => this.zoom(ZOOM_STEP)),
        createIconButton("fit", "Zoom to fit", () => this.zoomToFit()),
      ),
    ),
    this.#legend,
    this.#emptyState,
  );

  constructor() {
    addGestureListeners(this.#overlayCanvas, this);
    new ResizeObserver(() => this.#handleResize()).observe(this.element);
    addEventListener("themechange", () => {
      this.#colors = readThemeColors();
      this.redraw();
    });
  }

  /** @param {Site} site */
  setSite(site) {
    if (JSON.stringify(site) === JSON.stringify(this.site) && this.#floorGroups.length > 0) return;
    this.site = site;
    const previousName = this.#floorSelector.value;
    const groups = createFloorGroups(site.floors.map((floor) => new FloorLayout(floor, site)));
    this.#floorGroups = groups;
    this.#floorSelector.replaceChildren(...groups.map(({ name }) => h("option", {}, name)));
    const previousIndex = groups.findIndex(({ name }) => name === previousName);
    const defaultIndex = groups.findIndex(({ layouts }) => layouts.length <= MAX_INITIAL_FLOORS);
    this.#floorSelector.selectedIndex = previousIndex >= 0 ? previousIndex : defaultIndex;
    this.#floorSelector.hidden = site.floors.length < 2;
    this.#emptyState.hidden = site.floors.length > 0;
    this.#updateLayout();
  }

  /** @param {Scene} scene */
  setScene(scene) {
    this.#scene = scene;
    this.tool = scene.tool ?? {};
    this.#overlayCanvas.style.cursor = "";
    patchChildren(this.#legend, createLegendItems(scene.legend, this.site.has_coordinates));
    this.redraw();
  }

  /**
   * Zooms to fit. If one of `floorRefs` is hidden, first selects the smallest group with them all.
   * @param {FloorRef[]} floorRefs
   */
  revealFloors(floorRefs) {
    const allLayouts = this.#floorGroups[0].layouts;
    const knownFloors = floorRefs.filter((floorRef) => findLayout(allLayouts, floorRef));
    const containsAll = (/** @type {FloorLayout[]} */ layouts) =>
      knownFloors.every((floorRef) => findLayout(layouts, floorRef));
    if (!containsAll(this.layouts)) {
      this.#floorSelector.selectedIndex = this.#floorGroups.findLastIndex(({ layouts }) =>
        containsAll(layouts),
      );
    }
    this.zoomToFit();
  }

  focus() {
    this.#overlayCanvas.focus();
  }

  zoomToFit() {
    this.#isAutoFit = true;
    this.#updateLayout();
  }

  /** @param {Point} offsetPx */
  pan(offsetPx) {
    this.#isAutoFit = false;
    this.camera.pan(offsetPx);
    this.redraw();
  }

  /**
   * @param {number} factor
   * @param {Point} [anchor] The screen point that stays fixed.
   */
  zoom(factor, anchor = [this.size[0] / 2, this.size[1] / 2]) {
    this.#isAutoFit = false;
    this.camera.zoom(factor, anchor);
    this.redraw();
  }

  /** Redraws all canvases in the next animation frame. */
  redraw() {
    this.#needsFullRedraw = true;
    this.redrawOverlay();
  }

  /** Redraws the overlay canvas in the next animation frame. */
  redrawOverlay() {
    this.#frameRequestId ||= requestAnimationFrame(() => this.#drawFrame());
  }

  #handleResize() {
    if (this.element.clientWidth === 0) return;
    this.size = [this.element.clientWidth, this.element.clientHeight];
    for (const canvas of this.#canvases) {
      canvas.width = Math.round(this.size[0] * devicePixelRatio);
      canvas.height = Math.round(this.size[1] * devicePixelRatio);
    }
    this.#updateLayout();
    // Resizing clears a canvas, so draw synchronously to avoid a blank frame.
    this.#drawFrame();
  }

  #updateLayout() {
    this.layouts = this.#floorGroups[this.#floorSelector.selectedIndex]?.layouts ?? [];
    const [width, height] = this.size;
    const sidePaddingPx = width < NARROW_WIDTH_PX ? PADDING_PX.narrowSide : PADDING_PX.side;
    /** @type {Size} */
    const viewportSize = [
      Math.max(1, width - 2 * sidePaddingPx),
      Math.max(1, height - PADDING_PX.top - PADDING_PX.bottom),
    ];
    const worldSize = arrangeFloors(this.layouts, viewportSize, FLOOR_GAP_PX);
    if (this.#isAutoFit) this.camera.fit(worldSize, [sidePaddingPx, PADDING_PX.top], viewportSize);
    this.redraw();
  }

  #drawFrame() {
    cancelAnimationFrame(this.#frameRequestId);
    this.#frameRequestId = 0;
    if (!this.element.isConnected) return;
    if (this.#needsFullRedraw) {
      this.#needsFullRedraw = false;
      this.#floorPlanLayer.draw(this.#resetCanvas(this.#floorPlanCanvas));
      const staticLayer = this.#resetCanvas(this.#staticCanvas);
      drawFloorTitlesAndTiles(staticLayer);
      // On a narrow map, the legend would overlap the scale bar.
      if (this.site.has_coordinates && this.size[0] >= NARROW_WIDTH_PX) drawScaleBar(staticLayer);
      this.#scene.drawStatic?.(staticLayer);
    }
    const overlay = this.#resetCanvas(this.#overlayCanvas);
    this.#scene.drawOverlay?.(overlay);
  }

  /**
   * Clears `element`, and returns a `MapCanvas` that draws on it in CSS pixels.
   * @param {HTMLCanvasElement} element
   */
  #resetCanvas(element) {
    const context = /** @type {CanvasRenderingContext2D} */ (element.getContext("2d"));
    const pixelRatio = element.width / (this.size[0] || 1);
    context.setTransform(pixelRatio, 0, 0, pixelRatio, 0, 0);
    context.clearRect(0, 0, ...this.size);
    return new MapCanvas(context, this.camera, this.layouts, this.#colors, this.size);
  }
}

/**
 * Returns the groups from largest to smallest: all floors, each building, each floor.
 * @param {FloorLayout[]} layouts
 * @returns {FloorGroup[]}
 */
function createFloorGroups(layouts) {
  const layoutsByBuilding = Map.groupBy(layouts, (layout) => layout.floor.building);
  const buildingGroups = [...layoutsByBuilding].map(([building, buildingLayouts]) => ({
    name: formatBuilding(building),
    layouts: buildingLayouts,
  }));
  return [
    { name: "All floors", layouts },
    ...(buildingGroups.length > 1 ? buildingGroups : []),
    ...layouts.map((layout) => ({ name: layout.name, layouts: [layout] })),
  ];
}
