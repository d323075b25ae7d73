// The forms that create or edit a zone or a survey point.

import { encodeUrl, hasErrorStatus, sendRequest } from "../api.js";
import { createActionRow, createErrorCallout, createLooseStack } from "../ui/components.js";
import { createButton, createField, showToast } from "../ui/controls.js";
import { h, patchChildren } from "../ui/dom.js";
import { formatError } from "../ui/format.js";
import { createLabelField, createVertexField } from "./zone-fields.js";

/** @import { PolygonEditor } from "../map/polygon-editor.js" */
/** @import { MapView } from "../map/view.js" */
/** @import { SurveyPoint, Zone } from "../types.js" */
/** @import { Child } from "../ui/dom.js" */

/** @typedef {"zones" | "points"} Collection */
/** @typedef {{name: string}} Resource */
/** @typedef {{element: HTMLElement, editor?: PolygonEditor, editedZoneName?: string}} EditForm */

/**
 * @typedef {object} FormOptions
 * @property {Collection} collection
 * @property {string} typeName The type of resource, for titles and messages.
 * @property {Resource | null} original Null for a new resource.
 * @property {Resource[]} existing The resources whose names are in use.
 * @property {() => object} buildBody Throws if the input is incomplete.
 * @property {() => Promise<void>} onClose Called after saving or cancelling.
 */

/**
 * @param {MapView} map
 * @param {Zone | null} zone Null for a new zone.
 * @param {() => Promise<void>} onClose
 * @returns {EditForm}
 */
export function createZoneForm(map, zone, onClose) {
  const hasPolygon = zone ? zone.polygon.length > 0 : map.site.has_coordinates;
  const vertexField = hasPolygon
    ? createVertexField(map, {
        floorRef: zone,
        vertices: zone?.polygon ?? [],
        isSinglePoint: false,
      })
    : undefined;
  const labelField = hasPolygon ? undefined : createLabelField(map.site, zone?.labels ?? []);
  const dwellInput = h("input", {
    type: "number",
    name: "dwell",
    min: 1,
    value: zone?.dwell_seconds,
    placeholder: "Service default",
  });
  const buildBody = () => {
    const dwell_seconds = dwellInput.value ? dwellInput.valueAsNumber : null;
    if (!vertexField) return { labels: labelField?.getSelectedLabels(), dwell_seconds };
    const polygon = vertexField.editor.vertices;
    if (polygon.length < 3) throw new Error("A zone needs at least 3 vertices.");
    return { ...vertexField.getFloorRef(), polygon, dwell_seconds };
  };
  const element = createResourceForm(
    {
      collection: "zones",
      typeName: "zone",
      original: zone,
      existing: map.site.zones,
      buildBody,
      onClose,
    },
    [
      vertexField?.element,
      labelField?.element,
      createField("Dwell threshold (seconds)", dwellInput),
    ],
  );
  return { element, editor: vertexField?.editor, editedZoneName: zone?.name };
}

/**
 * @param {MapView} map
 * @param {SurveyPoint | null} point Null for a new survey point.
 * @param {() => Promise<void>} onClose
 * @returns {EditForm}
 */
export function createPointForm(map, point, onClose) {
  const vertexField = createVertexField(map, {
    floorRef: point,
    vertices: point ? [[point.x, point.y]] : [],
    isSinglePoint: true,
  });
  const { editor } = vertexField;
  const buildBody = () => {
    if (editor.vertices.length === 0) throw new Error("Set the point on the map first.");
    const [[x, y]] = editor.vertices;
    return { ...vertexField.getFloorRef(), x, y };
  };
  const element = createResourceForm(
    {
      collection: "points",
      typeName: "survey point",
      original: point,
      existing: map.site.points,
      buildBody,
      onClose,
    },
    [vertexField.element],
  );
  return { element, editor };
}

/**
 * @param {FormOptions} options
 * @param {Child[]} fields Shown after the name field.
 */
function createResourceForm(
  { collection, typeName, original, existing, buildBody, onClose },
  fields,
) {
  const nameInput = h("input", {
    name: "name",
    required: true,
    pattern: ".*\\S.*",
    autocomplete: "off",
    value: original?.name,
  });
  const errorContainer = h("div", { class: "stack", role: "alert" });
  const saveResource = async () => {
    const name = nameInput.value.trim();
    if (name !== original?.name && existing.some((resource) => resource.name === name)) {
      throw new Error(`A ${typeName} named ${name} already exists.`);
    }
    if (original && original.name !== name) {
      await renameResource(collection, original, name, buildBody());
    } else {
      await sendRequest("PUT", encodeUrl`v1/${collection}/${name}`, buildBody());
    }
    showToast("success", `Saved ${name}.`);
    await onClose();
  };
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    saveResource().catch((error) =>
      patchChildren(errorContainer, createErrorCallout("Not saved", formatError(error))),
    );
  };
  const content = createLooseStack(
    h("h1", {}, `${original ? "Edit" : "New"} ${typeName}`),
    createField("Name", nameInput),
    fields,
    errorContainer,
    createActionRow(
      h("button", { class: "primary" }, "Save"),
      createButton(null, "Cancel", onClose),
    ),
  );
  return h("form", { onsubmit }, content);
}

/**
 * Deletes `original` before creating `newName`, since a label cannot belong to two zones.
 * Restores `original` if the creation fails.
 * @param {Collection} collection
 * @param {Resource} original
 * @param {string} newName
 * @param {object} body
 */
async function renameResource(collection, original, newName, body) {
  const originalPath = encodeUrl`v1/${collection}/${original.name}`;
  try {
    await sendRequest("DELETE", originalPath);
  } catch (error) {
    if (!hasErrorStatus(error, 404)) throw error;
  }
  try {
    await sendRequest("PUT", encodeUrl`v1/${collection}/${newName}`, body);
  } catch (error) {
    await sendRequest("PUT", originalPath, original);
    throw error;
  }
}
