"""Credentials appear in nothing that we print or write, and an output stays as private as the one before it."""

import os
import stat
import struct
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import zarrboost as zb
from outputs import KINDS, Output
from support import estimator, table
from zarrboost.cli.main import main
from zarrboost.redacting import without_secrets
from zarrboost.store import outputs
from zarrboost.store.atomic import replacing

SECRET = "dummy-SECRET"
FRAME = table(n_rows=200)[["f0", "y"]]
posix = pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("at https://me:p@ss@host/a.csv?sig=a/b&c=d.", "at https://host/a.csv."),
        ("'s3://key:se/cret@bucket/rows' (http://host:80/a@b?token)", "'s3://bucket/rows' (http://host:80/a@b)"),
        ("zip://a.csv::https://token@host/a.zip", "zip://a.csv::https://host/a.zip"),
        ("'ftp://me:it's?me@host/a.csv'", "'ftp://host/a.csv'"),
        ("abfs://box/a?sv=1&sig=2, or", "abfs://box/a, or"),
        ("s3://bucket/part-?.csv. Did you mean 'a'?", "s3://bucket/part-?.csv. Did you mean 'a'?"),
    ],
)
def test_urls_lose_their_credentials_and_nothing_else(text, cleaned):
    assert without_secrets(text) == cleaned


def test_secret_options_are_hidden_wherever_they_are_quoted():
    options = {"connection_string": f"AccountKey={SECRET}==;Port=1", "client": {"token": "abcdefg"}, "region": "europe"}
    assert without_secrets(f"bad key {SECRET}== or abcdefg in europe", options) == "bad key *** or *** in europe"


@pytest.fixture(scope="module")
def host():
    """A web server that answers with the status that a path starts with."""

    class Failing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(int(self.path[1:4]), self.headers.get("X-Token"))

        do_HEAD = do_GET

        def log_message(self, *parts):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Failing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("url", "options"),
    [
        (f"http://me:{SECRET}@HOST/404.csv", None),
        (f"http://HOST/403.parquet?sig={SECRET}", None),
        (f"http://HOST/500.zarr?sig=a/{SECRET}", None),
        ("http://HOST/401.csv", {"headers": {"X-Token": f"Bearer {SECRET}"}}),
        (f"unknown://me:{SECRET}@HOST/a.csv", None),
        (f"ftp://me:{SECRET}/more@HOST/a.csv", None),
        ("http://HOST/404.csv", f'{{"secret": "{SECRET}"}}'),
    ],
)
def test_tracebacks(url, options, host, caplog, recwarn):
    url = url.replace("HOST", host)
    for job in (
        lambda: estimator().fit(url, "y", storage_options=options),
        lambda: estimator(checkpoint_dir=url).fit(FRAME, "y", storage_options=options).save_model(url),
        lambda: zb.load_model(url, storage_options=options),
        lambda: zb.open_pool(url, storage_options=options),
    ):
        with pytest.raises((zb.InputError, OSError, NotImplementedError)) as raised:
            job()
        assert SECRET not in "".join(traceback.format_exception(raised.value)) + repr(raised.value) + caplog.text
    assert not [warning for warning in recwarn if SECRET in str(warning.message)]


def command(*words):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, words)))
    return ended.value.code


@pytest.mark.parametrize(
    "words",
    [
        ["info", "a.csv", "--storage-options", f"{{'secret': '{SECRET}'}}"],
        ["info", "a.csv", "--storage-options", f"secret={SECRET}"],
        ["info", "a.csv", "--storage-options", f'["{SECRET}"]'],
        ["info", "a.csv", "--storage-options", '{"secret":', f'"{SECRET}"}}'],
        ["info", "a.csv", "--config", "job.toml"],
        ["info", "a.csv", "--config", f"https://me:{SECRET}@host.invalid/job.toml"],
        ["convert", "a.zbm", "b.zbm", f"https://host.invalid/c.zbm?sig={SECRET}"],
    ],
    ids=" ".join,
)
def test_usage_errors(words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.toml").write_text(f'storage_options = "secret: {SECRET}"')
    assert command(*words) == 2
    said = "".join(capsys.readouterr())
    assert "Error" in said and SECRET not in said


def test_a_report(tmp_path, capsys):
    FRAME.to_parquet(rows := tmp_path / "rows.parquet")
    flags = "--label", "y", "--iterations", 1, "--checkpoint-dir", f"memory://me:{SECRET}@saved", "--json"
    assert command("cv", rows, *flags, "--report", tmp_path / "run.html") == 0
    page = (tmp_path / "run.html").read_text()
    assert "memory://saved" in page and SECRET not in page + "".join(capsys.readouterr())


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes_in(path):
    return {stat.S_IMODE(own.stat().st_mode) for own in [path, *path.rglob("*")]}


@posix
@pytest.mark.parametrize(("name", "swaps"), [*((name, True) for name in KINDS), ("pool.zarr", False)])
def test_a_private_output_stays_private_while_and_after_it_is_replaced(name, swaps, tmp_path, monkeypatch, usual_umask):
    if not swaps:
        monkeypatch.setattr(replacing, "_EXCHANGE", -1)
    output, path, staged = Output(tmp_path, name), tmp_path / name, []
    output.write(1)
    assert modes_in(path) <= {0o644, 0o755}
    for own in [path, *path.rglob("*")]:
        own.chmod(0o750 if own.is_dir() else 0o600)
    private, put_in_place = modes_in(path), outputs.Output._put_in_place

    def noting(self, staging, target):
        staged.append(stat.S_IMODE(os.stat(staging.folder.path).st_mode))
        put_in_place(self, staging, target)

    monkeypatch.setattr(outputs.Output, "_put_in_place", noting)
    output.write(2)
    assert output.holds() == 2 and modes_in(path) == private and staged == [0o700]


@posix
@pytest.mark.parametrize("name", ["result.zarr", "result.parquet"])
@pytest.mark.parametrize("make", [lambda path: path.mkdir(0o700), lambda path: path.touch(0o600)], ids=["dir", "file"])
def test_an_empty_private_place_stays_private(name, make, tmp_path, usual_umask):
    make(tmp_path / name)
    Output(tmp_path, name).write(1)
    assert modes_in(tmp_path / name) <= {0o600, 0o700}


@pytest.mark.skipif(not hasattr(os, "setxattr") or os.geteuid(), reason="it needs Linux and root")
def test_the_owner_the_group_and_further_rights_are_kept(tmp_path):
    output, name = Output(tmp_path, "result.parquet"), "system.posix_acl_access"
    output.write(1)
    os.chown(output.path, 1234, 5678)
    # The owner may write, user 42 may read, and the group and others may do nothing.
    entries = (1, 6, -1), (2, 4, 42), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    try:
        os.setxattr(output.path, name, acl := struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *e) for e in entries))
    except OSError:
        acl = None  # on this disk
    output.write(2)
    assert (os.stat(output.path).st_uid, os.stat(output.path).st_gid) == (1234, 5678)
    assert acl is None or os.getxattr(output.path, name) == acl
