// Start `rateweir run policy.yaml`, then `node app.js`.
'use strict';

const express = require('express');
const { rateweir } = require('rateweir-express');

const app = express();

// Stands in for real authentication, which would not take the client's word.
app.use((req, res, next) => {
  const id = req.get('X-User');
  if (id) Object.assign(req, { user: { id } });
  next();
});

app.use(rateweir({ address: process.env.RATEWEIR_ADDRESS }));

app.get('/', (req, res) => {
  res.json({ remaining: res.locals.rateLimit?.remaining });
});

app.listen(Number(process.env.PORT ?? 3000), '127.0.0.1');
