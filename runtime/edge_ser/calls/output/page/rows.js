// The table rows of one call.
const TIMELINE_WIDTH_PIXELS = 1200;
const MAX_INLINE_DETAILS = 2;
const TREND_SENTENCES = { [Direction.WORSENING]: " It gets worse.", [Direction.IMPROVING]: " It gets better." };

const formatScore = (score) => score?.toFixed(2) ?? "";

// The channel by which a call is ranked.
function getTopChannel(channels) {
  return channels.reduce((top, channel) => ((channel.priority ?? -1) > (top.priority ?? -1) ? channel : top));
}

function explainPriority(channel) {
  if (channel.priority == null) return "";
  const secondsByLabel = new Map();
  for (const { label, start, end } of unpackSegments(channel)) {
    if (config.negativeLabels.includes(label)) secondsByLabel.set(label, (secondsByLabel.get(label) ?? 0) + end - start);
  }
  const subject = channel.speaker === MIXED_SPEAKER ? "the talk" : channel.side;
  const durations = [...secondsByLabel].sort((a, b) => b[1] - a[1])
    .map(([label, seconds]) => `${label} for ${Math.ceil(seconds)}\u00a0s`).join(" and ");
  const trend = TREND_SENTENCES[channel.direction] ?? "";
  if (channel.worth_hearing) {
    const predicate = durations ? `sounds ${durations}` : `leans towards ${config.criterion}`;
    return `Worth hearing: ${subject} ${predicate}, most at ${formatTime(channel.worst_start)}.${trend}`;
  }
  const predicate = durations ? `sounds ${durations} only` : `never sounds clearly ${config.criterion}`;
  return `Routine: ${subject} ${predicate}.${trend}`;
}

function createTimeline(call, channel, segments, redrawRows) {
  const canvas = createElement("canvas", { width: TIMELINE_WIDTH_PIXELS, height: 1, tabIndex: -1 });
  const context = canvas.getContext("2d");
  const pixelsPerSecond = TIMELINE_WIDTH_PIXELS / call.duration;
  for (const segment of segments) {
    context.fillStyle = getColour(getCorrectedLabel(channel, segment) ?? segment.label);
    context.fillRect(segment.start * pixelsPerSecond, 0, Math.max((segment.end - segment.start) * pixelsPerSecond, 1), 1);
  }
  const findNearestSegment = (event) => {
    const time = (event.offsetX / canvas.clientWidth) * call.duration;
    const getDistance = (segment) => Math.max(segment.start - time, time - segment.end);
    return segments.reduce((nearest, segment) => (getDistance(segment) < getDistance(nearest) ? segment : nearest));
  };
  canvas.onmousemove = (event) => { canvas.title = describeSegment(channel, findNearestSegment(event)); };
  canvas.onclick = (event) => playSegment(call, channel, findNearestSegment(event), redrawRows);
  return canvas;
}

function createQuarterBars({ quarter_negativities: negativities }) {
  const bars = negativities.map((negativity) => createElement("i", { style: `height: ${100 * negativity}%` }));
  const title = negativities.map((negativity) => formatScore(negativity) || "no speech").join(", ");
  return createElement("span", { className: "quarters", title }, ...bars);
}

function createWorstCell(call, channel, segment, redrawRows) {
  const cell = createElement("td", {});
  const hasAudio = channel.playable || channel.clip_url;
  if (segment) {
    const button = createElement("button", { className: "worst", onclick: () => playSegment(call, channel, segment, redrawRows) });
    button.append(hasAudio ? "▸ " : "", formatTime(segment.start));
    button.ariaLabel = `${hasAudio ? "Play" : "Select"} the worst segment, at ${formatTime(segment.start)}`;
    cell.append(button);
  }
  if (!channel.playable) {
    const title = "Browsers cannot play this format or audio track, or cannot seek in it exactly. ser-score --clips makes the worst segment playable.";
    cell.append(createElement("span", { className: "unplayable", title }, hasAudio ? "clip only" : "cannot play"));
  }
  return cell;
}

function createChannelCells(call, channel, isTopChannel, redrawRows) {
  const flags = channel.flag.split(" ").filter(Boolean).flatMap((flag) =>
    [" ", createElement("span", { className: "flag", title: channel.reason }, flag.replaceAll("_", " "))]);
  const sideCell = createElement("td", { className: "side" }, channel.side, ...flags);
  if (channel.status !== Status.OK) {
    return [sideCell, createElement("td", { colSpan: 6, className: `note ${channel.status}` }, channel.reason)];
  }
  const segments = unpackSegments(channel);
  const priorityCell = createElement("td", { className: "number" }, formatScore(channel.priority));
  priorityCell.classList.toggle("top-channel", isTopChannel);
  priorityCell.classList.toggle("high-priority", Boolean(channel.worth_hearing));
  return [
    sideCell,
    priorityCell,
    createElement("td", { className: "number wide" }, formatScore(channel.negativity)),
    createElement("td", { className: "wide" }, channel.priority == null ? "" : createQuarterBars(channel), channel.direction ?? ""),
    createElement("td", { className: "number wide" }, formatTime(channel.talk_time)),
    createWorstCell(call, channel, segments.find((segment) => segment.isWorst), redrawRows),
    createElement("td", { className: "timeline wide" }, createTimeline(call, channel, segments, redrawRows)),
  ];
}

function formatDetails(call, columns) {
  return columns.filter((column) => call.details[column])
    .map((column) => `${config.detailColumns[column]}: ${call.details[column]}`).join(" · ");
}

function createSegmentRow(call, channels, redrawRows) {
  const sections = channels.flatMap((channel) => [
    createElement("p", {}, [channel.side, channel.reason].filter(Boolean).join(": ")),
    createElement("div", {}, ...unpackSegments(channel).map((segment) =>
      createElement("button", { onclick: () => playSegment(call, channel, segment, redrawRows) },
        createSwatch(getCorrectedLabel(channel, segment) ?? segment.label), describeSegment(channel, segment)))),
  ]);
  const details = [call.date, formatDetails(call, [...config.detailColumns.keys()])].filter(Boolean).join(" · ");
  const cell = createElement("td", { colSpan: 10, className: "segments" }, createElement("p", {}, details), ...sections);
  return createElement("tr", {}, cell);
}

// `detailColumns` holds column indices, the most informative first.
function createCallBody(call, channels, detailColumns) {
  const body = createElement("tbody", {});
  const topChannel = getTopChannel(channels);
  const nameButton = createElement("button", { className: "name", ariaExpanded: "false" }, call.name);
  const drawRows = () => {
    const rows = channels.map((channel) =>
      createElement("tr", {}, ...createChannelCells(call, channel, channel === topChannel, drawRows)));
    const captions = [explainPriority(topChannel), formatDetails(call, detailColumns.slice(0, MAX_INLINE_DETAILS))];
    const rowSpan = rows.length;
    rows[0].prepend(
      createElement("td", { className: "call", rowSpan }, nameButton, ...captions.map((text) => createElement("p", {}, text))),
      createElement("td", { className: "wide", rowSpan }, call.date?.slice(0, 16) ?? ""),
      createElement("td", { className: "number wide", rowSpan }, formatTime(call.duration)),
    );
    if (nameButton.ariaExpanded === "true") rows.push(createSegmentRow(call, channels, drawRows));
    body.replaceChildren(...rows);
  };
  nameButton.onclick = () => {
    nameButton.ariaExpanded = String(nameButton.ariaExpanded === "false");
    drawRows();
    nameButton.focus();
  };
  drawRows();
  return body;
}
