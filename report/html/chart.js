// A curve over bins of steps, and the frame that it shares with the map.

const LEFT = 58, RIGHT = 12, LETTER_WIDTH = 7.2;

function roundTicks(low, high, most, smallest = 0) {
  const rough = (high - low) / most;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const stride = Math.max(smallest, unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough));
  const first = Math.ceil(low / stride);
  return Array.from({ length: Math.floor(high / stride) - first + 1 }, (_, at) => (first + at) * stride);
}

// Where steps lie across a plot. A step's own place is the middle of its share of the width.
function frameOf(view, width) {
  const steps = view.loss.length * view.width;
  const span = width - LEFT - RIGHT;
  return {
    view, width, span,
    bins: view.loss.length,
    x: (step) => LEFT + ((step + 0.5 - view.first) / steps) * span,
    holds: (step) => step >= view.first && step < view.first + steps,
    ticks: roundTicks(view.first, view.first + Math.max(steps - 1, 0.5), Math.max(2, span / 90), 1),
  };
}

function stepsOfBin(curve, bin) {
  const first = curve.first + bin * curve.width;
  return curve.width === 1 ? `step ${whole(first)}` : `steps ${whole(first)}-${whole(first + curve.width - 1)}`;
}

function stepAxis(frame, y) {
  const anchor = (step) => (frame.x(step) > frame.width - 30 ? "end" : "middle");
  return frame.ticks.map((step) => svg("text", { x: frame.x(step), y, "text-anchor": anchor(step) }, whole(step)));
}

// Each label has a line of its own, so that near steps stay legible.
function drawMarks(frame, marks, bottom, labelled) {
  return marks.map(({ step, tone, text }, at) => {
    const x = frame.x(step), y = labelled ? 12 + 15 * at : 0, isLate = x > frame.width / 2;
    const room = Math.min(frame.width, LETTER_WIDTH * text.length);
    const edge = isLate ? Math.max(x - 5, room) : Math.min(x + 5, frame.width - room);
    const label = svg("text", { x: edge, y, "text-anchor": isLate ? "end" : "start" }, text);
    return svg("g", { class: `mark ${tone}` }, svg("line", { x1: x, x2: x, y1: Math.max(0, y - 10), y2: bottom }), labelled && label);
  });
}

// Lets the pointer and the arrow keys pick a cell of a grid, which `describe` puts into words.
function explore(plot, output, frame, { top, height, rows }, describe) {
  const cursor = svg("rect", { class: "cursor", width: 0, height: height / rows });
  let bin = frame.bins - 1, row = 0;
  const move = (toBin, toRow) => {
    bin = Math.max(0, Math.min(frame.bins - 1, Math.floor(toBin)));
    row = Math.max(0, Math.min(rows - 1, Math.floor(toRow)));
    const width = frame.span / frame.bins;
    fill(cursor, [{ x: LEFT + bin * width, y: top + (row * height) / rows, width }]);
    output.textContent = describe(bin, row);
  };
  plot.addEventListener("pointermove", (event) => {
    const box = plot.getBoundingClientRect();
    move(((event.clientX - box.left - LEFT) / frame.span) * frame.bins, ((event.clientY - box.top - top) / height) * rows);
  });
  plot.addEventListener("focus", () => move(bin, row));
  plot.addEventListener("keydown", (event) => {
    const turns = rows > 1 && { ArrowUp: [bin, row - 1], ArrowDown: [bin, row + 1] };
    const to = { ArrowLeft: [bin - 1, row], ArrowRight: [bin + 1, row], Home: [0, row], End: [Infinity, row], ...turns }[event.key];
    if (!to) return;
    event.preventDefault();
    move(...to);
  });
  fill(plot, [{ tabindex: 0, role: "img" }, cursor]);
}

// Logarithmic where one spike would flatten the rest.
function scaleOf(numbers) {
  let low = Math.min(...numbers), high = Math.max(...numbers);
  if (low > 0 && high / low > 200) {
    const [from, to] = [Math.log10(low), Math.log10(high)];
    const ticks = roundTicks(from, to, 4, 1).map((power) => 10 ** power);
    return { isLog: true, ticks, share: (number) => (Math.log10(number) - from) / (to - from) };
  }
  const margin = high - low > Math.abs(high) * 1e-6 ? 0 : Math.abs(high) / 2 || 1;
  [low, high] = [low - margin, high + margin];
  return { isLog: false, ticks: roundTicks(low, high, 5), share: (number) => (number - low) / (high - low) };
}

function drawCurve(frame, curve, key, y, name) {
  let line = "", range = "", isOpen = false;
  curve[key].forEach(([low, mean, high], bin) => {
    const step = curve.first + bin * curve.width + (curve.width - 1) / 2, x = frame.x(step).toFixed(1);
    const isDrawn = mean !== null && frame.holds(step);
    if (isDrawn) line += isOpen ? `L${x} ${y(mean)}` : `M${x} ${y(mean)}h0`;
    if (isDrawn && high > low) range += `M${x} ${y(low)}V${y(high)}`;
    isOpen = isDrawn;
  });
  const thickness = Math.max(1.5, Math.min(6, frame.span / frame.bins));
  return [svg("path", { class: `range ${name}`, d: range, "stroke-width": thickness }), svg("path", { class: `curve ${name}`, d: line })];
}

function drawCrosses(frame, key, y) {
  const { view } = frame;
  const cross = (bin) => `M${frame.x(view.first + bin * view.width + (view.width - 1) / 2) - 3} ${y - 3}l6 6m0 -6l-6 6`;
  const d = view[key].map(([, , , bad], bin) => (bad ? cross(bin) : "")).join("");
  return [svg("path", { class: "crosses", d }), svg("text", { x: LEFT - 6, y: y + 4, "text-anchor": "end" }, "inf, NaN")];
}

function describeBin([low, mean, high, bad] = [null, null, null, 0]) {
  const finite = mean !== null && (high > low ? `${figure(mean)} (${figure(low)} to ${figure(high)})` : figure(mean, 7));
  return [finite, bad > 0 && `${whole(bad)} not finite`].filter(Boolean).join(", ") || "none";
}

const hasNumbers = (curve, key) => curve[key].some(([, mean, , bad]) => mean !== null || bad > 0);

function chart(frame, key, title, remark, marks, labelled) {
  const { view } = frame, { good } = view;
  const numbers = [view, good].flatMap((curve) => curve?.[key].flatMap(([low, , high]) => [low, high]) ?? []);
  const finite = numbers.filter((number) => number !== null);
  const scale = scaleOf(finite.length ? finite : [0]);
  const hasBad = view[key].some(([, , , bad]) => bad > 0);
  const top = 8 + (labelled ? 15 * marks.length : 0) + (hasBad ? 20 : 0), height = key === "loss" ? 130 : 96;
  const y = (number) => Number((top + height * (1 - scale.share(number))).toFixed(1));
  const plot = svg(
    "svg",
    { height: top + height + 24, "aria-label": `${title} over steps. The arrow keys read its values.` },
    finite.length > 0 && scale.ticks.map((tick) => [
      svg("line", { class: "grid", x1: LEFT, x2: LEFT + frame.span, y1: y(tick), y2: y(tick) }),
      svg("text", { x: LEFT - 6, y: y(tick) + 4, "text-anchor": "end" }, figure(tick, 6)),
    ]),
    stepAxis(frame, top + height + 20),
    drawMarks(frame, marks, top + height + 6, labelled),
    drawCurve(frame, view, key, y, "own"),
    good && drawCurve(frame, good, key, y, "other"),
    hasBad && drawCrosses(frame, key, top - 16),
  );
  const output = h("output");
  explore(plot, output, frame, { top, height, rows: 1 }, (bin) => {
    const twin = good?.[key][Math.floor((view.first + bin * view.width - good.first) / good.width)];
    return `${stepsOfBin(view, bin)}: ${describeBin(view[key][bin])}${good ? `; good run: ${describeBin(twin)}` : ""}`;
  });
  return h("div.plot", { id: key }, h("h3", title, h("span.soft", joined(remark, scale.isLog && "log scale")), output), plot);
}
