"""Each kind of output, written by numbered jobs and read back."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

import zarrboost as zb
from support import estimator
from zarrboost.store import tables
from zarrboost.store.atomic import remote_groups
from zarrboost.store.checkpoints import read_checkpoint, write_checkpoint
from zarrboost.store.location import Location

X = np.arange(4.0)[:, None]


def write_pool(path, options, number):
    zb.quantize(X, path, label=X[:, 0] * 0 + number, chunk_rows=2, overwrite=True, storage_options=options)


def read_pool(path, options):
    chunks = zb.open_pool(path, storage_options=options)._chunks
    return [label for number in (0, 1) for label in chunks.read(number, ["bins", "label"])["label"][0]]


def write_table(path, options, number):
    rows = pa.table({"a": [number], "b": [number], f"only_{number}": [number]})
    tables.write_tables(tables.table_output(Location.of(path, options), True), rows.schema, [rows])


def read_group(path, options):
    place = Location.of(path, options)
    if not (place / "zarr.json").exists() or remote_groups.is_unfinished(place):
        return None
    values = [array[0].item() for _, array in zarr.open_group(place.zarr_store(True), mode="r").arrays()]
    assert len(values) == 3
    return values


def read_parquet(path, options):
    with Location.of(path, options).open() as file:
        return pq.read_table(file)["a"].to_pylist()


KINDS = {
    "pool.zarr": (write_pool, read_pool),
    "result.zarr": (write_table, read_group),
    "result.parquet": (write_table, read_parquet),
    "model.zbm": (
        lambda path, options, n: estimator(iterations=n).fit(X, -X[:, 0]).save_model(path, storage_options=options),
        lambda path, options: [zb.load_model(path, storage_options=options).tree_count_],
    ),
    "checkpoint.zbc": (
        lambda path, options, number: write_checkpoint(Location.of(path, options), {}, {"n": [number]}),
        lambda path, options: read_checkpoint(Location.of(path, options))[1]["n"].tolist(),
    ),
}


class Output:
    def __init__(self, folder, name, options=None):
        self.path, self.name, self.options, self._folder = f"{folder}/{name}", name, options, folder
        self._write, self._read = KINDS[name]

    def write(self, number, options=None):
        self._write(self.path, options or self.options, number)

    def holds(self):
        """The number of the job that wrote it, or None while it cannot be opened."""
        if (values := self._read(self.path, self.options)) is None:
            return None
        [number] = set(values)
        return number

    def n_files(self):
        place = Location.of(self._folder, self.options)
        return len(place.fs.find(place.path))

    def can_be_written_again(self, n_files):
        self.write(2)
        assert self.holds() == 2 and self.n_files() == n_files
