import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack

import pytest

KEY_ID, SECRET = "loopback-key-id", "loopback-secret-0123456789"


def free_ports(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def kill(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """A client of a SeaweedFS server on loopback."""
    boto3 = pytest.importorskip("boto3")
    from botocore.config import Config

    if not (weed := shutil.which("weed")):
        pytest.skip("SeaweedFS's `weed` is not on the PATH")
    home = tmp_path_factory.mktemp("s3")
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        weed,
        "server",
        "-dir=.",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-s3",
    ]
    command += ["-s3.port.iceberg=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_EC2_METADATA_DISABLED": "true"}
    with (home / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=home, env=keys, stdout=log, stderr=log, start_new_session=True)
    client = boto3.Session(KEY_ID, SECRET, region_name="us-east-1").client(
        "s3", endpoint_url=f"http://127.0.0.1:{ports['s3.port']}", config=Config(retries={"max_attempts": 0})
    )
    try:
        deadline = time.monotonic() + 120
        while True:
            assert server.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
            try:
                if not client.list_buckets()["Buckets"]:
                    client.create_bucket(Bucket="evals")
                client.put_object(Bucket="evals", Key="ready", Body=b"yes")
                break
            except Exception:
                time.sleep(0.3)
        yield client
    finally:
        kill(server)


@pytest.fixture
def machine(monkeypatch, tmp_path_factory):
    """`machine()` moves to a machine that has nothing of the bucket, and `machine(folder)` back to one."""

    def move(folder=None):
        folder = folder or tmp_path_factory.mktemp("caches")
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
        return folder

    return move


@pytest.fixture
def bucket(s3_server, machine, monkeypatch):
    """The address of a new store in the bucket, which is also BACKSLIDE_STORE."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    address = f"s3://evals/{uuid.uuid4().hex}/équipe's runs"
    settings = {
        "AWS_ENDPOINT_URL": s3_server.meta.endpoint_url,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BACKSLIDE_STORE": address,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    machine()
    return address


class Cluster:
    """A scheduler in this process, and workers that are started as on other machines: each in its own folder."""

    def __init__(self, scheduler, folders):
        self.address, self._scheduler, self._folders = scheduler.scheduler_address, scheduler, folders
        self.workers = []

    def add_worker(self):
        home = self._folders.mktemp("worker")
        (checkout := home / "checkout").mkdir()
        command = [sys.executable, "-m", "distributed.cli.dask_worker", self.address, "--host=127.0.0.1"]
        command += ["--nthreads=2", "--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command += [f"--local-directory={home / 'scratch'}"]
        hidden = ("AWS_", "BACKSLIDE_", "XDG_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
        env |= {"DO_NOT_TRACK": "1", "AWS_EC2_METADATA_DISABLED": "true"}
        with (home / "log").open("w") as log:
            worker = subprocess.Popen(
                command, cwd=checkout, env=env, stdout=log, stderr=log, start_new_session=True
            )
        worker.checkout = checkout
        self.workers.append(worker)

    def deploy(self, project):
        """Two live workers, each with a copy of the project's files."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < 2:
            self.add_worker()
        self._scheduler.wait_for_workers(2, timeout=120)
        for worker in self.workers:
            for path in project.glob("*.*"):
                if path.is_file():
                    shutil.copy(path, worker.checkout)
        return self.address

    def kill(self, worker):
        kill(worker)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False}
    ) as scheduler:
        running = Cluster(scheduler, tmp_path_factory)
        try:
            yield running
        finally:
            for worker in running.workers:
                kill(worker)
