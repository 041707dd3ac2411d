// Gathers the licences of the packages that the viewer's pages hold.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

/** These ask for no more than that their text goes along. A package under any other stops the build. */
const PERMISSIVE = '0BSD Apache-2.0 BlueOak-1.0.0 BSD-2-Clause BSD-3-Clause CC0-1.0 ISC MIT OFL-1.1 Unlicense'.split(
  ' ',
);
const NOTICE_FILE = /^(licen[cs]e|copying|notice|thirdpartynotices)/i;
/** Some small packages have their licence only at the end of their README. */
const README_SECTION = /^#+ Licen[cs]e\s*$([^]*)/im;

interface Manifest {
  name: string;
  version: string;
  license?: string;
  author?: string | { name?: string };
}

function noticeOf(folder: string): string {
  const {
    name,
    version,
    license = '',
    author,
  } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8')) as Manifest;
  const choices = license.replace(/^\((.*)\)$/, '$1').split(' OR ');
  if (!choices.some((choice) => choice.split(' AND ').every((part) => PERMISSIVE.includes(part)))) {
    throw new Error(`The viewer would hold ${name}, whose licence "${license}" is not one that the zip may carry`);
  }
  const read = (pattern: RegExp) =>
    readdirSync(folder, { withFileTypes: true })
      .filter((entry) => entry.isFile() && pattern.test(entry.name))
      .map((entry) => readFileSync(join(folder, entry.name), 'utf8').trim())
      .join('\n\n');
  const holder = (typeof author === 'object' ? author.name : author) ?? 'its authors';
  const text =
    read(NOTICE_FILE) ||
    README_SECTION.exec(read(/^readme\.md$/i))?.[1]?.trim() ||
    `By ${holder}. The package comes without the licence's text.`;
  return `${name} ${version} (${license})\n\n${text}\n`;
}

/** The text of the notices for the packages that `files` belong to. */
export function noticesOf(files: string[]): string {
  const folders = new Set(files.flatMap((file) => /^.*\/node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? []));
  const notices = [...new Set([...folders].map(noticeOf))].sort();
  return ["The viewer's pages hold code, icons and fonts from these packages.\n", ...notices].join(
    `\n${'='.repeat(80)}\n`,
  );
}
