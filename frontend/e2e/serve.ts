// Starts the real binary's `serve`, with the pages in dist/.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { BINARY, ROOT } from './store';

interface Served {
  url: string;
  stop: () => Promise<void>;
}

export async function serve(store: string): Promise<Served> {
  const flags = ['--source', store, '--listen', '127.0.0.1:0', '--pages', join(ROOT, 'dist')];
  const server = spawn(BINARY, ['serve', ...flags], {
    stdio: ['ignore', 'inherit', 'pipe'],
    env: { ...process.env, FINELOG_SERVE_TOKEN: '' },
  });
  const closed = once(server, 'close');
  let messages = '';
  const url = await new Promise<string>((resolve, reject) => {
    server.stderr.on('data', (text) => {
      messages += text;
      const found = /listening on (\S+)\s/.exec(messages)?.[1];
      if (found !== undefined) {
        resolve(found);
      }
    });
    closed.then(() => reject(new Error(`serve didn't start: ${messages}`)), reject);
  });
  const stop = async () => {
    server.kill();
    await closed;
  };
  return { url, stop };
}
