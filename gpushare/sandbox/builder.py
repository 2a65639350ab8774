"""Builds images with buildah, in a store of its own, on a Debian base that needs no registry."""

import json
import os
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

from gpushare.sandbox import cache
from gpushare.sandbox.commands import Command, contained, run, step

_FOLDER = cache.CACHE / "builder"
_DEBIAN = [
    "--variant=essential",
    "--include=python3,python3-venv,ca-certificates,libstdc++6,procps",
    "--dpkgopt=force-unsafe-io",
    *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")),
    "--skip=output/dev",
    "bookworm",
]
BASE = f"localhost/base:{cache.content_key(*_DEBIAN)}"

# buildah looks through every image at each step, so a small store is a quick one.
_KEPT_BUILDS = 3
_MOST_IMAGES = 120
_PIP_SETTINGS = ("index-url", "proxy", "trusted-host", "timeout", "default-timeout")


def build(tag: str, context: Path, target: str, layout: Path) -> None:
    """Builds one stage of the context's Dockerfile into an OCI layout. Needs the builder's lock."""
    _tidy()
    _ensure_base()
    volumes = {
        _FOLDER / "downloads": "/root/.cache",
        _write_pip_settings(): "/etc/pip.conf:ro",
        _FOLDER / "ca.crt": "/etc/pip-ca.crt:ro",
    }
    (_FOLDER / "downloads").mkdir(exist_ok=True)
    _buildah(
        [
            *("build", "--layers", "--isolation=chroot", "--pull-never"),
            *(f"--volume={source}:{inside}" for source, inside in volumes.items()),
            *(f"--build-arg=BASE={BASE}", f"--target={target}", f"--tag={tag}", context),
        ]
    )
    # `push` would compress every layer again; `commit` skips those that the layout already has.
    container = _buildah(["from", "--pull-never", tag]).strip()
    _buildah(["commit", "--rm", "--disable-compression", container, f"oci:{layout}:{tag}"])


def _buildah(arguments: Command) -> str:
    store = [f"--root={_FOLDER}/store", f"--runroot={_FOLDER}/run", "--storage-driver=overlay"]
    return run(contained(["buildah", *store, *arguments]))


def _tags() -> list[list[str]]:
    """The tags of each image, newest image first. Cached steps have none."""
    images = json.loads(_buildah(["images", "--all", "--json"])) or []
    images.sort(key=lambda image: image["created"], reverse=True)
    return [image["names"] or [] for image in images]


def _tidy() -> None:
    """Drops what an interrupted build left, and old builds with the steps that only they use."""
    _buildah(["rm", "--all"])
    images = _tags()
    if len(images) > _MOST_IMAGES:
        _buildah(["rmi", "--all", "--force"])
        return
    builds: dict[str, list[str]] = {}
    for tags in images:
        for tag in tags:
            builds.setdefault(tag.partition(":")[0], []).append(tag)
    if old := [tag for tags in builds.values() for tag in tags[_KEPT_BUILDS:]]:
        _buildah(["rmi", *old])


def _ensure_base() -> None:
    if any(BASE in tags for tags in _tags()):
        return
    archive = _FOLDER / f"base-{BASE.partition(':')[2]}.tar"
    if not archive.exists():
        with step("Making a Debian base image, once for this machine"):
            scratch = _FOLDER / "scratch"
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            partial = scratch / "base.tar"
            run(contained(["env", f"TMPDIR={scratch}", "mmdebstrap", *_DEBIAN, partial]))
            partial.rename(archive)
    container = _buildah(["from", "scratch"]).strip()
    _buildah(["add", container, archive, "/"])
    path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    _buildah(["config", f"--env={path}", container])
    _buildah(["commit", "--rm", container, BASE])


def _write_pip_settings() -> Path:
    """Lets pip in a build reach packages as this machine's does. No image keeps these files."""
    listing = subprocess.run(
        [sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True
    ).stdout
    found = {}
    for line in sorted(listing.splitlines(), key=lambda line: line.startswith(":env:")):
        key, _, value = line.partition("=")
        found[key.rpartition(".")[2]] = value.strip("'")
    settings = {key: value for key, value in found.items() if key in _PIP_SETTINGS}
    authorities = found.get("cert") or ssl.get_default_verify_paths().cafile
    (_FOLDER / "ca.crt").touch()
    if authorities and os.path.isfile(authorities):
        shutil.copyfile(authorities, _FOLDER / "ca.crt")
        settings["cert"] = "/etc/pip-ca.crt"
    file = _FOLDER / "pip.conf"
    file.touch(mode=0o600)  # An index address may hold a password.
    file.write_text("[global]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items()))
    return file
