// Bar charts of the fraction of high-priority calls, by day and by a detail. Clicking a bar filters the list.
const MAX_FACET_VALUES = 1000;
const PREFERRED_HEADINGS = [/queue/i, /team|agent|operator/i, /^(dst|did)$/i];
const MISSING_VALUE = "(none)";

const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

// A facet is a filter control and a function that returns a call's value for it.
function createFacet(control, getValue, compareValues = compareNames, maxValues = MAX_FACET_VALUES) {
  const distinctValues = [...new Set(calls.map(getValue))];
  const values = distinctValues.length <= maxValues ? distinctValues.sort(compareValues) : [];
  for (const value of values) control.append(new Option(value, value));
  return { control, getValue, valueCount: values.length };
}

const dayFacet = createFacet(findElement("#day"), (call) => call.day || MISSING_VALUE, (a, b) => compareNames(b, a), Infinity);
const detailFacets = config.detailColumns.map((heading, column) => {
  const properties = { id: `detail-${column}`, ariaLabel: heading, autocomplete: "off" };
  const control = createElement("select", properties, new Option(`Any ${heading}`, ""));
  return { heading, column, ...createFacet(control, (call) => call.details[column] || MISSING_VALUE) };
}).filter(({ valueCount }) => valueCount);
const facets = [dayFacet, ...detailFacets];

// Preferred headings come first, then columns with few distinct values. Constant columns come last.
function getFacetRank({ heading, valueCount }) {
  const preference = PREFERRED_HEADINGS.findIndex((pattern) => pattern.test(heading));
  if (preference >= 0) return preference - PREFERRED_HEADINGS.length;
  return valueCount > 1 ? valueCount : Number.MAX_SAFE_INTEGER;
}

const groupSelect = findElement("#group");
const rankedFacets = [...detailFacets].sort((a, b) => getFacetRank(a) - getFacetRank(b));
for (const { heading, column } of rankedFacets) groupSelect.append(new Option(heading, column));
findElement("#details div").append(...detailFacets.map(({ control }) => control));
findElement("#details").hidden = findElement("#grouped").hidden = !detailFacets.length;

// An entry is a call with the channels that the side filter selects.
function filterByFacets(entries, selectedFacets) {
  const conditions = selectedFacets.map(({ control, getValue }) => [control.value, getValue]).filter(([value]) => value);
  return entries.filter(({ call }) => conditions.every(([value, getValue]) => getValue(call) === value));
}

// A chart ignores its own facet's filter, so that the selected bar can be compared with the others.
function drawBars(container, facet, entries, compareGroups) {
  const groupsByValue = new Map();
  for (const { call, channels } of filterByFacets(entries, facets.filter((other) => other !== facet))) {
    if (channels.every((channel) => channel.priority == null)) continue;
    const value = facet.getValue(call);
    if (!groupsByValue.has(value)) groupsByValue.set(value, { value, priorityCount: 0, callCount: 0 });
    const group = groupsByValue.get(value);
    group.callCount += 1;
    if (channels.some((channel) => channel.worth_hearing)) group.priorityCount += 1;
  }
  const groups = [...groupsByValue.values()].sort(compareGroups).slice(0, MAX_FACET_VALUES);
  const maxFraction = Math.max(...groups.map(({ priorityCount, callCount }) => priorityCount / callCount), 0);
  container.style.setProperty("--max-fraction", maxFraction || 1);
  container.replaceChildren(...groups.map(({ value, priorityCount, callCount }) => {
    const isSelected = facet.control.value === value;
    const fraction = priorityCount / callCount;
    const caption = `${formatPercent(fraction)}\n(${priorityCount} of ${callCount})`;
    const button = createElement("button", { ariaPressed: String(isSelected), title: `${value}: ${caption}`, tabIndex: -1 },
      createElement("span", {}, value),
      createElement("span", { className: "track" }, createElement("i", { style: `--fraction: ${fraction}` })),
      createElement("span", {}, caption));
    button.onclick = () => {
      facet.control.value = isSelected ? "" : value;
      facet.control.dispatchEvent(new Event("input", { bubbles: true }));
    };
    return button;
  }));
  return { values: groups.map(({ value }) => value), maxFraction };
}

function drawOverview(entries) {
  const { values: days, maxFraction } = drawBars(findElement("#by-day"), dayFacet, entries, (a, b) => compareNames(b.value, a.value));
  findElement("#day-range").textContent = days.length > 1
    ? `${days.length} days with calls, ${days.at(-1)} to ${days[0]}. The highest share is ${formatPercent(maxFraction)}.`
    : "";
  const groupFacet = rankedFacets[groupSelect.selectedIndex];
  const compareFractions = (a, b) => b.priorityCount / b.callCount - a.priorityCount / a.callCount || b.callCount - a.callCount;
  if (groupFacet) drawBars(findElement("#by-detail"), groupFacet, entries, compareFractions);
}
