import gc
import signal

import pytest
from distributed import Client, LocalCluster
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _empty_current_folder(tmp_path_factory, monkeypatch):
    """Nothing may be written to the current folder unasked."""
    folder = tmp_path_factory.mktemp("current")
    monkeypatch.chdir(folder)
    yield
    assert not list(folder.iterdir())


@pytest.fixture(autouse=True)
def _usual_room(monkeypatch):
    """A plan must not depend on whether an earlier test had to compile."""
    monkeypatch.setattr("zarrboost.kernels.cpu.jit.is_compiling", lambda: False)


@pytest.fixture(scope="module")
def _three_workers():
    with LocalCluster(n_workers=3, threads_per_worker=1, dashboard_address=None, memory_limit="2GB") as cluster:
        yield cluster


@pytest.fixture
def client(_three_workers):
    with Client(_three_workers) as client:
        yield client


@pytest.fixture
def always_halving(client):
    """Have the workers add small sums as they do large ones."""
    from zarrboost.engine.workers.direct import route

    def set_to(least):
        route._LEAST_HALVED_BYTES = least

    client.run(set_to, 1)
    yield
    client.run(set_to, route._LEAST_HALVED_BYTES)


@pytest.fixture(params=["direct", "graph"])
def rounds(request):
    return request.param


@pytest.fixture
def interruptible():
    """A shell's background jobs ignore SIGINT, and pass that on to their children."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


@pytest.fixture
def many_blocks(monkeypatch):
    """Treat a small table as a large one: rows for every thread, small blocks, and rounds through Dask."""
    from zarrboost.train.setup import plan

    monkeypatch.setattr(plan, "_UPDATES_PER_THREAD", 1)
    monkeypatch.setattr(plan, "_UPDATES_FOR_DASK", 0)
    monkeypatch.setattr(plan, "_MAX_BLOCK_ROWS", 333)


@pytest.fixture
def with_row_major(monkeypatch):
    """Have symmetric trees build their histograms as on a table of many rows and columns."""
    from zarrboost.train.setup import plan

    monkeypatch.setattr(plan, "_COLUMNS_FOR_ROW_MAJOR", 0)
    monkeypatch.setattr(plan, "_ROWS_FOR_ROW_MAJOR", 0)


@pytest.fixture
def s3(monkeypatch):
    """With no retries, so that a failure shows at once."""
    import s3fs

    from s3 import serving

    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    with serving() as server:
        server.options["config_kwargs"] = {"retries": {"total_max_attempts": 1}}
        yield server
    gc.collect()  # of failed requests, whose finalizers can crash Python 3.11's parser if they run within it


@pytest.fixture
def as_tall(monkeypatch):
    """Sample a small table as a tall one: 3,000 rows give about 650, which are copied out in one pass."""
    from zarrboost.train import sampling

    monkeypatch.setattr(sampling, "_ENOUGH_ROWS", 0)
    monkeypatch.setattr(sampling, "_ROWS_PER_ROOT", 12)
    monkeypatch.setattr(sampling, "_ROWS_PER_LEAF", 0)
    monkeypatch.setattr(sampling, "_ONE_PASS_ROWS", 0)
