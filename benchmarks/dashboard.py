"""The dashboard of `gangyard up` at full scale: its first paint, updates, payloads and cost.

It needs the tests' browser: `make .tools/installed`.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from threading import Event
from urllib.request import ProxyHandler, Request, build_opener

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.gauges import cpu_seconds
from support.large_cluster import fill

from gangyard.client import Client
from tests.support.browser import Browser
from tests.support.dashboards import dashboard_url, gang
from tests.support.processes import ANY_PORT, up
from tests.support.waiting import wait_until

ROUTES = ("topology", "occupancy", "overview")
WINDOW_SECONDS = 20
POLL_SECONDS = 1.5
numbers = count()


def download(url: str, route: str) -> int:
    request = Request(
        f"{url}api/{route}?resource=nvidia.com/gpu", None, {"Accept-Encoding": "gzip"}
    )
    with build_opener(ProxyHandler({})).open(request) as response:
        return len(response.read())


def churn(client: Client) -> float:
    """Starts and ends one workload. Returns the milliseconds of its submission."""
    name, began = f"probe-{next(numbers)}", time.monotonic()
    client.submit(gang(f"probe/{name}", 1, 1))
    took = time.monotonic() - began
    time.sleep(0.025)
    client.finish(name, namespace="probe")
    time.sleep(0.025)
    return took * 1000


def measure_server(client: Client, pid: int, url: str, viewers: int) -> None:
    done = Event()

    def view(route: str) -> None:
        while not done.wait(random.uniform(0.9, 1.1) * POLL_SECONDS):
            download(url, route)

    with ThreadPoolExecutor(max(1, 3 * viewers)) as pool:
        polls = [pool.submit(view, route) for route in ROUTES * viewers]
        used, began, times = cpu_seconds(pid), time.monotonic(), []
        while time.monotonic() < began + WINDOW_SECONDS:
            times.append(churn(client))
        share = (cpu_seconds(pid) - used) / (time.monotonic() - began)
        done.set()
    for poll in polls:
        poll.result()
    cuts = statistics.quantiles(times, n=100, method="inclusive")
    print(f"{viewers:7}{share:12.0%}{cuts[49]:12.1f}{cuts[98]:9.1f}{max(times):9.1f}")


def measure_page(client: Client, url: str, screenshots: Path | None) -> None:
    with Browser() as browser:
        browser.open(url)
        browser.find("#legend button")
        print(f"first paint of the map: {browser.run('return performance.now()'):.0f} ms")
        renders = {}
        while len(renders) < 15:
            churn(client)
            (last,) = browser.run("return performance.getEntriesByName('render')")
            renders[last["startTime"]] = last["duration"]
        print(f"redrawing after an update: {statistics.median(renders.values()):.0f} ms")
        began = time.monotonic()
        client.submit(gang("probe/newcomer", 1, 1))
        browser.run("location.hash = 'search=newcomer'")
        wait_until(lambda: browser.run("return document.querySelector('#matches button')"), 120)
        print(f"from a submission to the page: {time.monotonic() - began:.1f} s")
        for dark in (False, True) if screenshots else ():
            browser.set_dark(dark)
            browser.open(url + ("#workload=team-7/run-8007&by=queue" if dark else ""))
            browser.find("#detail dl" if dark else "#legend button")
            browser.find("#legend button")
            browser.screenshot(screenshots / f"{'dark' if dark else 'light'}.png")
        assert not browser.errors, browser.errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--screenshots", type=Path, metavar="DIR")
    screenshots = parser.parse_args().screenshots
    with (
        tempfile.TemporaryDirectory() as folder,
        up("--data-dir", folder, "--dashboard-listen", ANY_PORT, "--log-level", "error") as server,
        Client(server.address, timeout=600) as client,
    ):
        fill(client)
        url = dashboard_url(server)
        print("viewers  server CPU   submit ms: median  p99  max")
        for viewers in (0, 1, 20):
            measure_server(client, server.process.pid, url, viewers)
        for route in ROUTES:
            print(f"{route}: {download(url, route) / 1000:.0f} kB, compressed")
        measure_page(client, url, screenshots)


if __name__ == "__main__":
    main()
