// How each plot is drawn.
"use strict";

const BLUE = "#2563eb", GREY = "#9ca3af", RED = "#dc2626", GRID = "#eceef1";
const LONGEST_TICK = 22, MOST_TICKS = 40;

// Plotly reads tags in its text, and turns these entities back into their characters.
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const colours = (values) => values.map((value) => (value < 0 ? RED : BLUE));

// Positions stand in for the names, so that none is taken for a number or a date, or merged with a shortened twin.
function namedAxis(names, most = MOST_TICKS) {
  const tickvals = [...names.keys()].filter((place) => place % Math.ceil(names.length / most) === 0);
  const short = ([...text]) => text.slice(0, LONGEST_TICK).join("") + (text.length > LONGEST_TICK ? "…" : "");
  const ticktext = tickvals.map((place) => escaped(short(names[place])));
  return {
    tickvals, ticktext, range: [-0.5, names.length - 0.5], autotickangles: [0, -40, -90], ticklabeloverflow: "allow",
    automargin: true, showgrid: false, zeroline: false,
  };
}

function draw(element, title, traces, layout) {
  const common = {
    title: { text: title, x: 0, xref: "paper", y: 1, yanchor: "top", pad: { t: 14 }, font: { size: 13 } },
    font: { family: "system-ui, sans-serif", size: 11, color: "#374151" },
    margin: { l: 48, r: 8, t: 34, b: 34 },
    yaxis: { gridcolor: GRID, zerolinecolor: GREY, automargin: true, tickformat: "~g" },
    showlegend: false,
  };
  const config = { responsive: true, displayModeBar: false, showTips: false };
  return Plotly.react(element, traces, { ...common, ...layout }, config);
}

function drawBars(element, title, names, values, layout = {}, extras = {}) {
  const bars = {
    type: "bar", y: values, width: Math.min(0.7, names.length / 4), marker: { color: colours(values) },
    customdata: names.map(escaped), hovertemplate: "%{customdata}: %{y:.3~g}<extra></extra>", ...extras,
  };
  return draw(element, title, [bars], { xaxis: namedAxis(names, 20), ...layout });
}

function drawCumulative(element, score, times) {
  const line = (name, y, color) => ({ name, x: times, y, mode: "lines", line: { color, width: 1.5 } });
  const traces = [line("IC", score.curves[1], GREY), line("rank IC", score.curves[0], BLUE)];
  const legend = { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom", traceorder: "reversed" };
  const xaxis = { type: "date", gridcolor: GRID };
  return draw(element, "Cumulative IC", traces, { xaxis, showlegend: true, legend, hovermode: "x" });
}

function drawQuantiles(element, score) {
  const names = score.quantiles.map((_, place) => `q${place + 1}`);
  const mean = { type: "line", xref: "paper", x0: 0, x1: 1, y0: score.label_mean, y1: score.label_mean };
  const label = { text: "all", textposition: score.quantiles[0] < score.quantiles.at(-1) ? "start" : "end" };
  const line = { color: "#374151", width: 1, dash: "dot" };
  const shapes = score.label_mean === null ? [] : [{ ...mean, line, label: { ...label, yanchor: "bottom" } }];
  return drawBars(element, "Mean label by quantile", names, score.quantiles, { shapes });
}

function drawDecay(element, scores) {
  const errors = scores.map((each) => (each.rank_ic_t ? 2 * Math.abs(each.rank_ic / each.rank_ic_t) : 0));
  const error_y = { type: "data", array: errors, color: "#374151", thickness: 1 };
  const names = scores.map((each) => each.label), values = scores.map((each) => each.rank_ic);
  return drawBars(element, "Decay: rank IC ± 2 standard errors", names, values, {}, { error_y });
}

function drawGroups(element, score, by) {
  const names = score.groups.map(([name]) => name), values = score.groups.map(([, value]) => value);
  return drawBars(element, `Rank IC by ${escaped(by)}`, names, values);
}

function drawMap(element, names, correlations) {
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
