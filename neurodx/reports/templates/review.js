// The QC review page. User-supplied text is inserted only as text nodes, never as HTML.
const getElement = (id) => document.getElementById(id);
const { scans, scales } = JSON.parse(getElement("data").textContent);
const PREFETCH_COUNT = 3;
const FRAME_MS = 700;
let visibleScans = scans;
let currentScan = scans[0];
let showsOutlines = true;
let frameImages = [];
let frameIndex = 0;
let isFlickering = !matchMedia("(prefers-reduced-motion: reduce)").matches;
// The decisions made in this tab, each with the localStorage entry that it replaced.
const undoStack = [];

// localStorage has one entry per report path, scan and checksum, common to all tabs. Its fields are
// `choice`, `decidedAt`, `isSaved`, and `filed`: the rating in the decision files at that time.
const getStorageKey = (scan) => `neurodx ${location.pathname} ${scan.scan_id} ${scan.checksum}`;

function readEntry(scan) {
  const stored = JSON.parse(localStorage.getItem(getStorageKey(scan)));
  // Release 0.2.0 stored a pair.
  const entry = Array.isArray(stored) ? { choice: stored[0], filed: stored[1] } : stored;
  if (!entry || entry.filed === scan.decision) return entry;
  // The decision files have changed. They override a saved choice, but not an unsaved one.
  return entry.isSaved || entry.choice === scan.decision ? null : entry;
}

function writeEntry(scan, entry) {
  if (entry) localStorage.setItem(getStorageKey(scan), JSON.stringify(entry));
  else localStorage.removeItem(getStorageKey(scan));
  refreshScan(scan);
}

function refreshScan(scan) {
  scan.choice = readEntry(scan)?.choice ?? scan.decision;
  renderListRow(scan);
}

const buildEntry = (scan, choice) => ({ choice, filed: scan.decision, decidedAt: new Date().toISOString() });

function recordDecision(choice) {
  if (!currentScan) return;
  undoStack.push({ scan: currentScan, entry: readEntry(currentScan), choice: currentScan.choice });
  writeEntry(currentScan, buildEntry(currentScan, choice));
  moveSelection(choice ? 1 : 0);
}

function undoDecision() {
  if (!undoStack.length) return;
  const { scan, entry, choice } = undoStack.pop();
  // A saved decision can only be reverted by a later decision.
  writeEntry(scan, readEntry(scan)?.isSaved ? buildEntry(scan, choice) : entry);
  showScan(scan);
}

// Each export has a unique name and only this browser's decisions, so it overwrites no other.
function saveDecisions() {
  const now = new Date().toISOString();
  const table = [["scan_id", "decision", "checksum", "decided_at", "replaces"]];
  for (const scan of scans) {
    const entry = readEntry(scan);
    if (!entry) continue;
    const { choice, filed, decidedAt = now } = entry;
    table.push([scan.scan_id, choice, scan.checksum, decidedAt, filed]);
    writeEntry(scan, { choice, filed, decidedAt, isSaved: filed === scan.decision });
  }
  const name = `decisions-${now.replace(/[:.]/g, "-").slice(0, -1)}.tsv`;
  const text = table.map((cells) => cells.join("\t") + "\n");
  const href = URL.createObjectURL(new Blob(text, { type: "text/tab-separated-values" }));
  createElement("a", { href, download: name }).click();
  getElement("progress").textContent = `Now move the downloaded ${name} to this report's directory.`;
}

function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function setLabel(target, text, className = text) {
  Object.assign(target, { textContent: text, className });
}

function renderListRow(scan) {
  const [, flag, choice] = scan.row.children;
  setLabel(flag, scan.status === "review" ? "review" : scan.is_outlier ? "unusual" : "");
  setLabel(choice, scan.choice);
}

function renderMetric(value, { label, low, high, quantiles }) {
  const points = [value, low, high, ...quantiles].filter((point) => point !== null);
  const margin = (Math.max(...points) - Math.min(...points)) * 0.12 || 1;
  const [start, end] = [Math.min(...points) - margin, Math.max(...points) + margin];
  const toPercent = (point) => (100 * (point - start)) / (end - start);
  const createSegment = (className, from, to) =>
    createElement("i", { className, style: `left: ${toPercent(from)}%; width: ${toPercent(to) - toPercent(from)}%` });
  const bar = createElement("div", { className: "bar" });
  if (low !== null) bar.append(createSegment("out-of-range", start, low));
  if (high !== null) bar.append(createSegment("out-of-range", high, end));
  bar.append(createSegment("cohort-range", quantiles[0], quantiles[2]));
  if (value !== null) bar.append(createElement("i", { className: "dot", style: `left: ${toPercent(value)}%` }));
  const roundValue = (number) => Number(number.toPrecision(3));
  const limits = [low !== null && `under ${low}`, high !== null && `over ${high}`].filter(Boolean);
  const title = `Cohort: ${roundValue(quantiles[0])} to ${roundValue(quantiles[2])}, median ${roundValue(quantiles[1])}.`;
  const isExceeded = value !== null && (value < (low ?? -Infinity) || value > (high ?? Infinity));
  const properties = {
    className: isExceeded ? "exceeded" : "",
    title: limits.length ? `${title} Review if ${limits.join(" or ")}.` : title,
  };
  return createElement("div", properties, createElement("b", {}, value === null ? "n/a" : roundValue(value)), label, bar);
}

function showScan(scan) {
  if (currentScan) currentScan.row.ariaSelected = "false";
  currentScan = scan;
  const undecidedCount = scans.filter((item) => !item.choice).length;
  const reviewCount = scans.filter((item) => item.status === "review" && !item.choice).length;
  getElement("progress").textContent =
    `${visibleScans.indexOf(scan) + 1} of ${visibleScans.length} · ${undecidedCount} left (${reviewCount} to review)`;
  getElement("scan").hidden = !scan;
  if (!scan) return;
  scan.row.ariaSelected = "true";
  scan.row.scrollIntoView({ block: "nearest" });
  history.replaceState(null, "", `#${scan.scan_id}`);
  getElement("name").textContent = scan.scan_id;
  setLabel(getElement("status"), scan.status);
  if (scan.is_stale && !scan.choice) setLabel(getElement("decision"), "replaced since you passed it", "fail");
  else setLabel(getElement("decision"), scan.choice && `you said ${scan.choice}`, scan.choice);
  getElement("about").textContent = [scan.source, scan.metadata].filter(Boolean).join(" · ");
  getElement("reason").textContent = scan.reason.replace(/^./, (first) => (scan.frames.length ? first : first.toUpperCase())).replace(/[^.]$/, "$&.");
  const prefix = scan.is_outlier ? "Unusual for this cohort" : "Furthest from the cohort";
  setLabel(getElement("unusual"), scan.outlier_description && `${prefix}: ${scan.outlier_description}.`, scan.is_outlier ? "unusual" : "note");
  // Replace the element, so that the previous scan's image is not displayed while this one loads.
  const image = createElement("img", { id: "image", alt: `Overlays of ${scan.scan_id}`, hidden: !scan.overlay });
  if (scan.overlay) image.src = (!showsOutlines && scan.underlay) || scan.overlay;
  getElement("outlines").disabled = !scan.underlay;
  getElement("outlines").ariaPressed = String(showsOutlines && Boolean(scan.overlay));
  getElement("legend").hidden = scan.modality !== "T1w";
  getElement("image").replaceWith(image);
  getElement("frames").hidden = !scan.frames.length;
  // The images are retained while the series is shown, so that no frame waits for its file.
  frameImages = scan.frames.map(([src, caption]) => createElement("img", { id: "image", src, alt: caption }));
  showFrame(0);
  getElement("metrics").replaceChildren(...scan.qc_metrics.map((value, n) => renderMetric(value, scales[scan.modality][n])));
  for (const rating of ["pass", "fail"]) getElement(rating).ariaPressed = String(scan.choice === rating);
  for (const { overlay } of visibleScans.slice(visibleScans.indexOf(scan) + 1).slice(0, PREFETCH_COUNT)) {
    if (overlay) new Image().src = overlay;
  }
}

function showFrame(index) {
  if (!frameImages.length) return;
  frameIndex = index % frameImages.length;
  getElement("image").replaceWith(frameImages[frameIndex]);
  getElement("caption").textContent = `Visit ${frameIndex + 1} of ${frameImages.length}: ${frameImages[frameIndex].alt}`;
}

function setFlickering(value) {
  isFlickering = value;
  getElement("flicker").ariaPressed = String(value);
}

function moveSelection(step) {
  showScan(visibleScans[visibleScans.indexOf(currentScan) + step] ?? currentScan);
}

// The transform origin follows the pointer, so moving the pointer pans.
function setZoomOrigin({ clientX, clientY }) {
  const { left, top, width, height } = getElement("viewer").getBoundingClientRect();
  getElement("viewer").style.setProperty("--origin", `${(100 * (clientX - left)) / width}% ${(100 * (clientY - top)) / height}%`);
}

function applyFilter() {
  const query = getElement("search").value.toLowerCase();
  const matchesCategory = {
    all: () => true,
    flagged: (scan) => scan.status === "review" || scan.is_outlier,
    undecided: (scan) => !scan.choice,
    series: (scan) => scan.frames.length,
  }[getElement("category").value];
  const getSearchText = (scan) => [scan.scan_id, scan.source, scan.metadata, scan.reason].join(" ").toLowerCase();
  visibleScans = scans.filter((scan) => matchesCategory(scan) && getSearchText(scan).includes(query));
  getElement("list").replaceChildren();
  for (const scan of visibleScans) getElement("list").append(scan.row);
  showScan(visibleScans.includes(currentScan) ? currentScan : visibleScans[0]);
}

const ACTIONS = {
  pass: () => recordDecision("pass"),
  fail: () => recordDecision("fail"),
  undo: undoDecision,
  clear: () => recordDecision(""),
  outlines: () => ((showsOutlines = !showsOutlines), showScan(currentScan)),
  zoom: () => (getElement("zoom").ariaPressed = String(getElement("viewer").classList.toggle("zoomed"))),
  flicker: () => setFlickering(!isFlickering),
  visit: () => (setFlickering(false), showFrame(frameIndex + 1)),
  back: () => moveSelection(-1),
  next: () => moveSelection(1),
  save: saveDecisions,
};
const KEYS = {
  p: "pass", f: "fail", u: "undo", x: "clear", o: "outlines", z: "zoom", a: "flicker", v: "visit", s: "save",
  k: "back", arrowleft: "back", j: "next", arrowright: "next",
};

for (const [id, action] of Object.entries(ACTIONS)) getElement(id).addEventListener("click", action);
getElement("viewer").addEventListener("click", ACTIONS.zoom);
getElement("viewer").addEventListener("pointermove", setZoomOrigin);
window.addEventListener("storage", ({ key }) => {
  scans.filter((scan) => getStorageKey(scan) === key).forEach(refreshScan);
  showScan(currentScan);
});
getElement("search").addEventListener("input", applyFilter);
getElement("category").addEventListener("change", ({ target }) => (applyFilter(), target.blur()));
document.addEventListener("keydown", (event) => {
  const id = KEYS[event.key.toLowerCase()];
  if (event.target === getElement("search")) {
    if (event.key === "Enter") event.target.blur();
  } else if (id && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    // A key that is held down repeats navigation, but not decisions.
    if (!event.repeat || id === "next" || id === "back") ACTIONS[id]();
  }
});
setFlickering(isFlickering);
setInterval(() => isFlickering && showFrame(frameIndex + 1), FRAME_MS);

for (const scan of scans) {
  const cells = [createElement("span", {}, scan.scan_id), createElement("span"), createElement("span")];
  scan.row = createElement("div", { role: "option", title: scan.scan_id, onclick: () => showScan(scan) }, ...cells);
  // This also deletes an entry that the files have overridden.
  writeEntry(scan, readEntry(scan));
}
currentScan = scans.find((scan) => `#${scan.scan_id}` === location.hash) ?? scans.find((scan) => !scan.choice) ?? currentScan;
applyFilter();
