// Selects the light or dark theme. The system preference applies unless the user overrides it.

/** @typedef {ReturnType<typeof readThemeColors>} ThemeColors */

const THEME_STORAGE_KEY = "theme";

const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

export function initTheme() {
  applyTheme();
  darkSchemeQuery.addEventListener("change", applyTheme);
}

export function toggleTheme() {
  const nextTheme = root.dataset.theme === "dark" ? "light" : "dark";
  if (nextTheme === getSystemTheme()) localStorage.removeItem(THEME_STORAGE_KEY);
  else localStorage.setItem(THEME_STORAGE_KEY, nextTheme);
  applyTheme();
}

const getSystemTheme = () => (darkSchemeQuery.matches ? "dark" : "light");

function applyTheme() {
  root.dataset.theme = localStorage.getItem(THEME_STORAGE_KEY) ?? getSystemTheme();
  dispatchEvent(new Event("themechange"));
}

/** Resolves the theme's CSS variables to computed colors, since a canvas cannot use `var()`. */
export function readThemeColors() {
  const probe = root.appendChild(document.createElement("span"));
  const readColor = (/** @type {string} */ variableName) => {
    probe.style.color = `var(--${variableName})`;
    return getComputedStyle(probe).color;
  };
  const colors = {
    surface: readColor("surface"),
    text: readColor("text"),
    muted: readColor("muted"),
    accent: readColor("accent"),
    zone: readColor("zone"),
    success: readColor("success"),
    warning: readColor("warning-marker"),
    danger: readColor("danger"),
    heatmap: readColor("heatmap"),
  };
  probe.remove();
  return colors;
}
