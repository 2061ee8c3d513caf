// Builds the pages into the Python package, with the licence of every library that ends up in them.
import { createHash } from "node:crypto";
import { copyFileSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const OUT = "../src/netsharp/web/static";
const text = (path) => readFileSync(path, "utf8").replaceAll("\r\n", "\n");

// A test compares this with the sources, so that a bundle can't fall behind them.
function sourcesHash() {
  const own = readdirSync("src", { recursive: true }).filter((name) => name.includes("."));
  const paths = own.map((name) => `src/${name.replaceAll("\\", "/")}`).sort();
  const others = ["build.js", "package.json", "../src/netsharp/views/report.css"];
  return createHash("sha256")
    .update([...paths, ...others].map(text).join(""))
    .digest("hex");
}

function licences(inputs) {
  const packages = inputs.map((path) => path.match(/^node_modules\/(@[^/]+\/)?[^/]+/)?.[0]).filter(Boolean);
  return [...new Set(packages)].sort().map((folder) => {
    const { name, version, license } = JSON.parse(text(`${folder}/package.json`));
    return `${name} ${version} (${license})\n\n${text(`${folder}/LICENSE`).trim()}\n`;
  });
}

rmSync(OUT, { recursive: true, force: true });
const { metafile } = await build({
  entryPoints: { studio: "src/studio/main.jsx", serve: "src/serve.jsx" },
  outdir: OUT,
  bundle: true,
  minify: true,
  target: "es2022",
  jsx: "automatic",
  jsxImportSource: "preact",
  loader: { ".woff2": "file" },
  assetNames: "[name]",
  banner: { js: `/* Built from frontend/ (${sourcesHash()}). Its libraries are listed in licences.txt. */` },
  metafile: true,
  logLevel: "info",
});
for (const name of ["studio.html", "serve.html", "icon.svg"]) copyFileSync(`src/${name}`, `${OUT}/${name}`);
writeFileSync(`${OUT}/licences.txt`, licences(Object.keys(metafile.inputs)).join(`\n${"-".repeat(80)}\n\n`));
