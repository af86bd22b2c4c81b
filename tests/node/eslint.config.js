const js = require('@eslint/js');

const globals = ['console', 'process', 'URL', 'URLSearchParams', 'setTimeout', 'clearTimeout',
  'setImmediate', 'Buffer', 'performance'];

module.exports = [
  js.configs.recommended,
  {
    languageOptions: {
      sourceType: 'commonjs',
      globals: Object.fromEntries(globals.map((name) => [name, 'readonly'])),
    },
    rules: { eqeqeq: 'error', 'no-shadow': 'error', 'no-var': 'error', 'prefer-const': 'error' },
  },
];
