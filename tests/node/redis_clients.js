// Prints what a Redis client, on its default settings, gets from the daemon. Arguments: CLIENT URL
const [name, url] = process.argv.slice(2);
const THROTTLE = ['CL.THROTTLE', 'a', '15', '30', '60'];
const CHECK = ['RW.CHECK', 'user', 'alice'];

const clients = {
  async ioredis() {
    const client = new (require('ioredis'))(url);
    const replies = [await client.call(...THROTTLE), await client.call(...CHECK)];
    const [[, inTransaction]] = await client.multi().call(...CHECK).exec();
    await client.quit();
    return [...replies, inTransaction];
  },

  async 'node-redis'() {
    const client = await require('redis').createClient({ url }).connect();
    const replies = [await client.sendCommand(THROTTLE), await client.sendCommand(CHECK)];
    const [inTransaction] = await client.multi().addCommand(CHECK).exec();
    await client.close();
    return [...replies, inTransaction];
  },
};

clients[name]().then((replies) => console.log(JSON.stringify(replies)));
