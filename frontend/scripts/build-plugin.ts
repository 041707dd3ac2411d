// Writes the frontend half of the installable plugin into dist/, beside the binary.
import { cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';

const root = join(import.meta.dirname, '../..');
const dist = join(root, 'dist');

/** The modules that Grafana hands to a plugin. Bundling a second copy of one breaks hooks and themes. */
const external = ['react', 'rxjs', '@emotion/css', '@grafana/data', '@grafana/runtime', '@grafana/ui'];

mkdirSync(dist, { recursive: true });

await build({
  entryPoints: [join(root, 'frontend/src/module.ts')],
  outfile: join(dist, 'module.js'),
  bundle: true,
  minify: true,
  sourcemap: true,
  target: 'es2022',
  external,
  // Grafana loads AMD, which esbuild doesn't write: this wraps CommonJS in a `define`.
  format: 'cjs',
  banner: {
    js: `define(${JSON.stringify(external)},function(){"use strict";
const module={exports:{}},require=(name)=>arguments[${JSON.stringify(external)}.indexOf(name)];`,
  },
  footer: { js: 'return module.exports});' },
  logLevel: 'warning',
});

const version = /^version = "(.+)"$/m.exec(readFileSync(join(root, 'Cargo.toml'), 'utf8'))?.[1];
if (version === undefined) {
  throw new Error('Cargo.toml has no version for plugin.json');
}
const manifest = readFileSync(join(root, 'plugin.json'), 'utf8')
  .replace('%VERSION%', version)
  .replace('%TODAY%', new Date().toISOString().slice(0, 10));
writeFileSync(join(dist, 'plugin.json'), manifest);

for (const [from, to] of Object.entries({
  'frontend/src/img': 'img',
  dashboards: 'dashboards',
  docs: 'docs',
  LICENSE: 'LICENSE',
  'README.md': 'README.md',
})) {
  rmSync(join(dist, to), { recursive: true, force: true });
  cpSync(join(root, from), join(dist, to), { recursive: true });
}
