"""Reading and writing users' files."""

import os
import threading

import pytest

import vyre_mlir as vy
from tests.runtime.kit import accumulate, compiled, run_python, saved
from vyre_mlir.support.files import MAX_FILE_BYTES, read_file, write_file


def test_load_reads_a_program_in_every_form(tmp_path):
    subject, path = accumulate(), tmp_path / "größe %s.any"
    texts = [subject.to_text(), vy.to_mlir(subject)]
    untidy = [f"{it}\n\n".replace("\n", "\r\n").encode("utf-8-sig") for it in texts]
    for data in (
        subject.to_wire(),
        compiled(accumulate).to_bytes(),
        *map(str.encode, texts),
        *untidy,
    ):
        path.write_bytes(data)
        assert vy.load(path).fingerprint() == subject.fingerprint()


@pytest.mark.parametrize("data", [b"", b"hello", accumulate().to_wire()[:-3]])
def test_a_file_without_a_program_is_refused_by_name(tmp_path, data):
    (tmp_path / "bad.vir").write_bytes(data)
    with pytest.raises(vy.WireError, match=r"bad\.vir"):
        vy.load(tmp_path / "bad.vir")


@pytest.mark.parametrize(
    "path",
    ["absent/file", ".", "", "a\0b", "\ud800", "x" * 5000, None, b"VIR0"],
    ids=lambda path: ascii(path)[:20],
)
def test_a_path_that_leads_nowhere_is_an_input_error(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for attempt in (vy.load, vy.load_kernel, compiled(accumulate).save):
        with pytest.raises(vy.InputError, match="Fix: "):
            attempt(path)
    assert not list(tmp_path.iterdir())


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(vy.InputError, match=f"limit of {MAX_FILE_BYTES:,} bytes"):
        vy.load(tmp_path / "huge")
    with pytest.raises(vy.InputError, match="limit of 1,000 bytes"):
        read_file("/dev/zero", 1000)


def test_writing_keeps_a_link_and_a_files_mode(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    write_file(link, b"new")
    assert link.is_symlink() and real.read_bytes() == b"new"
    assert real.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_and_read_in_place(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=write_file, args=(pipe, bytes(3 << 20)), daemon=True).start()
    assert read_file(pipe) == bytes(3 << 20) and pipe.is_fifo()


def test_a_full_disk_leaves_the_old_file_and_no_other(tmp_path):
    script = """
        import resource
        from vyre_mlir.driver import cache
        kernel = vy.load_kernel(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        cache.store("a" * 64, kernel.artifact)
        try:
            kernel.save(sys.argv[1])
        except vy.InputError as error:
            print(error)
    """
    path = saved(accumulate, "cpu", tmp_path)
    assert "free space" in run_python(script, path, VYRE_CACHE_DIR=str(tmp_path))
    assert [it for it in tmp_path.rglob("*") if it.is_file()] == [path]
    assert path.read_bytes() == compiled(accumulate).to_bytes()
