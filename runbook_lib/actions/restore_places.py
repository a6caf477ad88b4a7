"""Where each part of an archived install goes on this machine, and what its paths and links become.

An archive does not choose. A part goes where this install already has one, or into the state folder. Only a workspace
may also keep its own place, if that is free or holds a workspace.
"""

import os
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import count
from pathlib import Path

from runbook_lib.actions.reach import overreach
from runbook_lib.files import children
from runbook_lib.gate.reasons import Model
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.record import Target
from runbook_lib.openclaw.archived import Archived, layout_of
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import NOTES_FOLDER, ROOT_FILES, SEEDED
from runbook_lib.openclaw.mounts import is_unmounted
from runbook_lib.openclaw.relocation import moved
from runbook_lib.openclaw.snapshot_paths import whole_install
from runbook_lib.paths import owner_among, parent_of, real, within

_SIGNS_OF_AN_AGENT = ("MEMORY.md", "SOUL.md", "IDENTITY.md")
# Below these, in the state folder, OpenClaw only reads through a link.
_CODE = ("skills", "extensions", "npm", "tools", "git", "dev")


class Part(Model):
    role: str
    layer: Layer
    source: str | None  # its name in the archive; None if the archive lacks it
    to: str  # on this machine's disk


class Places:
    """Paths are as the old or the new OpenClaw names them, unless they come from `on_disk`."""

    def __init__(self, old: Archived, install: Install) -> None:
        self._old, self._install, self._paths = old, install, install.host.paths
        self.new = new = layout_of(install)
        self._in_use = set(whole_install(install))
        self._homes = dict.fromkeys({old.layout.home, old.resolved(old.layout.home)} - {"/"}, self._real(new.home))
        self._places: dict[str, str] = {}  # of each part, with every link resolved at both ends
        self.parts: dict[str, Part] = {}  # by its old place
        names = (f"restored-{number}" if number > 1 else "restored" for number in count(1))
        self._aside = next(name for name in names if not old.kind(f"{old.layout.state}/{name}"))
        self._place_parts()
        self._divide_at_mounts()

    def of(self, path: str) -> str:
        """The new place of what an old path leads to."""
        return moved(self._old.resolved(path), self._places)

    def on_disk(self, path: str) -> str:
        return str(self._paths.to_host(path))

    def holds(self, path: str) -> bool:
        """Whether an old path, as it is spelt, lies in one of the parts."""
        return any(within(path, place) for place in self._places)

    def aside(self, path: str) -> str:
        """In the state folder, for what has no other place."""
        return f"{self.of(self._old.layout.state)}/{self._aside}{moved(path, dict.fromkeys(self._homes, ''))}"

    @property
    def moves(self) -> dict[str, str]:
        """What becomes of each path that is written down."""
        old, new = self._old.layout, self.new
        moves = self._homes | ({old.home: new.home} if old.home != "/" else {}) | self._places
        # OpenClaw files jobs under the state folder's name, and a workspace's records under its real path.
        moves |= {old.state: new.state, old.config: new.config, old.credentials: new.credentials}
        for agent in self._old.agents:
            for path in (str(agent.workspace), self._old.resolved(str(agent.workspace)), str(agent.directory)):
                stays = self._real(path) == self.of(path) == self._old.resolved(path)
                moves[path] = path if stays else self.of(path)
        return moves

    def links(self) -> Iterator[tuple[str, str | None]]:
        """Each stored link that cannot stay as it is, with its new target, or None if it is left out."""
        owner = owner_among(self._places)
        for stored, entry in self._old.entries.items():
            if entry.kind == "symlink" and (link := self._old.named(stored)) and (part := owner(link)):
                target = self._new_target(link, entry.link, part)
                if target != entry.link:
                    yield stored, target

    def _new_target(self, link: str, target: str, part: str) -> str | None:
        place, spelt = moved(link, self._places), os.path.normpath(os.path.join(parent_of(link), target))
        if self.holds(self._old.resolved(link)):
            if os.path.normpath(target) != target.rstrip("/") or not self.holds(spelt):
                return self.of(link)
            wanted = moved(spelt, self._places)
            return target if os.path.normpath(os.path.join(parent_of(place), target)) == wanted else wanted
        # It leads out of the install, where neither OpenClaw nor our checks may come to write.
        if os.path.islink(self.on_disk(place)) and os.readlink(self.on_disk(place)) == target:
            return target
        first = link[len(part) + 1 :].partition("/")[0]
        is_workspace = self.parts[part].layer is Layer.WORKSPACE
        only_read = first not in (*ROOT_FILES, NOTES_FOLDER, *SEEDED) if is_workspace else first in _CODE
        return moved(target, self._homes) if only_read else None

    def _place_parts(self) -> None:
        old, new, layout = self._old, self.new, self._old.layout
        self._add(old.resolved(layout.state), self._real(new.state), "<state folder>", Layer.STATE)
        wanted: dict[str, tuple[str, Layer, str | None]] = {}
        fixed = (layout.config, new.config, Layer.CONFIG), (layout.credentials, new.credentials, Layer.CREDENTIALS)
        for before, after, layer in fixed:
            follows_state = within(before, layout.state) and moved(before, {layout.state: new.state}) == after
            if old.kind(before):
                wanted[old.resolved(before)] = f"<{layer}>", layer, None if follows_state else self.own(after)
        for agent in old.agents:
            wanted.setdefault(old.resolved(str(agent.workspace)), (agent.workspace_role, Layer.WORKSPACE, None))
            if not self.holds(folder := old.resolved(str(agent.directory))):
                wanted.setdefault(folder, (f"<folder of agent {agent.number}>", Layer.STATE, None))
        for number, include in enumerate(map(str, old.config.includes), 1):
            wanted.setdefault(
                old.resolved(include), (f"<include {number}>", Layer.CONFIG, self._beside_config(include))
            )
        others = (top for top in filter(None, map(old.named, old.tops)) if top not in wanted and not self.holds(top))
        for number, top in enumerate(others, 1):
            is_copy = parent_of(top) == parent_of(layout.config) and fnmatch(top, "*.json*.*")
            wanted[top] = f"<other part {number}>", Layer.STATE, self._beside_config(top) if is_copy else None
        for place, (role, layer, chosen) in sorted(wanted.items()):
            if place not in self.parts:
                self._add(place, chosen or self._destination(place, layer), role, layer)

    def _add(self, place: str, destination: str, role: str, layer: Layer) -> None:
        source = self._old.stored(place) if self._old.kind(place) else None
        self._places[place] = destination
        self.parts[place] = Part(role=role, layer=layer, source=source, to=self.on_disk(destination))

    def _destination(self, place: str, layer: Layer) -> str:
        if self.holds(place):
            return moved(place, self._places)
        at_home, same_install = moved(place, self._homes), self._old.layout.state == self.new.state
        for candidate in map(self.own, dict.fromkeys((at_home, place))):
            disk = Path(self.on_disk(candidate))
            is_near = same_install or any(within(candidate, home) for home in self._homes.values())
            suits = is_near and layer is Layer.WORKSPACE and self._suits_workspace(candidate, disk)
            is_transcript = ".jsonl" in disk.name and any(
                disk.parent == one.store.parent for one in self._install.agents
            )
            if (suits or is_transcript or str(disk) in self._in_use) and self._is_spare(candidate, layer):
                return candidate
        return self.aside(place)

    def _suits_workspace(self, candidate: str, disk: Path) -> bool:
        if any((disk / name).is_file() for name in _SIGNS_OF_AN_AGENT):
            return True
        is_empty = not os.path.lexists(disk) or (disk.is_dir() and not children(disk))
        return is_empty and _is_plain(candidate, self._real(self.new.home))

    def _beside_config(self, path: str) -> str | None:
        """An include is found from the config's folder."""
        old, new = parent_of(self._old.layout.config), parent_of(self.new.config)
        place = self.own(os.path.normpath(os.path.join(new, os.path.relpath(path, old))))
        if self._old.resolved(path) != os.path.join(self._old.resolved(parent_of(path)), os.path.basename(path)):
            return None  # a link, which leads to wherever the file goes
        is_free = not os.path.lexists(self.on_disk(place)) and _is_plain(place, self._real(new))
        is_ours = within(place, self._real(self.new.state)) or self.on_disk(place) in self._in_use
        return place if is_ours or is_free else None

    def _is_spare(self, candidate: str, layer: Layer) -> bool:
        """Neither another part's place, nor a home, nor a folder that others use."""
        disk = self.on_disk(candidate)
        if is_unmounted(Path(disk)) or any(within(taken, candidate) for taken in self._places.values()):
            return False
        state = {self._real(self.new.state): self._old.layout.state}
        if moved(candidate, state) != candidate and self._old.kind(moved(candidate, state)):
            return False  # the archive's state folder has something of that name
        is_file = os.path.isfile(disk)
        return not overreach(
            self._install, [Target(role="", layer=layer, path=disk, effect="modify" if is_file else "delete")]
        )

    def _divide_at_mounts(self) -> None:
        """What a container sees as one folder may be several on its host."""
        back = {new: old for old, new in self._places.items()}
        points = [*(self._old.layout.mounts or ())]
        points += [moved(point, back) for point in self.new.mounts or () if any(within(point, new) for new in back)]
        for number, point in enumerate(sorted(set(points)), 1):
            if self.holds(point) and self._old.kind(point) and self._old.resolved(point) == point not in self.parts:
                self._add(point, moved(point, self._places), f"<mount {number}>", Layer.STATE)

    def _real(self, path: str) -> str:
        return str(self._paths.to_inside(real(self.on_disk(path))) or path)

    def own(self, path: str) -> str:
        """Its real path, except for links in the state folder, which are about to go."""
        state = self._real(self.new.state)
        path = moved(path, {self.new.state: state})
        return path if within(path, state) else self._real(path)


def _is_plain(path: str, folder: str) -> bool:
    """Below `folder`, under no name that shells and desktops take settings or programs from."""
    names = path[len(folder) + 1 :].split("/")
    return within(path, folder) and path != folder and not any(n[0] == "." or n in ("bin", "Library") for n in names)
