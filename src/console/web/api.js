// The HTTP API client. Paths are relative, so that a proxy can serve the console under a prefix.

const TOKEN_STORAGE_KEY = "token";
const REQUEST_TIMEOUT_MS = 30_000;
const OBJECT_URL_LIFETIME_MS = 30_000;

/** The `ApiError.status` of a request that got no response. */
export const STATUS_NO_RESPONSE = 0;

/** A failed request, with its HTTP status. */
class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {unknown} error
 * @param {number[]} statuses
 */
export const hasErrorStatus = (error, ...statuses) =>
  error instanceof ApiError && statuses.includes(error.status);

/**
 * The bearer token. One that the user entered never expires, so it is kept only until the tab
 * closes. A session's token expires by itself, so all tabs share it.
 */
export const tokenStore = {
  get: () => sessionStorage.getItem(TOKEN_STORAGE_KEY) ?? localStorage.getItem(TOKEN_STORAGE_KEY),
  setForTab: (/** @type {string} */ token) => sessionStorage.setItem(TOKEN_STORAGE_KEY, token),
  /** @param {string} token */
  setForAllTabs(token) {
    sessionStorage.removeItem(TOKEN_STORAGE_KEY);
    localStorage.setItem(TOKEN_STORAGE_KEY, token);
  },
  clear() {
    sessionStorage.removeItem(TOKEN_STORAGE_KEY);
    localStorage.removeItem(TOKEN_STORAGE_KEY);
  },
};

/**
 * A template tag that percent-encodes each interpolated value.
 * @param {TemplateStringsArray} literals
 * @param {(string | number)[]} values
 */
export const encodeUrl = (literals, ...values) =>
  String.raw({ raw: literals }, ...values.map(encodeURIComponent));

/**
 * Sends `body` as JSON. Throws an `ApiError` unless the response status is 2xx.
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 */
export async function sendRequest(method, path, body) {
  // Browsers resolve the path segments "." and "..", even if they are percent-encoded.
  if (/\/\.\.?([/?]|$)/.test(path)) {
    throw new ApiError(400, "The names “.” and “..” cannot be used in a URL path.");
  }
  const headers = new Headers(body && { "content-type": "application/json" });
  const token = tokenStore.get();
  if (token) headers.set("authorization", `Bearer ${token}`);
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const request = { method, headers, signal, body: JSON.stringify(body) };
  const response = await fetch(path, request).catch(() => {
    throw new ApiError(STATUS_NO_RESPONSE, "The service is not responding.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, error ?? `The service returned HTTP ${response.status}.`);
}

/**
 * @template Body
 * @param {string} path
 * @returns {Promise<Body>}
 */
export const getJson = async (path) => (await sendRequest("GET", path)).json();

/**
 * Like `getJson`, but returns null for status 404.
 * @template Body
 * @param {string} path
 * @returns {Promise<Body | null>}
 */
export async function getJsonOrNull(path) {
  try {
    return await getJson(path);
  } catch (error) {
    if (hasErrorStatus(error, 404)) return null;
    throw error;
  }
}

/**
 * Saves the response body as `fileName`. A plain link cannot send the Authorization header.
 * @param {string} path
 * @param {string} fileName
 */
export async function downloadFile(path, fileName) {
  const response = await sendRequest("GET", path);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
}
