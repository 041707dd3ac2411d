// Bundles pages that run on Grafana's packages: their scripts, and the index.html that names them.
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { build, type BuildOptions, type Metafile, type Plugin } from 'esbuild';

const frontend = join(import.meta.dirname, '..');
export const MODULES = join(frontend, 'node_modules');

/** @grafana/plugin-compat imports names that only some Grafanas have, which esbuild allows only from CommonJS. */
const optionalImports: Plugin = {
  name: 'optional-imports',
  setup(bundler) {
    const namespace = 'optional';
    bundler.onResolve({ filter: /^@grafana\/runtime/ }, ({ path, importer }) =>
      importer.includes('plugin-compat') ? { path, namespace } : undefined,
    );
    bundler.onLoad({ filter: /./, namespace }, ({ path }) => ({
      contents: `module.exports = require('./@grafana/runtime/dist/esm/${path.split('/')[2] ?? 'index'}.mjs');`,
      resolveDir: MODULES,
    }));
  },
};

/** Monaco comes with some eighty languages. The editors need its SQL, and bring their own PromQL. */
const onlySql: Plugin = {
  name: 'only-sql',
  setup(bundler) {
    bundler.onLoad({ filter: /monaco-editor\/esm\/vs\/editor\/editor\.main\.js$/ }, () => ({
      contents: "import '../basic-languages/sql/sql.contribution'; export * from './edcore.main';",
    }));
  },
};

/** No page uses Grafana's old query field. It is built on Slate, which needs a package that states no licence. */
const withoutSlate: Plugin = {
  name: 'without-slate',
  setup(bundler) {
    const namespace = 'slate';
    bundler.onResolve({ filter: /^slate(-|$)/ }, ({ path }) => ({ path, namespace }));
    bundler.onLoad({ filter: /./, namespace }, () => ({ contents: 'module.exports = {};' }));
  },
};

interface Pages {
  /** The module that starts the pages. */
  main: string;
  /** It is replaced. */
  outdir: string;
  /** Where a browser finds `outdir`. */
  url: string;
}

/** Returns the paths of the files whose code went into the bundle. */
export async function bundlePages({ main, outdir, url }: Pages): Promise<string[]> {
  rmSync(outdir, { recursive: true, force: true });
  const inputs: string[] = [];
  const urlOf = (output = '') => `${url}/js/${basename(output)}`;
  const bundle = async (entry: string, options?: BuildOptions) => {
    const { metafile } = await build({
      ...options,
      absWorkingDir: frontend,
      entryPoints: [entry],
      outdir: join(outdir, 'js'),
      entryNames: '[name]-[hash]',
      bundle: true,
      format: 'esm',
      minify: true,
      target: 'es2022',
      metafile: true,
      logLevel: 'error',
    });
    inputs.push(...usedInputs(metafile));
    const [script, { cssBundle } = {}] =
      Object.entries(metafile.outputs).find(([, { entryPoint = '' }]) => resolve(frontend, entryPoint) === entry) ?? [];
    return { script: urlOf(script), styles: urlOf(cssBundle) };
  };

  const worker = await bundle(join(MODULES, 'monaco-editor/esm/vs/editor/editor.worker.js'));
  const { version } = JSON.parse(readFileSync(join(MODULES, '@grafana/ui/package.json'), 'utf8'));
  const boot = await bundle(join(frontend, 'viewer/boot.ts'), {
    define: { GRAFANA_VERSION: JSON.stringify(version), EDITOR_WORKER_URL: JSON.stringify(worker.script) },
  });
  const pages = await bundle(main, {
    splitting: true,
    define: { 'process.env.NODE_ENV': '"production"', global: 'globalThis' },
    loader: { '.ttf': 'file' },
    plugins: [optionalImports, onlySql, withoutSlate],
  });
  const index = readFileSync(join(frontend, 'viewer/index.html'), 'utf8')
    .replace('%STYLES%', pages.styles)
    .replace('%BOOT%', boot.script)
    .replace('%MAIN%', pages.script);
  writeFileSync(join(outdir, 'index.html'), index);
  return inputs;
}

function usedInputs({ outputs }: Metafile): string[] {
  return Object.values(outputs)
    .flatMap(({ inputs }) => Object.entries(inputs))
    .filter(([path, { bytesInOutput }]) => bytesInOutput > 0 && !path.includes(':'))
    .map(([path]) => resolve(frontend, path));
}
