// The map's base layer: each floor's plan image, or its survey locations if it has no image.
// The colors are for the light theme. In the dark theme, css/map.css inverts this canvas.

import { sendRequest } from "../api.js";
import { showToast } from "../ui/controls.js";
import { clamp } from "./geometry.js";

/** @import { FloorPlan } from "../types.js" */
/** @import { MapCanvas } from "./canvas.js" */
/** @import { FloorLayout } from "./floor-layout.js" */

const FLOOR_COLOR = "#fff";
const BORDER_COLOR = "#d5d9e3";
const SURVEY_LOCATION_COLOR = "#a9b0c2";
const UNSURVEYED_COLOR = "#eceef4";
const FOOTPRINT_RADIUS_M = 5;

export class FloorPlanLayer {
  /**
   * An entry is null while its image loads, or if loading failed.
   * @type {Map<string, ImageBitmap | null>}
   */
  #imageCache = new Map();
  #onImageLoad;

  /** @param {() => void} onImageLoad */
  constructor(onImageLoad) {
    this.#onImageLoad = onImageLoad;
  }

  /** @param {MapCanvas} canvas */
  draw(canvas) {
    for (const layout of canvas.layouts) {
      const { plan, survey } = layout.floor;
      const image = plan && this.#getImage(plan, layout.name);
      canvas.context.save();
      traceOutline(canvas, layout).fill(
        plan || survey.length === 0 ? FLOOR_COLOR : UNSURVEYED_COLOR,
      );
      canvas.context.clip();
      if (image) drawPlanImage(canvas, layout, plan, image);
      else drawSurvey(canvas, layout);
      canvas.context.restore();
      traceOutline(canvas, layout).stroke(BORDER_COLOR, 1);
    }
  }

  /**
   * Returns the cached image. The first call for `plan` starts loading it.
   * @param {FloorPlan} plan
   * @param {string} floorName
   */
  #getImage(plan, floorName) {
    const cacheKey = JSON.stringify(plan);
    if (!this.#imageCache.has(cacheKey)) {
      this.#imageCache.set(cacheKey, null);
      fetchPlanImage(plan).then(
        (image) => {
          this.#imageCache.set(cacheKey, image);
          this.#onImageLoad();
        },
        () => showToast("danger", `Cannot load the floor plan of ${floorName}.`),
      );
    }
    return this.#imageCache.get(cacheKey);
  }
}

/** @param {FloorPlan} plan */
async function fetchPlanImage(plan) {
  const relativePath = plan.url.slice("/".length);
  const response = await sendRequest("GET", relativePath);
  return createImageBitmap(await response.blob());
}

/**
 * @param {MapCanvas} canvas
 * @param {FloorLayout} layout
 */
function traceOutline(canvas, { left, top, width, height }) {
  const { scale } = canvas.camera;
  return canvas.traceRect(canvas.camera.toScreen([left, top]), [width * scale, height * scale], 8);
}

/**
 * @param {MapCanvas} canvas
 * @param {FloorLayout} layout
 * @param {FloorPlan} plan
 * @param {ImageBitmap} image
 */
function drawPlanImage(canvas, layout, plan, image) {
  const imageScale = plan.metres_per_pixel * canvas.camera.scale;
  const width = plan.width_px * imageScale;
  const height = plan.height_px * imageScale;
  const [left, bottom] = canvas.projectPoint(layout, plan.origin);
  canvas.context.imageSmoothingQuality = "high";
  canvas.context.drawImage(image, left, bottom - height, width, height);
}

/**
 * Draws each survey location on a disc. Together, the discs approximate the building's footprint.
 * @param {MapCanvas} canvas
 * @param {FloorLayout} layout
 */
function drawSurvey(canvas, layout) {
  const { scale } = canvas.camera;
  const points = layout.floor.survey.map((point) => canvas.projectPoint(layout, point));
  for (const point of points) {
    canvas.traceCircle(point, FOOTPRINT_RADIUS_M * scale).fill(FLOOR_COLOR);
  }
  const radiusPx = clamp(scale * 0.45, 1, 2);
  for (const point of points) canvas.traceCircle(point, radiusPx).fill(SURVEY_LOCATION_COLOR);
}
