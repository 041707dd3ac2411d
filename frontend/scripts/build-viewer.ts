// Builds the viewer's pages into dist/viewer/, where `serve` finds them. Grafana makes no use of that folder.
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { bundlePages, MODULES } from './bundle';
import { noticesOf } from './notices';

const frontend = join(import.meta.dirname, '..');
const outdir = join(frontend, '../dist/viewer');

const included = await bundlePages({ main: join(frontend, 'viewer/main.ts'), outdir, url: '/public' });

function copy(from: string, to: string): void {
  cpSync(join(MODULES, from), join(outdir, to), { recursive: true });
  included.push(join(MODULES, from));
}

// Grafana's components look for their icons and fonts at the paths where its server keeps them.
copy('@grafana/ui/dist/public/img/icons', 'build/img/icons');
const icons = join(outdir, 'build/img/icons');
// The package leaves out some of the icons that its components use, so the nearest ones stand in.
for (const [missing, standIn] of Object.entries({
  spinner: 'sync',
  'sync-slash': 'times-circle',
  'angle-double-left': 'angle-double-right',
})) {
  const svg = readFileSync(join(icons, `unicons/${standIn}.svg`), 'utf8');
  const mirrored = svg.replaceAll('<path ', '<path transform="matrix(-1 0 0 1 24 0)" ');
  writeFileSync(join(icons, `unicons/${missing}.svg`), mirrored);
}
for (const [from, to] of Object.entries({
  'inter/files/inter-latin-400-normal': 'inter/Inter-Regular',
  'inter/files/inter-latin-500-normal': 'inter/Inter-Medium',
  'inter/files/inter-latin-400-italic': 'inter/Inter-Italic',
  'inter/files/inter-latin-500-italic': 'inter/Inter-MediumItalic',
  'roboto-mono/files/roboto-mono-latin-400-normal':
    'roboto/L0xTDF4xlVMF-BfR8bXMIhJHg45mwgGEFl0_3vrtSM1J-gEPT5Ese6hmHSh0mQ',
})) {
  copy(`@fontsource/${from}.woff2`, `fonts/${to}.woff2`);
}

writeFileSync(join(outdir, 'THIRD-PARTY-NOTICES.txt'), noticesOf(included));
