// Lint rules for the editors, the viewer, the dashboard generator and their tests.
import js from '@eslint/js';
import reactHooks from 'eslint-plugin-react-hooks';
import { defineConfig } from 'eslint/config';
import typescript from 'typescript-eslint';

export default defineConfig(
  { ignores: ['test-results'] },
  js.configs.recommended,
  typescript.configs.strict,
  { files: ['src/**', 'viewer/**', 'e2e/pages/**'], extends: [reactHooks.configs.flat.recommended] },
  { rules: { '@typescript-eslint/no-unused-vars': ['error', { ignoreRestSiblings: true }] } },
  {
    files: ['**/*.test.ts', 'e2e/**'],
    rules: { '@typescript-eslint/no-explicit-any': 'off', '@typescript-eslint/no-non-null-assertion': 'off' },
  },
);
