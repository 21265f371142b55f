"""What every kind of build gets from the cache. test_installation.py has races and kills."""

import os

import pytest

from lora_mcts.native import cache


def writer(text):
    def build(folder):
        (folder / "library").write_text(text)

    return build


def read(folder):
    text = (folder / "library").read_text()
    if text == "foreign":
        raise ImportError("GLIBCXX_9 not found")
    return text


def test_a_build_that_does_not_load_here_is_replaced(tmp_path):
    cache.provide(tmp_path, writer("foreign"), str)
    assert cache.provide(tmp_path, writer("ours"), read) == "ours"
    assert [path.read_text() for path in tmp_path.glob("*/library")] == ["ours"]


def test_what_a_build_has_loaded_is_not_loaded_again(tmp_path):
    assert cache.provide(tmp_path, lambda folder: "built", read) == "built"


def test_a_failed_build_leaves_nothing(tmp_path):
    def fail(folder):
        writer("half")(folder)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.provide(tmp_path, fail, read)
    assert not any(map(os.path.isdir, tmp_path.iterdir()))


def test_others_may_read_a_build_as_the_umask_allows(tmp_path):
    build = cache.provide(tmp_path / "entry", writer("ours"), lambda folder: folder)
    assert build.stat().st_mode == (tmp_path / "entry").stat().st_mode


def test_new_content_gets_a_new_path(tmp_path):
    file = tmp_path / "plan.so"
    copies = []
    for text in ("one", "two", "one"):
        file.write_text(text)
        copies.append(cache.add(file, tmp_path))
    assert copies[0] == copies[2] != copies[1]
    assert [copy.read_text() for copy in copies] == ["one", "two", "one"]


def test_an_equal_build_is_left_in_place(tmp_path):
    file = tmp_path / "plan.so"
    file.write_text("same")
    first = cache.add(file, tmp_path).stat().st_ino
    assert cache.add(file, tmp_path).stat().st_ino == first


def test_a_builds_own_error_is_not_blamed_on_the_cache(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        cache.provide(tmp_path, lambda folder: (folder / "absent").read_text(), read)
