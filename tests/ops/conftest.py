import os
import signal
import socket
import subprocess
import sys
import time

import httpx
import pytest


@pytest.fixture(scope="session")
def stock_server(tmp_path_factory):
    """The API address of a server started by `prefect server start`."""
    home = tmp_path_factory.mktemp("prefect-home")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}/api"
    settings = {
        "PREFECT_HOME": str(home),
        "PREFECT_API_URL": url,
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
    }
    command = ["-m", "prefect", "server", "start", "--no-ui", "--host", "127.0.0.1", "--port", str(port)]
    with (home / "log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, *command],
            env=os.environ | settings,
            cwd=home,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 240
        while True:
            assert server.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
            try:
                httpx.get(f"{url}/health", timeout=30).raise_for_status()
                break
            except httpx.TransportError:
                time.sleep(0.5)
        yield url
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.fixture
def configured(stock_server, monkeypatch):
    """Point Prefect at the stock server, here and in child processes, and give a client of its API."""
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    from prefect.settings import temporary_settings

    with (
        temporary_settings({"api.url": stock_server}),
        httpx.Client(base_url=stock_server, timeout=60) as api,
    ):
        monkeypatch.setenv("PREFECT_API_URL", stock_server)
        yield api
