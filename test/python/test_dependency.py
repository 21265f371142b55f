"""scripts/dependency.sh with the real apt, a mirror in a folder, and upstream out of reach."""

import hashlib
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt")


def make_mirror(folder: Path, package: str, version: str) -> None:
    """One source package, laid out as Ubuntu's are."""
    index = folder / "dists/jammy/universe/source/Sources"
    index.parent.mkdir(parents=True)
    (folder / "version").write_text(version)
    release = folder / f"{package}_{version}.orig.tar.gz"
    with tarfile.open(release, "w:gz") as archive:
        for name in ("single_include/version", "LICENSE.MIT"):
            archive.add(folder / "version", f"release/{name}")
    checksum = hashlib.sha256(release.read_bytes()).hexdigest()
    index.write_text(
        f"Package: {package}\nBinary: lib{package}-dev\nVersion: {version}-2\nDirectory: .\n"
        f"Checksums-Sha256:\n {checksum} {release.stat().st_size} {release.name}\n"
    )


def fetch(folder: Path, name: str) -> "subprocess.CompletedProcess[str]":
    shutil.copytree(ROOT / "scripts", folder / "scripts", dirs_exist_ok=True)
    (folder / "curl").write_text("#!/bin/sh\nexit 6\n")
    (folder / "curl").chmod(0o755)
    (folder / "sources.list").write_text(f"deb [trusted=yes] copy:{folder}/mirror jammy universe\n")
    (folder / "apt.conf").write_text(f'Dir::Etc "{folder}";\n')
    return subprocess.run(
        ["bash", folder / "scripts/dependency.sh", name, folder / "unpacked"],
        env={"PATH": f"{folder}:{os.environ['PATH']}", "APT_CONFIG": str(folder / "apt.conf")},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("name", "package", "version"),
    [
        ("abseil", "abseil", "0~20210324.2"),
        ("json", "nlohmann-json3", "3.10.5"),
        ("googletest", "googletest", "1.11.0"),
    ],
)
def test_ubuntu_2204s_release_is_taken_and_kept(
    tmp_path: Path, name: str, package: str, version: str
) -> None:
    make_mirror(tmp_path / "mirror", package, version)
    for gone in ("mirror", "unpacked"), ():
        run = fetch(tmp_path, name)
        assert run.returncode == 0, run.stderr
        assert (tmp_path / "unpacked/single_include/version").read_text() == version
        for folder in gone:
            shutil.rmtree(tmp_path / folder)


def test_a_release_that_is_too_old_is_named(tmp_path: Path) -> None:
    make_mirror(tmp_path / "mirror", "abseil", "0~20200923.3")
    run = fetch(tmp_path, "abseil")
    assert run.returncode == 1
    assert "has abseil 20200923.3, and 20210324 is needed" in run.stderr
