// What the page does: sorting, filtering, the choice of label, and drawing what comes into view.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const labelChoice = document.getElementById("label"), filter = document.getElementById("filter");
const overviews = [...document.querySelectorAll(".for-label")], cards = [...document.querySelectorAll("article")];
const inView = new Set();

// In the order of the cards, each with its scores by label.
const scoresByName = new Map();
for (const score of data.scores) scoresByName.set(score.factor, [...(scoresByName.get(score.factor) ?? []), score]);
const names = [...scoresByName.keys()];
const byReach = [...data.labels.keys()].sort((a, b) => data.labels[a].reach - data.labels[b].reach);

function drawCard(card) {
  if (card.dataset.drawn === String(labelChoice.selectedIndex)) return;
  const scores = scoresByName.get(names[card.dataset.factor]), score = scores[labelChoice.selectedIndex];
  const [cumulative, quantiles, decay, groups] = card.querySelector(".plots").children;
  drawCumulative(cumulative, score, data.times);
  drawQuantiles(quantiles, score);
  drawDecay(decay, byReach.map((label) => scores[label]));
  if (groups) drawGroups(groups, score, data.by);
  card.dataset.drawn = labelChoice.selectedIndex;
}

function followOverview() {
  const rows = overviews[labelChoice.selectedIndex].querySelectorAll("tbody tr");
  document.getElementById("factors").append(...[...rows].map((row) => cards[row.dataset.factor]));
}

function sortBy(heading) {
  const table = heading.closest("table"), column = heading.cellIndex, was = heading.getAttribute("aria-sort");
  const descending = was ? was === "ascending" : column > 0, sign = descending ? -1 : 1;
  const size = (row) => {
    const value = parseFloat(row.cells[column].dataset.value.replace("inf", "Infinity"));
    return "eitherSign" in heading.dataset ? Math.abs(value) : value;
  };
  const { compare } = new Intl.Collator("en", { numeric: true });
  const byName = (a, b) => sign * compare(names[a.dataset.factor], names[b.dataset.factor]);
  // Those without a figure come last either way.
  const bySize = (a, b) => isNaN(size(a)) - isNaN(size(b)) || sign * (size(a) - size(b)) || 0;
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort(column ? bySize : byName));
  for (const each of table.querySelectorAll("th")) each.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  followOverview();
}

function applyFilter() {
  const matches = (name) => name.toLowerCase().includes(filter.value.trim().toLowerCase());
  for (const each of document.querySelectorAll("[data-factor]")) each.hidden = !matches(names[each.dataset.factor]);
  const map = document.getElementById("map");
  const kept = [...data.alike.keys()].filter((place) => matches(data.alike[place]));
  if (!map || (map.hidden = !kept.length)) return;
  drawMap(map, kept.map((row) => data.alike[row]), kept.map((row) => kept.map((column) => data.likeness[row][column])));
}

// Hundreds of plots at once would stall the page.
const watcher = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) isIntersecting ? inView.add(target) : inView.delete(target);
  inView.forEach(drawCard);
}, { rootMargin: "300px" });

labelChoice.addEventListener("change", () => {
  overviews.forEach((each, label) => (each.hidden = label !== labelChoice.selectedIndex));
  followOverview();
  inView.forEach(drawCard);
});
filter.addEventListener("input", applyFilter);
for (const heading of document.querySelectorAll("th")) heading.addEventListener("click", () => sortBy(heading));
cards.forEach((card) => watcher.observe(card));
applyFilter();
