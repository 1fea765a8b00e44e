// What the sections share. The job's text enters the page only as text nodes, through these functions.

const PHASES = ["forward", "backward", "update", "data"];

function fill(node, children) {
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node || typeof child === "string" || typeof child === "number") node.append(child);
    else if (child) for (const [name, value] of Object.entries(child)) node.setAttribute(name, value);
  }
  return node;
}

// h("p.soft", {id: "x"}, "text", node). Children that are null or false are left out.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), [classes.length > 0 && { class: classes.join(" ") }, children]);
}

function svg(tag, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), children);
}

function section(id, title, tools, ...children) {
  return h("section", { id, "data-title": title }, h("div.heading", h("h2", title), tools), children);
}

// A row of buttons, of which one is pressed. It calls `choose` with the first at once.
function choice(label, names, choose) {
  const buttons = names.map((name) => h("button", { type: "button" }, name));
  const press = (index) => {
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === index));
    choose(index);
  };
  buttons.forEach((button, index) => button.addEventListener("click", () => press(index)));
  press(0);
  return names.length > 1 && h("div.choice", { role: "group", "aria-label": label }, buttons);
}

const whole = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const joined = (...parts) => parts.filter(Boolean).join(" · ");
const placeOf = (source) => (source ? `${source.file}:${source.line}` : "");
const whenOf = ({ step, rank }) => `step ${whole(step)}${rank === null ? "" : `, rank ${rank}`}`;
const firstLine = (text) => text.split("\n", 1)[0];

function figure(number, digits = 4) {
  const size = Math.abs(number);
  const rounded = Number(number.toPrecision(digits));
  return size !== 0 && (size >= 1e6 || size < 1e-3) ? rounded.toExponential().replace("+", "") : String(rounded);
}

function sourceLine(source) {
  return source && h("div.soft", h("code.place", placeOf(source)), " ", h("code", source.code));
}
