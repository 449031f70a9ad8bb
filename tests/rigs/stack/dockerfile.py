"""Builds deploy/Dockerfile with buildah, on a base image made of Debian's packages."""

import hashlib
import shutil
import tarfile
import tomllib
from pathlib import Path, PurePath

from tests.rigs.stack.archive import Image, write_archive, write_layer
from tests.rigs.stack.cache import cached, run
from tests.rigs.stack.wheel import CHECKOUT, write_bundle

DOCKERFILE = "deploy/Dockerfile"
PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"

_BASE = "docker.io/library/python:3.13-slim"  # the Dockerfile's FROM, which is Debian 13 too
_SUITE = "trixie"
_PACKAGES = ("?essential", "python3-venv,python-is-python3,libstdc++6,netbase")
# The packages are only unpacked, so this does what is needed of their install scripts.
_CONFIGURE = """
cp /usr/share/base-passwd/passwd.master /etc/passwd
cp /usr/share/base-passwd/group.master /etc/group
ldconfig
python -m compileall -qq /usr/lib/python3.*
rm -rf /usr/share/doc /usr/share/info /usr/share/locale /usr/share/man /var/cache/apt /var/lib/apt /dev/*
"""
_PIP_FILES = ("/etc/pip.conf", "/etc/ssl/certs/ca-certificates.crt")  # the host's index and its CAs
_SHIPPED = ("agent", "certs", "cluster", "extender", "gpupack", "webhook")


def base_image() -> Image:
    """Return a stand-in for the Dockerfile's base image, so that no registry is needed."""

    def build(folder: Path) -> None:
        root = folder / "root"
        includes = [f"--include={each}" for each in _PACKAGES]
        run("mmdebstrap", "--variant=extract", *includes, _SUITE, root)
        run("chroot", root, "sh", "-ec", _CONFIGURE, env={"PATH": "/usr/sbin:/usr/bin"})
        run("tar", "--create", f"--file={folder / 'layer.tar'}", f"--directory={root}", ".")
        shutil.rmtree(root)

    folder = cached("base", (_SUITE, _PACKAGES, _CONFIGURE), "Making a base image with Python", build)
    return Image([folder / "layer.tar"], {"Env": [PATH]})


def containerd() -> Path:
    """Return the folder with Debian 13's containerd, the first of Debian's that resolves CDI names itself."""

    def build(folder: Path) -> None:
        run("mmdebstrap", "--variant=extract", "--include=containerd", _SUITE, folder / "root")
        for program in ("containerd", "containerd-shim-runc-v2"):
            shutil.move(folder / "root/usr/bin" / program, folder)
        shutil.rmtree(folder / "root")

    return cached("containerd", _SUITE, "Fetching containerd", build)


def gpupack_image(scratch: Path, *, exact: bool = False) -> Image:
    """Return the Dockerfile's image with the checkout's source in it.

    The Dockerfile installs every dependency again when any file changes. So unless `exact` is set, a
    change of the source alone is put on top of the last build as one more layer, written into `scratch`.
    """
    base = base_image()
    source = {
        str(file.relative_to(CHECKOUT)): file.read_bytes()
        for package in _SHIPPED
        for file in sorted((CHECKOUT / package).rglob("*"))
        if file.is_file() and "__pycache__" not in file.parts
    }
    version = hashlib.sha256(repr(source).encode()).hexdigest()

    def build(folder: Path) -> None:
        _build(base, folder)
        (folder / "source").write_text(version)
        (folder / "site-packages").write_text(_site_packages(Image.read(folder)))

    inputs = (base, _recipe(), version if exact else "")
    folder = cached("gpupack", inputs, f"Building {DOCKERFILE}", build)
    image = Image.read(folder)
    if (folder / "source").read_text() == version:
        return image
    site = (folder / "site-packages").read_text()
    emptied = {f"{package}/.wh..wh..opq": b"" for package in _SHIPPED}  # hides the lower layers' files
    files = {f"{site}/{name}": content for name, content in (emptied | source).items()}
    return Image([*image.layers, write_layer(scratch / "source.tar", files)], image.config)


def _recipe() -> object:
    """Return everything but the source that decides what the image holds."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    patterns = (f"{DOCKERFILE}*", "deploy/check_image.py", "requirements-dev.txt")
    files = sorted(file for pattern in patterns for file in CHECKOUT.glob(pattern) if file.is_file())
    return project["project"], project["tool"]["hatch"], [file.read_text() for file in files]


def _build(base: Image, folder: Path) -> None:
    """Build the Dockerfile from the wheel's bundle, and leave the image's archive unpacked in `folder`."""
    work = folder / "work"
    work.mkdir()
    (work / "containers.conf").write_text(f'[network]\nnetwork_config_dir = "{work}"\n')
    # buildah's store is a tmpfs that only this script sees, so it leaves nothing behind.
    script = """
        for folder in /var/lib /var/cache; do mount -t tmpfs tmpfs $folder; done
        buildah() { command buildah --storage-driver=overlay --runroot=/var/lib/run "$@"; }
        buildah pull docker-archive:base.tar
        buildah build --isolation=chroot --pull-never --format=docker --tag=gpupack "$@"
        buildah push gpupack docker-archive:image.tar
        tar --extract --file=image.tar --directory=..
    """
    write_archive(work / "base.tar", {_BASE: base})
    arguments = [
        *(f"--volume={file}:{file}:ro" for file in _PIP_FILES if Path(file).exists()),
        str(write_bundle(work) / "image"),
    ]
    env = {"CONTAINERS_CONF": str(work / "containers.conf"), "TMPDIR": str(work)}
    run("unshare", "--mount", f"--wd={work}", "sh", "-ec", script, "sh", *arguments, env=env, what="buildah")
    shutil.rmtree(work)


def _site_packages(image: Image) -> str:
    """Return the folder of the image that gpupack's packages are installed in."""
    folders = set()
    for layer in image.layers:
        with tarfile.open(layer) as tar:
            files = map(PurePath, tar.getnames())
            folders |= {str(file.parents[1]) for file in files if file.match("gpupack/cli.py")}
    [folder] = folders
    return folder
