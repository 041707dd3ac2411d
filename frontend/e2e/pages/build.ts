// Builds the browser tests' own pages into build/editor-pages/.
import { join } from 'node:path';
import { bundlePages } from '../../scripts/bundle';

const outdir = join(import.meta.dirname, '../../../build/editor-pages');
await bundlePages({ main: join(import.meta.dirname, 'main.tsx'), outdir, url: '/editor-pages' });
