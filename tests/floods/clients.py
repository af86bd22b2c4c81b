"""Real clients, on real sockets.

A crowd is a coroutine that takes a `Site` and a `Window`, and returns for each thing that it tried
in the window whether that was served. It starts before the flood does. Clients come and try again
at random times, since what keeps step with the kernel's tick finds buckets freshly filled.
"""

import asyncio
import collections
import contextlib
import random
import socket
import struct
import time

from floods.forging import DNS_PORT, GAME_BYTES, GAME_PORT, QUERY, SSH_PORT, WEB_PORT

# Just short of the second after which the kernel sends a SYN again.
FIRST_TRY = 0.95
# How long a resolver or a game waits before it tries again.
RETRY_AFTER = 0.4, 0.8
PLAYER_RATE = 128
DNS_ANSWER, DNS_TRUNCATED = 0x80, 0x02
IP_BIND_ADDRESS_NO_PORT = 24

Window = collections.namedtuple("Window", "start end")


@contextlib.asynccontextmanager
async def connection(site, source, port, kind=socket.SOCK_STREAM):
    with site.home.socket(site.socket_family, kind | socket.SOCK_NONBLOCK) as made:
        # The port is then chosen as for any other client, and not so soon used again.
        made.setsockopt(socket.SOL_IP, IP_BIND_ADDRESS_NO_PORT, 1)
        made.bind((source, 0))
        await asyncio.get_running_loop().sock_connect(made, (site.address, port))
        yield made


async def exchange(connected, message):
    connected.send(message)
    return await asyncio.get_running_loop().sock_recv(connected, 2048)


async def within(seconds, attempt):
    """The attempt's result, or None if it fails or takes longer."""
    with contextlib.suppress(OSError):
        return await asyncio.wait_for(attempt, seconds)


async def sleep_until(moment):
    await asyncio.sleep(moment - time.monotonic())


async def visit(site, source, port=WEB_PORT, patience=FIRST_TRY):
    async def fetch():
        async with connection(site, source, port) as connected:
            return (await exchange(connected, b"GET / HTTP/1.0\r\n\r\n")).startswith(
                b"HTTP/1.1 200")

    return bool(await within(patience, fetch()))


async def resolve(site, source, tries=1):
    """Each try is from a new port, and goes on over TCP if the answer is truncated."""
    def answers(reply, query):
        return reply[:2] == query[:2] and reply[2] & (DNS_ANSWER | DNS_TRUNCATED) == DNS_ANSWER

    async def over_udp(query):
        async with connection(site, source, DNS_PORT, socket.SOCK_DGRAM) as connected:
            return await exchange(connected, query)

    async def over_tcp(query):
        async with connection(site, source, DNS_PORT) as connected:
            return (await exchange(connected, struct.pack("!H", len(query)) + query))[2:]

    for _ in range(tries):
        query = random.randbytes(2) + QUERY[2:]
        reply = await within(random.uniform(*RETRY_AFTER), over_udp(query))
        if reply and reply[:2] == query[:2] and reply[2] & DNS_ANSWER and reply[2] & DNS_TRUNCATED:
            reply = await within(FIRST_TRY, over_tcp(query))
        if reply and answers(reply, query):
            return True
    return False


def game_message():
    return (random.randbytes(4) * 2).ljust(GAME_BYTES, b"\0")


async def join(site, source, tries=1):
    async with connection(site, source, GAME_PORT, socket.SOCK_DGRAM) as connected:
        for _ in range(tries):
            if await within(random.uniform(*RETRY_AFTER), exchange(connected, game_message())):
                return True
    return False


async def play(site, source, window):
    """Plays from now to the window's end, and says which of the window's datagrams came back."""
    sent, echoed = [], set()
    loop = asyncio.get_running_loop()
    async with connection(site, source, GAME_PORT, socket.SOCK_DGRAM) as connected:
        loop.add_reader(connected, lambda: echoed.add(connected.recv(2048)))
        for moment in moments(Window(time.monotonic(), window.end), PLAYER_RATE):
            await sleep_until(moment)
            connected.send(message := game_message())
            if moment >= window.start:
                sent.append(message)
        await asyncio.sleep(RETRY_AFTER[0])
        loop.remove_reader(connected)
    return [message in echoed for message in sent]


def moments(window, rate):
    """One at a random time in each 1/rate of a second."""
    count = round((window.end - window.start) * rate)
    return [window.start + (number + random.random()) / rate for number in range(count)]


async def arrivals(window, rate, attempt):
    tasks = []
    for moment in moments(window, rate):
        await sleep_until(moment)
        tasks.append(asyncio.create_task(attempt()))
    return await asyncio.gather(*tasks)


def newcomers(action, rate=100, **options):
    """Each acts once, from an address and a network that are new."""
    return lambda site, window: arrivals(window, rate,
                                         lambda: action(site, site.new_address(), **options))


def regular(action, rate, source=None, **options):
    """One client, which acts before the flood too."""
    async def crowd(site, window):
        address = source or site.new_address()
        _, served = await asyncio.gather(
            arrivals(Window(time.monotonic(), window.start), rate,
                     lambda: action(site, address, **options)),
            arrivals(window, rate, lambda: action(site, address, **options)))
        return served

    return crowd


async def visitors_and_look_ups(site, window):
    """New visitors come, while the server asks another from a new port each time, as a recursive
    resolver does."""
    loop = asyncio.get_running_loop()
    kind = site.socket_family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK

    async def look_up():
        with site.backend.socket(*kind) as asking:
            asking.connect(far.getsockname())
            return bool(await within(FIRST_TRY, exchange(asking, QUERY)))

    with site.home.socket(*kind) as far:
        far.bind((site.new_address(), DNS_PORT))
        loop.add_reader(far, lambda: far.sendto(*far.recvfrom(2048)))
        visits, answers = await asyncio.gather(newcomers(visit)(site, window),
                                               arrivals(window, 100, look_up))
        loop.remove_reader(far)
    return visits + answers


async def administrator(site, window):
    """Client number 0 logs in once before the flood, and then five times a second."""
    address = site.new_address()
    await visit(site, address, SSH_PORT)
    return await arrivals(window, 5, lambda: visit(site, address, SSH_PORT))


async def returning_browsers(site, window, count=10):
    """Each loads a page twice a second, with six connections at once."""
    async def load_page(site, address):
        return await asyncio.gather(*(visit(site, address) for _ in range(6)))

    browsers = await asyncio.gather(*(regular(load_page, 2)(site, window) for _ in range(count)))
    return [served for pages in browsers for page in pages for served in page]


def players(count=10, shared_address=False):
    async def crowd(site, window):
        addresses = [site.new_address() for _ in range(count)]
        return sum(await asyncio.gather(*(play(site, addresses[0] if shared_address else address,
                                               window) for address in addresses)), [])

    return crowd


def amid_players(crowd, count=5):
    """Only `crowd` is measured."""
    async def both(site, window):
        return (await asyncio.gather(players(count)(site, window), crowd(site, window)))[1]

    return both


async def ssh_sessions(site, window, count=80, at_once=8, seconds_each=0.15):
    """As a deployment tool makes them. Each waits out the kernel's retransmissions."""
    address, slots = site.new_address(), asyncio.Semaphore(at_once)

    async def session():
        async with slots:
            served = await visit(site, address, SSH_PORT, patience=30)
            await asyncio.sleep(seconds_each)
            return served

    return await asyncio.gather(*(session() for _ in range(count)))
