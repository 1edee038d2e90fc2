// The report's data, and helpers shared by the other scripts.
// File names, labels and details are untrusted: they reach the DOM only as text nodes and properties.
const LABEL_COLOURS = new Map(Object.entries({
  angry: "#d62d20", disgust: "#9a6a2f", fearful: "#9149b8", sad: "#2f66c4", happy: "#2e9e5b",
  surprised: "#efb000", calm: "#7cc7c4", neutral: "#9aa6b5", bored: "#b5b077", uncertain: "#d8dde4",
}));
// The values of the Python enums of the same names, and of MIXED_SPEAKER.
const Status = Object.freeze({ OK: "ok", DUPLICATE: "duplicate" });
const Direction = Object.freeze({ WORSENING: "worsening", IMPROVING: "improving" });
const MIXED_SPEAKER = "mixed";

const findElement = (selector) => document.querySelector(selector);
const compareNames = new Intl.Collator(undefined, { numeric: true }).compare;
const config = JSON.parse(findElement("#config").textContent);
const calls = JSON.parse(findElement("#calls").textContent).map(([name, date, duration, details, rows]) => {
  const channels = rows.map((row) => {
    const channel = {};
    config.channelFields.forEach((field, index) => { channel[field] = row[index]; });
    channel.side = channel.channel == null ? "" : channel.speaker || `channel ${channel.channel}`;
    return channel;
  });
  return { name, date: date || null, day: date.slice(0, 10), duration, details, channels };
});

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function getColour(label) {
  return LABEL_COLOURS.get(label.toLowerCase()) ?? `hsl(${config.labels.indexOf(label) * 137} 55% 50%)`;
}

function createSwatch(label) {
  return createElement("span", { className: "swatch", style: `background: ${getColour(label)}` });
}

function formatTime(seconds) {
  if (seconds == null) return "";
  const formatField = (value) => String(Math.floor(value) % 60).padStart(2, "0");
  const minutes = seconds < 3600 ? Math.floor(seconds / 60) : `${Math.floor(seconds / 3600)}:${formatField(seconds / 60)}`;
  return `${minutes}:${formatField(seconds)}`;
}

const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// The inverse of _pack_segments in report.py. Only visible calls are unpacked, which keeps a large report fast.
function unpackSegments(channel) {
  const values = JSON.parse(`[${channel.segments ?? ""}]`);
  const segments = [];
  for (let offset = 0, end = 0; offset < values.length; offset += 4) {
    const [pause, duration, labelIndex, percent] = values.slice(offset, offset + 4);
    const start = end + pause;
    end = start + duration;
    const isWorst = channel.worst_start != null && Math.abs(start - 100 * channel.worst_start) < 1;
    segments.push({ index: segments.length, start: start / 100, end: end / 100, label: config.labels[labelIndex], percent, isWorst });
  }
  return segments;
}
