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

// Draws or redraws a plot in the style that all plots share.
function draw(element, title, traces, layout) {
  const common = {
    title: { text: title, x: 0, xref: "paper", y: 1, yanchor: "top", pad: { t: 14 }, font: { size: 13 } },
    font: { family: "system-ui, sans-serif", size: 11, color: INK },
    margin: { l: 48, r: 8, t: 34, b: 34 },
    yaxis: { gridcolor: GRID, zerolinecolor: GREY, automargin: true, tickformat: "~g" },
    showlegend: false,
  };
  const config = { responsive: true, displayModeBar: false, showTips: false };
  return Plotly.react(element, traces, { ...common, ...layout }, config);
}

function drawBars(element, title, names, values, layout = {}, traceOptions = {}) {
  const bars = {
    type: "bar", y: values, width: Math.min(0.7, names.length / 4), marker: { color: colours(values) },
    customdata: names.map(escaped), hovertemplate: "%{customdata}: %{y:.3~g}<extra></extra>", ...traceOptions,
  };
  return draw(element, title, [bars], { xaxis: namedAxis(names, 20), ...layout });
}

function drawCumulative(element, score, times) {
  const line = (name, y, color) => ({ name, x: times, y, mode: "lines", line: { color, width: 1.5 } });
  const [rankIc, ic] = score.curves;
  const traces = [line("IC", ic, GREY), line("rank IC", rankIc, BLUE)];
  const legend = { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom", traceorder: "reversed" };
  const xaxis = { type: "date", gridcolor: GRID };
  return draw(element, "Cumulative IC", traces, { xaxis, showlegend: true, legend, hovermode: "x" });
}

// Draws the mean label of each quantile, with a dotted line at the mean of all quantiles together.
function drawQuantiles(element, score) {
  const names = score.quantiles.map((_, index) => `q${index + 1}`);
  const mean = { type: "line", xref: "paper", x0: 0, x1: 1, y0: score.label_mean, y1: score.label_mean };
  const label = { text: "overall mean", textposition: score.quantiles[0] < score.quantiles.at(-1) ? "start" : "end" };
  const line = { color: INK, width: 1, dash: "dot" };
  const shapes = score.label_mean === null ? [] : [{ ...mean, line, label: { ...label, yanchor: "bottom" } }];
  return drawBars(element, "Mean label by quantile", names, score.quantiles, { shapes });
}

// Draws one factor's rank IC against each label. A standard error is the mean divided by its t-statistic.
function drawDecay(element, scores) {
  const errors = scores.map((score) => (score.rank_ic_t ? 2 * Math.abs(score.rank_ic / score.rank_ic_t) : 0));
  const error_y = { type: "data", array: errors, color: INK, thickness: 1 };
  const names = scores.map((score) => score.label);
  const values = scores.map((score) => score.rank_ic);
  return drawBars(element, "Decay: rank IC ± 2 standard errors", names, values, {}, { error_y });
}

function drawGroups(element, score, by) {
  const names = score.groups.map(([name]) => name);
  const values = score.groups.map(([, value]) => value);
  return drawBars(element, `Rank IC by ${escaped(by)}`, names, values);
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
  return draw(element, "", [map], {
    height: Math.min(600, 140 + 30 * names.length), margin: { l: 8, r: 8, t: 10, b: 8 }, plot_bgcolor: "#d1d5db",
    xaxis: axis, yaxis: { ...axis, range: [names.length - 0.5, -0.5] },
  });
}
