// Shows the article for the zone that the visitor's phone is in.

const RECONNECT_DELAY_MS = 3000;
const articles = [...document.querySelectorAll("article")];
const statusFooter = /** @type {HTMLElement} */ (document.querySelector("footer"));

/**
 * Uses `zones`, not the position, since only an unambiguous position changes a phone's zones.
 * @param {{zones: {zone: string}[]}} visitor
 */
function showZoneArticle({ zones }) {
  const matches = zones.flatMap(({ zone }) =>
    articles.filter((article) => article.dataset.zone === zone),
  );
  const currentArticle = matches.at(-1) ?? articles[0];
  for (const article of articles) article.hidden = article !== currentArticle;
  statusFooter.textContent = "The guide follows you as you walk.";
}

function scheduleReconnect() {
  statusFooter.textContent = "Reconnecting…";
  setTimeout(() => openEventStream().catch(scheduleReconnect), RECONNECT_DELAY_MS);
}

async function openEventStream() {
  /** @type {{service: string, token: string}} */
  const { service, token } = await (await fetch("session")).json();
  const stream = new EventSource(`${service}/v1/visitor/events?token=${token}`);
  stream.onmessage = ({ data }) => showZoneArticle(JSON.parse(data));
  // The stream also ends when its token expires, so each reconnection requests a new token.
  stream.onerror = () => {
    stream.close();
    scheduleReconnect();
  };
}

openEventStream().catch(scheduleReconnect);
