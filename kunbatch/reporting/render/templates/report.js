// Makes the page interactive. `view` says what is shown, the address mirrors it, and `render` makes the page match it.
// A card is the <article> that holds one factor's plots.
"use strict";

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

const data = JSON.parse(byId("data").textContent);
const labelNames = data.labels.map((label) => label.name);
const cards = all("article");
const cardsInView = new Set();
const numbers = new Map(data.names.map((name, number) => [name, number]));

// For each factor, by its number: its scores, one for each label, and its portfolio.
const scores = data.names.map(() => []);
for (const score of data.scores) scores[numbers.get(score.factor)].push(score);
const portfolios = [];
for (const portfolio of data.portfolios) portfolios[numbers.get(portfolio.factor)] = portfolio;
// The field `reach` holds a label's look-ahead.
const labelsByLookahead = [...data.labels.keys()].sort((a, b) => data.labels[a].reach - data.labels[b].reach);

const DEFAULT_LABEL = data.tradedLabel ?? labelNames[0];
const DEFAULT_SORT = data.tradedLabel === null ? "rank_ic_t" : "net_sharpe";
// A factor counts as being read once this many pixels of its card show below the bar.
const LEAST_SHOWN = 80;
const SETTLE_MILLISECONDS = 200;

let view;
// What the address names and this report lacks, in words.
let lacking = [];

const labelNumber = () => labelNames.indexOf(view.label);
const matches = (name, filter) => name.toLowerCase().includes((filter ?? "").trim().toLowerCase());
const cardOf = (name) => cards[numbers.get(name)];
const barHeight = () => document.querySelector("nav").offsetHeight;
const headingOf = (field) => all("th").find((heading) => heading.dataset.field === field);

// ---- Drawing

// Draws a card's plots, unless they already show the chosen label at the card's width.
function drawCard(card) {
  const drawn = `${labelNumber()} ${card.clientWidth}`;
  if (card.hidden || card.dataset.drawn === drawn) return;
  const own = scores[card.dataset.factor];
  const score = own[labelNumber()];
  const plot = (name) => card.querySelector(`figure > .${name}`);
  if (plot("returns")) drawReturns(plot("returns"), portfolios[card.dataset.factor], data.times);
  drawCumulative(plot("cumulative"), score, data.times);
  drawQuantiles(plot("quantiles"), score);
  drawDecay(plot("decay"), labelsByLookahead.map((label) => own[label]));
  if (plot("by-group")) drawGroups(plot("by-group"), score.groups, data.timesPerYear);
  card.dataset.drawn = drawn;
}

// Draws the correlations of the factors that match the filter, and of their near-duplicates.
function drawMap() {
  const map = byId("map");
  if (!map) return;
  const rows = [...data.correlationNames.keys()];
  const matching = rows.filter((row) => matches(data.correlationNames[row], view.filter));
  const wanted = new Set(matching.flatMap((row) => [row, ...data.nearDuplicates[row]]));
  const kept = rows.filter((row) => wanted.has(row));
  map.hidden = kept.length === 0;
  const drawn = `${map.clientWidth} ${kept}`;
  if (!map.clientWidth || map.dataset.drawn === drawn) return;
  const correlations = kept.map((row) => kept.map((column) => data.correlations[row][column]));
  drawCorrelationMap(map, kept.map((row) => data.correlationNames[row]), correlations);
  map.dataset.drawn = drawn;
}

// ---- Making the page match the view

// Returns the field to sort by and its direction. Unless the view says otherwise, names ascend and figures descend.
function sorting() {
  const field = view.sort ?? DEFAULT_SORT;
  return { field, order: view.order ?? (field === "factor" ? "ascending" : "descending") };
}

// Returns the factors' numbers in the order of the view.
function sortedFactors() {
  const { field, order } = sorting();
  const sign = order === "descending" ? -1 : 1;
  const factors = [...data.names.keys()];
  if (field === "factor") {
    const { compare } = new Intl.Collator("en", { numeric: true });
    return factors.sort((a, b) => sign * compare(data.names[a], data.names[b]));
  }
  const byMagnitude = "byMagnitude" in headingOf(field).dataset;
  const keys = factors.map((factor) => {
    const record = { ...scores[factor][labelNumber()], ...portfolios[factor] };
    // JSON cannot hold the infinite t of a constant IC, but that still has a p-value.
    if (field === "rank_ic_t" && record.rank_ic_t === null && record.p_value !== null) return Infinity;
    const value = record[field] ?? NaN;
    return byMagnitude ? Math.abs(value) : value;
  });
  // Factors with an undefined figure come last in both directions.
  return factors.sort((a, b) => isNaN(keys[a]) - isNaN(keys[b]) || sign * (keys[a] - keys[b]) || 0);
}

// Puts a parent's rows or cards in this order. Moving them would end a selection, so it is done only if necessary.
function reorder(parent, factors) {
  const children = all(":scope > [data-factor]", parent);
  if (children.every((child, index) => Number(child.dataset.factor) === factors[index])) return;
  const byFactor = new Map(children.map((child) => [Number(child.dataset.factor), child]));
  parent.append(...factors.map((factor) => byFactor.get(factor)));
}

function renderFilter() {
  const areShown = data.names.map((name) => matches(name, view.filter));
  for (const element of all("[data-factor]")) element.hidden = !areShown[element.dataset.factor];
  const shown = areShown.filter(Boolean).length;
  document.querySelector("main").hidden = shown === 0;
  byId("no-match").hidden = shown > 0;
  byId("no-match").querySelector("span").textContent = view.filter;
  const count = shown < data.names.length ? [`${shown} of ${data.names.length} factors`] : [];
  byId("status").textContent = [...lacking, ...count].join("; ");
}

// Gives each link the address of this view with another target. A link to a factor drops a filter that would hide it.
function renderLinks() {
  const addresses = data.names.map((factor) => {
    const filter = matches(factor, view.filter) ? view.filter : null;
    return addressOf({ ...view, factor, section: null, filter });
  });
  for (const link of all("[data-to-factor]")) link.href = addresses[link.dataset.toFactor];
  for (const link of all("[data-to-section]")) {
    link.href = addressOf({ ...view, factor: null, section: link.dataset.toSection });
  }
  byId("no-match").querySelector("a").href = addressOf({ ...view, filter: null });
}

function markFactor() {
  document.querySelector("article.current")?.classList.remove("current");
  cardOf(view.factor)?.classList.add("current");
}

function render() {
  byId("label").selectedIndex = labelNumber();
  byId("filter").value = view.filter ?? "";
  for (const [label, table] of all(".for-label").entries()) table.hidden = label !== labelNumber();
  for (const name of all("figcaption .label")) name.textContent = view.label;

  const { field, order } = sorting();
  for (const heading of all("th")) heading.ariaSort = heading.dataset.field === field ? order : null;
  const factors = sortedFactors();
  for (const parent of [...all("tbody"), byId("factors")]) reorder(parent, factors);

  renderFilter();
  renderLinks();
  markFactor();
  drawMap();
  cardsInView.forEach(drawCard);
}

// ---- Moving about

// Returns the name of the factor that is being read, or null. The view's own factor counts while its name shows.
function factorBeingRead() {
  const top = barHeight();
  const own = cardOf(view.factor)?.getBoundingClientRect();
  if (own?.height && own.top >= top - 1 && own.top < innerHeight - LEAST_SHOWN) return view.factor;
  const first = all("article:not([hidden])").find((card) => card.getBoundingClientRect().bottom > top + LEAST_SHOWN);
  return first && first.getBoundingClientRect().top < (top + innerHeight) / 2 ? data.names[first.dataset.factor] : null;
}

// Shows the view that the address describes. This serves opening the page, following a link, Back and Forward.
function showAddress() {
  view = viewInAddress();
  lacking = [];
  if (view.label && !labelNames.includes(view.label)) lacking.push(`this report has no label “${view.label}”`);
  if (view.factor && !numbers.has(view.factor)) lacking.push(`this report has no factor “${view.factor}”`);
  if (!labelNames.includes(view.label)) view.label = DEFAULT_LABEL;
  if (!numbers.has(view.factor)) view.factor = null;
  if (view.factor && !matches(view.factor, view.filter)) view.filter = null;
  if (!headingOf(view.sort)) view.sort = null;
  if (!["ascending", "descending"].includes(view.order)) view.order = null;
  render();

  const target = cardOf(view.factor) ?? all("section").find((section) => section.id === view.section);
  scrollTo(0, target ? scrollY + target.getBoundingClientRect().top - barHeight() : 0);
}

// Changes some fields of the view. The factor that is being read stays where it is on the screen.
function change(fields, { isNewEntry = false } = {}) {
  const factor = "factor" in fields ? null : factorBeingRead();
  const offset = () => cardOf(factor).getBoundingClientRect().top - barHeight();
  const before = factor === null ? 0 : offset();
  view = { ...view, factor, section: null, ...fields };
  if (factor !== null && !matches(factor, view.filter)) view.factor = null;
  lacking = [];
  history[isNewEntry ? "pushState" : "replaceState"](null, "", addressOf(view));
  render();
  if (view.factor !== null) scrollBy(0, offset() - before);
}

// A first click on a heading sorts by it, and each further click reverses the order.
function sortBy(field) {
  const now = sorting();
  const reversed = now.order === "ascending" ? "descending" : "ascending";
  change({ sort: field, order: field === now.field ? reversed : null, factor: null });
}

// Puts the factor that has been scrolled to in the address, so that a reload or Back returns to it.
function followReading() {
  const factor = factorBeingRead();
  if (factor === null || factor === view.factor) return;
  view = { ...view, factor, section: null };
  history.replaceState(null, "", addressOf(view));
  markFactor();
}

// Returns a function that calls `action` once it has not been called itself for a moment.
function onceSettled(action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, SETTLE_MILLISECONDS);
  };
}

// Drawing hundreds of plots at once would stall the page, so a card is drawn only when it scrolls into view.
const observer = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    if (isIntersecting) cardsInView.add(target);
    else cardsInView.delete(target);
  }
  cardsInView.forEach(drawCard);
}, { rootMargin: "300px" });
for (const card of cards) observer.observe(card);

byId("label").addEventListener("change", (event) => {
  change({ label: labelNames[event.target.selectedIndex] }, { isNewEntry: true });
});
byId("filter").addEventListener("input", (event) => change({ filter: event.target.value }));
for (const heading of all("th")) heading.addEventListener("click", () => sortBy(heading.dataset.field));
// A link to the current address fires no event of its own.
addEventListener("click", (event) => event.target.closest("a")?.hash === location.hash && showAddress());
addEventListener("hashchange", showAddress);
addEventListener("scroll", onceSettled(followReading));
addEventListener("resize", onceSettled(() => {
  drawMap();
  cardsInView.forEach(drawCard);
}));

// The cards' order depends on the view, so a position that the browser remembers may belong to another factor.
history.scrollRestoration = "manual";
showAddress();
