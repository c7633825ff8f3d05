"""Frees the space of work that a run no longer uses."""

import posixpath
from typing import NamedTuple

from kaname import storage
from kaname.errors import KanameError
from kaname.run.inventory import Inventory, get_parents
from kaname.run.lease import Lease
from kaname.run.manifest import PENDING, WORK, load_manifests


class Cleanup(NamedTuple):
    file_count: int
    byte_count: int
    directories: list[str]  # that held the files, relative to the run


def clean_run(url: str, *, dry_run: bool = False) -> Cleanup:
    """Remove recorded files under `work/` that no result or unfinished command uses."""
    if not load_manifests(url):
        raise KanameError(f"There is no kaname run at {url}.")
    with Lease(url):
        manifests = load_manifests(url)
        inventory = Inventory.load(url, manifests)
        inventory.recover_open_directories()
        inventory.files |= {path: [] for path in inventory.unverified_files}
        inventory.unverified_files = {}
        used_paths = inventory.get_paths(p for manifest in manifests for p in manifest.get_parts())
        input_urls = (item.get("url", "") for manifest in manifests for item in manifest.inputs)
        used_paths |= set(map(inventory.get_path, input_urls))
        # A completion marker is named after the prefix that its task's files share.
        used_paths |= {
            f"{prefix}.done"
            for path in used_paths
            for prefix in (path, posixpath.splitext(path)[0], posixpath.dirname(path))
        }
        if storage.exists(f"{url}/{PENDING}"):
            for directory, is_current in inventory.retained_directories.items():
                used_paths |= inventory.select_files(directory) if is_current else set()
        unused_paths = inventory.select_files(WORK) - used_paths
        directories = sorted({get_parents(path)[-2] for path in unused_paths})
        sizes = {
            f"{directory}/{name}": size
            for directory in directories
            for name, size in storage.sizes(f"{url}/{directory}").items()
            if f"{directory}/{name}" in unused_paths
        }
        if not dry_run:
            inventory.remove_files(unused_paths)
            inventory.records = {}  # those still in use are in the manifests
            inventory.save()
    return Cleanup(len(sizes), sum(sizes.values()), directories)
