// Makes the page interactive: sorts the table, filters the factors, switches labels, and draws plots on demand.
// A card is the <article> that holds one factor's plots.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const labelChoice = document.getElementById("label");
const filter = document.getElementById("filter");
const overviews = [...document.querySelectorAll(".for-label")];
const cards = [...document.querySelectorAll("article")];
const cardsInView = new Set();

// Maps each factor's name to its scores, one for each label. The factors are in the same order as `cards`.
const scoresByName = new Map();
for (const score of data.scores) {
  if (!scoresByName.has(score.factor)) scoresByName.set(score.factor, []);
  scoresByName.get(score.factor).push(score);
}
const names = [...scoresByName.keys()];
// The field `reach` holds a label's look-ahead.
const labelsByLookahead = [...data.labels.keys()].sort((a, b) => data.labels[a].reach - data.labels[b].reach);

// Draws a card's plots for the chosen label, unless they already show that label.
function drawCard(card) {
  if (card.dataset.drawn === String(labelChoice.selectedIndex)) return;
  const scores = scoresByName.get(names[card.dataset.factor]);
  const score = scores[labelChoice.selectedIndex];
  const [cumulative, quantiles, decay, groups] = card.querySelector(".plots").children;
  drawCumulative(cumulative, score, data.times);
  drawQuantiles(quantiles, score);
  drawDecay(decay, labelsByLookahead.map((label) => scores[label]));
  if (groups) drawGroups(groups, score, data.by);
  card.dataset.drawn = labelChoice.selectedIndex;
}

// Puts the cards in the same order as the rows of the visible table.
function reorderCards() {
  const rows = overviews[labelChoice.selectedIndex].querySelectorAll("tbody tr");
  document.getElementById("factors").append(...[...rows].map((row) => cards[row.dataset.factor]));
}

// Sorts a table by a column. The first click sorts names ascending and figures descending. The next click reverses.
function sortBy(heading) {
  const table = heading.closest("table");
  const column = heading.cellIndex;
  const isFigure = column > 0;
  const previousOrder = heading.getAttribute("aria-sort");
  const descending = previousOrder ? previousOrder === "ascending" : isFigure;
  const sign = descending ? -1 : 1;
  const key = (row) => {
    const value = parseFloat(row.cells[column].dataset.value.replace("inf", "Infinity"));
    return "byMagnitude" in heading.dataset ? Math.abs(value) : value;
  };
  const { compare } = new Intl.Collator("en", { numeric: true });
  const byName = (a, b) => sign * compare(names[a.dataset.factor], names[b.dataset.factor]);
  // Rows with an undefined figure come last in both directions.
  const byFigure = (a, b) => isNaN(key(a)) - isNaN(key(b)) || sign * (key(a) - key(b)) || 0;
  const body = table.tBodies[0];
  body.append(...[...body.rows].sort(isFigure ? byFigure : byName));
  for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  reorderCards();
}

// Shows only the factors whose names contain the filter's text: in the tables, the cards and the correlation map.
function applyFilter() {
  const matches = (name) => name.toLowerCase().includes(filter.value.trim().toLowerCase());
  for (const element of document.querySelectorAll("[data-factor]")) {
    element.hidden = !matches(names[element.dataset.factor]);
  }
  const map = document.getElementById("map");
  if (!map) return;
  const kept = [...data.correlationNames.keys()].filter((index) => matches(data.correlationNames[index]));
  map.hidden = kept.length === 0;
  if (map.hidden) return;
  const keptNames = kept.map((index) => data.correlationNames[index]);
  const keptCorrelations = kept.map((row) => kept.map((column) => data.correlations[row][column]));
  drawCorrelationMap(map, keptNames, keptCorrelations);
}

// Drawing hundreds of plots at once would stall the page, so a card is drawn only when it scrolls into view.
const observer = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    if (isIntersecting) cardsInView.add(target);
    else cardsInView.delete(target);
  }
  cardsInView.forEach(drawCard);
}, { rootMargin: "300px" });

labelChoice.addEventListener("change", () => {
  for (const [label, overview] of overviews.entries()) overview.hidden = label !== labelChoice.selectedIndex;
  reorderCards();
  cardsInView.forEach(drawCard);
});
filter.addEventListener("input", applyFilter);
for (const heading of document.querySelectorAll("th")) heading.addEventListener("click", () => sortBy(heading));
for (const card of cards) observer.observe(card);
applyFilter();
