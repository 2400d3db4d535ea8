// What a browser spends its time on: parse markup into a tree, query it, change it, write it out.
const lines = require("fs").readFileSync("sample.txt", "utf8").trim().split("\n");
const page = lines.map((line, i) => `<p class="c${i % 7}"><b>${line.replace(" ", "</b> ")}</p>`).join("");

function parse(text) {
  const open = [{ tag: "html", children: [] }];
  for (const [, close, tag, name, words] of text.matchAll(/<(\/?)(\w+)(?: class="(\w+)")?>|([^<]+)/g)) {
    const node = words ? { words, children: [] } : { tag, name, children: [] };
    if (close) open.pop();
    else open.at(-1).children.push(node);
    if (tag && !close) open.push(node);
  }
  return open[0];
}

const select = (node, name) => (node.name === name ? [node] : node.children.flatMap((c) => select(c, name)));
const width = (node) => node.children.reduce((sum, c) => sum + width(c), node.words?.length ?? 0);

let total = 0;
for (let round = 0; round < 3; round++) {
  const tree = parse(page);
  for (const node of select(tree, `c${round}`)) node.children.reverse();
  total += width(JSON.parse(JSON.stringify(tree)));
}
console.log(total);
