// Filtering, sorting and pagination. The state is saved in the history entry, for Back and reload.
const PAGE_SIZE = 50;
const DEFAULT_SORT = { sortField: "priority", descending: true };
const isUnscored = (channel) => channel.status !== Status.OK && channel.status !== Status.DUPLICATE;
// Keyed by the option values of #category.
const CATEGORY_FILTERS = {
  all: () => true,
  priority: (channels) => channels.some((channel) => channel.worth_hearing),
  worsening: (channels) => channels.some((channel) => channel.direction === Direction.WORSENING),
  unflagged: (channels) => !channels.some((channel) => channel.flag || isUnscored(channel)),
  flagged: (channels) => channels.some((channel) => channel.flag),
  unscored: (channels) => channels.some(isUnscored),
};
// Letters that Unicode does not decompose into a base letter and a diacritic.
const LETTER_FOLDINGS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ı: "i", ς: "σ" };

const controls = [...document.querySelectorAll("main input, main select")];
const view = { ...DEFAULT_SORT, pageIndex: 0 };
let selectedEntries = [];

// Removes letter case and diacritics.
const foldText = (text) => text.normalize("NFKD").toLowerCase()
  .replace(/[\u0300-\u036f]/g, "").replace(/[ßæœøłđıς]/g, (letter) => LETTER_FOLDINGS[letter]);

function containsWords(call, words) {
  call.searchText ??= foldText([call.name, ...call.details].join("\n"));
  return words.every((word) => call.searchText.includes(word));
}

// The maximum over channels, except that an ascending sort by trend uses the minimum.
function getSortKey({ call, channels }) {
  if (view.sortField in call) return call[view.sortField];
  const values = channels.map((channel) => channel[view.sortField]).filter((value) => value != null);
  if (!values.length) return null;
  return view.sortField === "trend" && !view.descending ? Math.min(...values) : Math.max(...values);
}

function applyFilters() {
  const side = findElement("#channel").value;
  const words = foldText(findElement("#search").value).split(/\s+/).filter(Boolean);
  const isInCategory = CATEGORY_FILTERS[findElement("#category").value];
  const searchResults = (words.length ? calls.filter((call) => containsWords(call, words)) : calls)
    .map((call) => ({ call, channels: side ? call.channels.filter((channel) => channel.side === side) : call.channels }));
  drawOverview(searchResults);
  const entries = filterByFacets(searchResults, facets);
  const omittedCount = entries.filter(({ channels }) => !channels.length).length;
  findElement("#omitted").textContent = omittedCount
    ? `Not shown: ${formatCount(omittedCount, "call")} with no side named ${side}, such as mono or failed recordings.`
    : "";
  selectedEntries = entries.filter(({ channels }) => channels.length && isInCategory(channels));
  findElement("#details").open ||= detailFacets.some(({ control }) => control.value);
}

function sortEntries() {
  for (const entry of selectedEntries) entry.key = getSortKey(entry);
  const compareKeys = view.sortField === "name" ? compareNames : (a, b) => (a > b) - (a < b);
  const sign = view.descending ? -1 : 1;
  // Entries without a key come last in both directions.
  selectedEntries.sort((a, b) => (a.key == null) - (b.key == null) || sign * compareKeys(a.key, b.key));
  const order = view.descending ? "descending" : "ascending";
  for (const heading of document.querySelectorAll("th[data-sort]")) {
    heading.ariaSort = heading.dataset.sort === view.sortField ? order : null;
  }
}

function showPage(pageIndex) {
  view.pageIndex = pageIndex * PAGE_SIZE < selectedEntries.length ? pageIndex : 0;
  const startIndex = view.pageIndex * PAGE_SIZE;
  const entries = selectedEntries.slice(startIndex, startIndex + PAGE_SIZE);
  const detailColumns = rankedFacets.map(({ column }) => column);
  const table = findElement("table");
  for (const body of [...table.tBodies]) body.remove();
  table.append(...entries.map(({ call, channels }) => createCallBody(call, channels, detailColumns)));
  findElement("#position").textContent = entries.length
    ? `${startIndex + 1} to ${startIndex + entries.length} of ${selectedEntries.length}`
    : "No call matches";
  findElement("#previous").disabled = startIndex === 0;
  findElement("#next").disabled = startIndex + PAGE_SIZE >= selectedEntries.length;
  history.replaceState({ view, values: Object.fromEntries(controls.map(({ id, value }) => [id, value])) }, "");
}

function setControlValues(targets, valuesById) {
  for (const control of targets) {
    control.value = valuesById[control.id] ?? "";
    if (control.selectedIndex < 0) control.selectedIndex = 0;
  }
}

function refreshList(pageIndex = 0) {
  applyFilters();
  sortEntries();
  showPage(pageIndex);
}

for (const heading of document.querySelectorAll("th[data-sort]")) {
  heading.onclick = () => {
    const field = heading.dataset.sort;
    view.descending = field === view.sortField ? !view.descending : field !== "name";
    view.sortField = field;
    refreshList();
  };
}
for (const [selector, step] of [["#previous", -1], ["#next", 1]]) {
  findElement(selector).onclick = () => {
    showPage(view.pageIndex + step);
    findElement("table").scrollIntoView();
  };
}
findElement("main").oninput = ({ target }) => {
  if (target.id === "category") {
    if (target.value === Direction.WORSENING) Object.assign(view, { sortField: "trend", descending: true });
    else if (view.sortField === "trend") Object.assign(view, DEFAULT_SORT);
  }
  refreshList();
};
findElement("#reset").onclick = () => {
  setControlValues(controls.filter((control) => control !== groupSelect), {});
  Object.assign(view, DEFAULT_SORT);
  refreshList();
};

const sides = new Set();
for (const { channels } of calls) {
  for (const { side, status } of channels) if (status === Status.OK) sides.add(side);
}
for (const side of [...sides].sort(compareNames)) findElement("#channel").append(new Option(`Only ${side}`, side));
findElement("#legend").append(...config.labels.map((label) => createElement("li", {}, createSwatch(label), label)));
Object.assign(view, history.state?.view);
setControlValues(controls, history.state?.values ?? {});
refreshList(view.pageIndex);
