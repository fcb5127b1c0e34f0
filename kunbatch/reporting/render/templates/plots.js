// Draws each kind of plot with Plotly.
"use strict";

const BLUE = "#2563eb";
const GREY = "#9ca3af";
const RED = "#dc2626";
const INK = "#374151";
const GRID = "#eceef1";
const MAX_TICK_LENGTH = 22;
const MAX_TICKS = 40;

// Plotly interprets HTML tags in text, so names are escaped. It displays these entities as the original characters.
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const colours = (values) => values.map((value) => (value < 0 ? RED : BLUE));

// Returns a name that is short enough for a tick. It counts code points, so that no character is cut in half.
function shortened(name) {
  const characters = [...name];
  return characters.length > MAX_TICK_LENGTH ? `${characters.slice(0, MAX_TICK_LENGTH).join("")}…` : name;
}

// Returns an axis of positions, with the names as tick texts. On an axis of names, Plotly would take some names for
// numbers or dates, and would merge two names that are equal once shortened.
function namedAxis(names, maxTicks = MAX_TICKS) {
  const step = Math.ceil(names.length / maxTicks);
  const tickvals = [...names.keys()].filter((index) => index % step === 0);
  const ticktext = tickvals.map((index) => escaped(shortened(names[index])));
  return {
    tickvals, ticktext, range: [-0.5, names.length - 0.5], autotickangles: [0, -40, -90], ticklabeloverflow: "allow",
    automargin: true, showgrid: false, zeroline: false,
  };
}

// Draws or redraws a plot in the style that all plots share. Its title is the page's, as Plotly would not wrap one.
function draw(element, traces, layout) {
  const common = {
    width: element.clientWidth, height: element.clientHeight,
    font: { family: "system-ui, sans-serif", size: 11, color: INK },
    margin: { l: 44, r: 8, t: 20, b: 30 },
    yaxis: { gridcolor: GRID, zerolinecolor: GREY, automargin: true, tickformat: "~g" },
    showlegend: false,
  };
  return Plotly.react(element, traces, { ...common, ...layout }, { displayModeBar: false, showTips: false });
}

// Draws two running sums: the main one in blue, and the other in grey behind it.
function drawCurves(element, times, curves, names, tickformat) {
  const line = (name, y, color) => ({ name, x: times, y, mode: "lines", line: { color, width: 1.5 } });
  return draw(element, [line(names[1], curves[1], GREY), line(names[0], curves[0], BLUE)], {
    xaxis: { type: "date", gridcolor: GRID },
    yaxis: { gridcolor: GRID, zerolinecolor: GREY, automargin: true, tickformat },
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom", traceorder: "reversed" },
    showlegend: true, hovermode: "x",
  });
}

const drawCumulative = (element, score, times) => drawCurves(element, times, score.curves, ["rank IC", "IC"], "~g");
const drawReturns = (element, { curves }, times) => drawCurves(element, times, curves, ["net", "gross"], ".3~p");

function drawBars(element, names, values, layout, traceOptions) {
  const bars = {
    type: "bar", y: values, width: Math.min(0.7, names.length / 4), marker: { color: colours(values) },
    customdata: names.map(escaped), hovertemplate: "%{customdata}: %{y:.3~g}<extra></extra>", ...traceOptions,
  };
  return draw(element, [bars], { xaxis: namedAxis(names, 20), ...layout });
}

// Draws the mean label of each quantile, with a dotted line at the mean of all quantiles together.
function drawQuantiles(element, score) {
  const names = score.quantiles.map((_, index) => `q${index + 1}`);
  const mean = { type: "line", xref: "paper", x0: 0, x1: 1, y0: score.label_mean, y1: score.label_mean };
  const label = { text: "overall mean", textposition: score.quantiles[0] < score.quantiles.at(-1) ? "start" : "end" };
  const line = { color: INK, width: 1, dash: "dot" };
  const shapes = score.label_mean === null ? [] : [{ ...mean, line, label: { ...label, yanchor: "bottom" } }];
  return drawBars(element, names, score.quantiles, { shapes }, {});
}

// Draws each score's rank IC with two standard errors, and a star if it is significant. A partial score is hatched.
function drawRankIcs(element, names, scores, arePartial = []) {
  const values = scores.map((score) => score.rank_ic);
  // A standard error is the mean divided by its t-statistic.
  const errors = scores.map((score) => (score.rank_ic_t ? 2 * Math.abs(score.rank_ic / score.rank_ic_t) : null));
  const annotations = [...scores.keys()].filter((index) => scores[index].significant).map((index) => ({
    x: index, y: values[index] + Math.sign(values[index]) * errors[index], yshift: values[index] < 0 ? -11 : 3,
    text: "*", showarrow: false, font: { size: 16 },
  }));
  const pattern = { shape: scores.map((_, index) => (arePartial[index] ? "/" : "")), size: 5, solidity: 0.35 };
  return drawBars(element, names, values, { annotations }, {
    marker: { color: colours(values), pattern },
    error_y: { type: "data", array: errors, color: INK, thickness: 1, width: 3 },
    hovertext: scores.map((score) => `t ${score.rank_ic_t?.toFixed(2) ?? "-"}, ${score.times} times`),
    hovertemplate: "%{customdata}: %{y:.3~g}<br>%{hovertext}<extra></extra>",
  });
}

const drawDecay = (element, scores) => drawRankIcs(element, scores.map((score) => score.label), scores);

// Draws the rank IC in each group. If the groups are years, `timesPerYear` tells how many months each one covers.
function drawGroups(element, groups, timesPerYear) {
  const months = groups.map((group) => (timesPerYear ? Math.round((12 * group.times) / timesPerYear) : 12));
  const names = groups.map(({ group }, index) => (months[index] < 12 ? `${group} (${months[index]} mo)` : group));
  return drawRankIcs(element, names, groups, months.map((count) => count < 12));
}

function drawCorrelationMap(element, names, correlations) {
  const texts = names.map(escaped);
  const map = {
    type: "heatmap", z: correlations, zmin: -1, zmax: 1, colorscale: [[0, RED], [0.5, "#f9fafb"], [1, BLUE]],
    hovertext: texts.map((row) => texts.map((column) => `${row}<br>${column}`)), hoverongaps: false,
    hovertemplate: "%{hovertext}<br>%{z:.2f}<extra></extra>", texttemplate: names.length <= 12 ? "%{z:.2f}" : "",
    colorbar: { thickness: 10, outlinewidth: 0 },
  };
  const axis = { ...namedAxis(names), constrain: "domain" };
  element.style.height = `${Math.min(600, 140 + 30 * names.length)}px`;
  return draw(element, [map], {
    margin: { l: 8, r: 8, t: 10, b: 8 }, plot_bgcolor: "#d1d5db",
    xaxis: axis, yaxis: { ...axis, range: [names.length - 0.5, -0.5] },
  });
}
