// The pan and zoom transform between world coordinates (see floor-layout.js) and screen pixels.

import { clamp } from "./geometry.js";

/** @import { Point, Size } from "../types.js" */

const MAX_PIXELS_PER_METRE = 200;

export class Camera {
  /** Pixels per metre. */
  scale = 1;
  /** The screen position of the world origin, in pixels. */
  #originX = 0;
  #originY = 0;
  #minScale = 0;

  /**
   * @param {Point} worldPoint
   * @returns {Point}
   */
  toScreen([x, y]) {
    return [this.#originX + x * this.scale, this.#originY + y * this.scale];
  }

  /**
   * @param {Point} screenPoint
   * @returns {Point}
   */
  toWorld([x, y]) {
    return [(x - this.#originX) / this.scale, (y - this.#originY) / this.scale];
  }

  /**
   * Centers the world in the viewport, at the largest scale that fits.
   * @param {Size} worldSize
   * @param {Point} viewportOrigin
   * @param {Size} viewportSize
   */
  fit([worldWidth, worldHeight], [left, top], [viewportWidth, viewportHeight]) {
    this.scale = Math.min(viewportWidth / worldWidth, viewportHeight / worldHeight);
    this.#minScale = this.scale / 2;
    this.#originX = left + (viewportWidth - worldWidth * this.scale) / 2;
    this.#originY = top + (viewportHeight - worldHeight * this.scale) / 2;
  }

  /** @param {Point} offsetPx */
  pan([deltaX, deltaY]) {
    this.#originX += deltaX;
    this.#originY += deltaY;
  }

  /**
   * @param {number} factor
   * @param {Point} anchor The screen point that stays fixed.
   */
  zoom(factor, anchor) {
    const [x, y] = this.toWorld(anchor);
    this.scale = clamp(this.scale * factor, this.#minScale, MAX_PIXELS_PER_METRE);
    this.#originX = anchor[0] - x * this.scale;
    this.#originY = anchor[1] - y * this.scale;
  }
}
