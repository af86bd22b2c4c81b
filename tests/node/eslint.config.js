const js = require('@eslint/js');

const globals = ['console', 'process', 'URL', 'URLSearchParams', 'setTimeout', 'clearTimeout',
  'setImmediate', 'Buffer', 'performance'];
const browserGlobals = ['document', 'navigator', 'location', 'fetch', 'getComputedStyle', 'Node',
  'AbortSignal'];
const readonly = (names) => Object.fromEntries(names.map((name) => [name, 'readonly']));

module.exports = [
  js.configs.recommended,
  {
    languageOptions: {
      sourceType: 'commonjs',
      globals: readonly(globals),
    },
    rules: { eqeqeq: 'error', 'no-shadow': 'error', 'no-var': 'error', 'prefer-const': 'error' },
  },
  {
    files: ['user/serve/http/page/*.js'],
    languageOptions: { sourceType: 'module', globals: readonly(browserGlobals) },
  },
];
