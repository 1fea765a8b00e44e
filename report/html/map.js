// Ranks by steps: a cell's shade is one measure, and trouble has colours of its own.

const FINISHED = 1, BAD_LOSS = 2, BAD_NORM = 4, FAILED = 8, GAP = 16; // as in bisect/curves.h
const MEASURES = [
  { name: "Step time", at: 1, show: (seconds) => (seconds < 1 ? `${figure(seconds * 1000, 3)} ms` : `${figure(seconds, 3)} s`) },
  { name: "Loss", at: 2, show: (loss) => figure(loss) },
  { name: "Gradient norm", at: 3, show: (norm) => figure(norm) },
];
const TROUBLES = [
  { name: "not finite", colour: "--cause" },
  { name: "failed", colour: "--symptom" },
  { name: "stopped here", colour: "--doubt" },
  { name: "recording stopped", colour: "--soft" },
];

function rowsOf(story, view) {
  const size = view.ranks_per_row;
  return Array.from({ length: Math.ceil(story.ranks.length / size) }, (_, row) => story.ranks.slice(row * size, (row + 1) * size));
}

function troubleOf(story, view, ranks, bin, marks) {
  const first = view.first + bin * view.width, end = first + view.width;
  const isIll = story.status !== "finished" && story.status !== "running" && story.verdict.symptom?.kind !== "non_finite";
  const hasBadState = ranks.some((rank) => rank.bad_since !== null && rank.bad_since < end && first < rank.steps);
  const hasStopped = isIll && ranks.some((rank) => rank.steps >= first && rank.steps < end);
  return TROUBLES[marks & (BAD_LOSS | BAD_NORM) || hasBadState ? 0 : marks & FAILED ? 1 : marks & GAP ? 3 : hasStopped ? 2 : -1];
}

// One pixel for each cell, as an image: 30,000 rectangles would be slow to draw.
function paint(story, view, rows, measure, scale, seen) {
  const bins = view.loss.length;
  const canvas = h("canvas", { width: bins, height: rows.length });
  const pen = canvas.getContext("2d");
  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
  const [low, high, ...troubles] = ["--low", "--high", ...TROUBLES.map((each) => each.colour)].map(colour);
  view.cells.forEach((cell, at) => {
    const bin = at % bins, row = Math.floor(at / bins);
    const trouble = troubleOf(story, view, rows[row], bin, cell[0]);
    const dot = (style, opacity) => Object.assign(pen, { fillStyle: style, globalAlpha: opacity }).fillRect(bin, row, 1, 1);
    seen.add(trouble);
    if (trouble) return dot(troubles[TROUBLES.indexOf(trouble)], 1);
    if (cell[0] & FINISHED) dot(low, 1);
    if (measure && cell[measure.at] !== null) dot(high, 0.85 * scale.share(cell[measure.at]));
  });
  return canvas.toDataURL();
}

function rankLabel(ranks) {
  return ranks.length === 1 ? `rank ${ranks[0].rank}` : `ranks ${ranks[0].rank}-${ranks.at(-1).rank}`;
}

function rankMap(story, frame, measure, marks) {
  const { view } = frame, rows = rowsOf(story, view), top = 8;
  const pitch = Math.max(2, Math.min(22, Math.floor(260 / rows.length))), height = pitch * rows.length;
  const numbers = measure ? view.cells.map((cell) => cell[measure.at]).filter((number) => number !== null) : [];
  const scale = scaleOf(numbers.length ? numbers : [0]), seen = new Set();
  const href = paint(story, view, rows, measure, scale, seen);
  const stride = 2 ** Math.ceil(Math.log2(Math.max(1, 18 / pitch)));
  const dotOf = ({ step, rank, tone }) => {
    const row = rows.findIndex((ranks) => ranks.some((each) => each.rank === rank));
    return row >= 0 && svg("circle", { class: `dot ${tone}`, cx: frame.x(step), cy: top + (row + 0.5) * pitch, r: 6 });
  };
  const plot = svg(
    "svg",
    { height: top + height + 24, "aria-label": "Ranks by steps. The arrow keys read its cells." },
    svg("image", { href, x: LEFT, y: top, width: frame.span, height, preserveAspectRatio: "none" }),
    pitch >= 8 && rows.map((_, row) => svg("rect", { x: LEFT, y: top + row * pitch, width: frame.span, height: 1, fill: "var(--card)" })),
    rows.map((ranks, row) => row % stride === 0 && svg("text", { x: LEFT - 6, y: top + (row + 0.5) * pitch + 4, "text-anchor": "end" }, `rank ${ranks[0].rank}`)),
    stepAxis(frame, top + height + 18),
    marks.toReversed().map(dotOf),
  );
  const output = h("output");
  explore(plot, output, frame, { top, height, rows: rows.length }, (bin, row) => {
    const cell = view.cells[row * frame.bins + bin], number = measure ? cell[measure.at] : null;
    const parts = joined(number !== null && measure.show(number), troubleOf(story, view, rows[row], bin, cell[0])?.name);
    return `${rankLabel(rows[row])}, ${stepsOfBin(view, bin)}: ${parts || (cell[0] & FINISHED ? "finished" : "nothing")}`;
  });
  const swatch = (background, text) => h("span", h("i", { style: `background: ${background}` }), text);
  const extremes = numbers.length > 0 && [Math.min(...numbers), Math.max(...numbers)].map(measure.show);
  const legend = h(
    "div.legend.soft",
    extremes ? [swatch("var(--low)", `${measure.name.toLowerCase()} ${extremes[0]}`), swatch("var(--high)", extremes[1])] : swatch("var(--low)", "finished"),
    TROUBLES.filter((trouble) => seen.has(trouble)).map((trouble) => swatch(`var(${trouble.colour})`, trouble.name)),
    marks.map(({ tone, name }) => h(`span.tone.${tone}`, `● ${name}`)),
  );
  const merges = view.width > 1 || view.ranks_per_row > 1;
  const remark = merges && `a cell is the largest of ${counted(view.ranks_per_row, "rank")} × ${counted(view.width, "step")}`;
  return h("div.plot", { id: "map" }, h("h3", "Ranks by steps", h("span.soft", remark), output), plot, legend);
}
