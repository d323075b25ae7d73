// The form fields that define an area: a list of vertices, or a set of survey labels.

import { PolygonEditor } from "../map/polygon-editor.js";
import { createCallout, createSection, createStack } from "../ui/components.js";
import { createIconButton } from "../ui/controls.js";
import { h, patchChildren } from "../ui/dom.js";
import { formatCount, formatFloor } from "../ui/format.js";

/** @import { EditorOptions } from "../map/polygon-editor.js" */
/** @import { MapView } from "../map/view.js" */
/** @import { Point, Site } from "../types.js" */

/**
 * Creates a `PolygonEditor`, and a pair of numeric inputs for each of its vertices.
 * @param {MapView} map
 * @param {EditorOptions} options
 */
export function createVertexField(map, options) {
  const { isSinglePoint } = options;
  const editor = new PolygonEditor(map, options, renderVertices);
  const vertexList = createStack();
  const status = h("small", { role: "status" });

  /**
   * @param {Point} vertex
   * @param {number} index
   */
  function createVertexRow(vertex, index) {
    const inputs = ["x", "y"].map((axisName, axis) => {
      const input = h("input", {
        type: "number",
        step: "any",
        required: true,
        value: vertex[axis],
        "aria-label": `${axisName} of vertex ${index + 1}, in metres`,
      });
      input.addEventListener("input", () => {
        if (input.validity.valid) vertex[axis] = input.valueAsNumber;
        map.redrawOverlay();
      });
      return input;
    });
    const removeButton = createIconButton("close", `Remove vertex ${index + 1}`, () => {
      editor.removeVertex(index);
      map.focus();
    });
    const rowLabel = h("small", {}, isSinglePoint ? "" : index + 1);
    return h("div", { class: "vertex-row" }, rowLabel, inputs, removeButton);
  }

  function renderVertices() {
    const { vertices, floorRef } = editor;
    vertexList.replaceChildren(...vertices.map(createVertexRow));
    const prefix = isSinglePoint ? "" : `${formatCount(vertices.length, "vertex", "vertices")} on `;
    patchChildren(
      status,
      floorRef && vertices.length > 0 && `${prefix}${formatFloor(floorRef)}, as x and y in metres`,
    );
  }

  const instructions = createCallout(
    "accent",
    "pencil",
    isSinglePoint ? "Click the map to set the point" : "Click the map to add each vertex",
    "Drag to adjust. Or move with the arrow keys, add with ",
    h("kbd", {}, "Enter"),
    " and undo with ",
    h("kbd", {}, "Backspace"),
    ".",
  );
  renderVertices();
  return {
    editor,
    element: createStack(instructions, status, vertexList),
    getFloorRef: () => ({ building: editor.floorRef?.building, floor: editor.floorRef?.floor }),
  };
}

/**
 * Creates a checkbox for each of the site's survey labels and each of `selectedLabels`.
 * @param {Site} site
 * @param {string[]} selectedLabels
 */
export function createLabelField(site, selectedLabels) {
  const surveyLabels = site.floors.flatMap((floor) => floor.labels.map((label) => label.name));
  const checkboxes = [...new Set([...selectedLabels, ...surveyLabels])]
    .sort()
    .map((value) =>
      h("input", { type: "checkbox", value, checked: selectedLabels.includes(value) }),
    );
  const rows = checkboxes.map((checkbox) =>
    h("label", { class: "checkbox-field" }, checkbox, checkbox.value),
  );
  return {
    element: createSection("Survey labels", rows),
    getSelectedLabels: () => checkboxes.filter(({ checked }) => checked).map(({ value }) => value),
  };
}
