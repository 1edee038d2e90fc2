// The user's label corrections. They are in localStorage, so they survive a reload and the next run.
const STORAGE_KEY = `edge-ser corrections ${location.pathname}`;
let corrections = {};
let isStorageAvailable = true;

const getCorrectionKey = (channel, segment) => `${channel.url} ${channel.file_channel} ${segment.start}`;
const getCorrectedLabel = (channel, segment) => corrections[getCorrectionKey(channel, segment)]?.label;

function describeSegment(channel, segment) {
  const correctedLabel = getCorrectedLabel(channel, segment);
  return `${formatTime(segment.start)} ${segment.label} ${segment.percent}%${correctedLabel ? ` → ${correctedLabel}` : ""}`;
}

// Reloads before it applies `mutate`, because another tab may have changed the corrections.
function updateCorrections(mutate = () => {}) {
  try {
    if (isStorageAvailable) corrections = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? {};
  } catch {
    isStorageAvailable = false;
  }
  mutate();
  const count = Object.keys(corrections).length;
  try {
    if (count) localStorage.setItem(STORAGE_KEY, JSON.stringify(corrections));
    else localStorage.removeItem(STORAGE_KEY);
  } catch {
    isStorageAvailable = false;
  }
  findElement("#corrections").hidden = !count;
  findElement("#corrections span").textContent = [
    `${formatCount(count, "correction")} for train-ser.`,
    isStorageAvailable ? "" : "This browser will not keep them: download them before you leave.",
    location.protocol === "file:" ? "" : "Save the download beside report.html.",
  ].join(" ");
}

// An empty `label` removes the correction.
function setCorrection(channel, segment, label) {
  const key = getCorrectionKey(channel, segment);
  updateCorrections(() => {
    const { start, end } = segment;
    if (label) corrections[key] = { url: channel.url, start, end, channel: channel.file_channel, label, rawFormat: config.rawFormat };
    else delete corrections[key];
  });
}

// The path is absolute for a report opened from disk, and relative to the report for one from a server.
function getRecordingPath(url) {
  const { host, pathname } = new URL(url, location.href);
  const path = location.protocol === "file:" ? (host && `//${host}`) + pathname.replace(/^\/(?=\w:)/, "") : url;
  try {
    return decodeURIComponent(path);
  } catch {
    return path; // The name is not UTF-8. train-ser will report the file as missing.
  }
}

function buildManifest() {
  // As in calls.csv, a leading apostrophe stops a spreadsheet from evaluating text as a formula.
  const quoteCell = (text) => `"${text.replace(/^(?=\s*[-=+@])/, "'").replaceAll('"', '""')}"`;
  const rows = Object.values(corrections).map(({ url, start, end, channel, label, rawFormat }) =>
    [quoteCell(getRecordingPath(url)), start, end, channel, quoteCell(label), rawFormat && quoteCell(rawFormat)].join(","));
  return ["\ufeffpath,start,end,channel,label,raw_format", ...rows, ""].join("\n");
}

findElement("#download").onclick = () => {
  updateCorrections();
  const href = URL.createObjectURL(new Blob([buildManifest()], { type: "text/csv" }));
  createElement("a", { href, download: "corrections.csv" }).click();
};
findElement("#clear-corrections").onclick = () => {
  if (!confirm("Forget all corrections? Download them first if you need them.")) return;
  updateCorrections(() => { corrections = {}; });
  location.reload();
};
updateCorrections();
