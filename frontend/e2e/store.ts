// The browser tests' store: the demo, and a few jobs with awkward names whose values tell which were selected.
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';

export const ROOT = join(import.meta.dirname, '../..');

const BUILT = `dist/gpx_finelog_${process.platform}_${process.arch === 'x64' ? 'amd64' : process.arch}`;
export const BINARY = resolve(ROOT, process.env.FINELOG_BINARY ?? BUILT);

export const ODD_JOB = `/team/o'brien "naïve" 模型; --%_`;
export const PATTERN_JOB = String.raw`/team/a.b\d (1)`;
/** What PATTERN_JOB would match if it were read as a regex. */
const DECOY_JOB = '/team/axb7 1';

export const MARKUP_LINE = '<img src=x onerror=alert> &amp; </code>';

/** The running requests of each job's models, which never change. Powers of two, so a sum names its parts. */
const RUNNING = {
  [ODD_JOB]: { one: 1, two: 2 },
  [PATTERN_JOB]: { four: 4 },
  [DECOY_JOB]: { eight: 8 },
};

/** Writes the store into `folder`, and returns its source. */
export function writeStore(folder: string): string {
  const store = join(folder, 'store');
  execFileSync(BINARY, ['demo', store], { stdio: 'pipe' });
  const now = Date.now();
  for (const [job, models] of Object.entries(RUNNING)) {
    const scrape = join(folder, 'scrape.txt');
    const samples = Object.entries(models).map(
      ([model, running], engine) => `vllm:num_requests_running{engine="${engine}",model_name="${model}"} ${running}\n`,
    );
    writeFileSync(scrape, `# TYPE vllm:num_requests_running gauge\n${samples.join('')}`);
    const scrapes = [5, 4, 3, 2, 1].map((minutes) => `${scrape}@${now - minutes * 60_000}`);
    execFileSync(BINARY, ['import', '--to', store, '--job', job, ...scrapes], { stdio: 'pipe' });
  }
  const log = join(folder, 'serve.log');
  const time = new Date(now - 60_000).toISOString();
  writeFileSync(log, `INFO ${time} plain\nWARNING ${time} ${MARKUP_LINE}\n`);
  execFileSync(BINARY, ['import', '--to', store, '--job', ODD_JOB, '--keep-lines', log], { stdio: 'pipe' });
  return store;
}
