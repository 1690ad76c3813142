"""Which columns of a box catalogue are its positions, velocities and weights."""

import re

import numpy as np

from hpclss.core import Array
from hpclss.formats.catalogues.columns import StoredColumns
from hpclss.formats.catalogues.layout import POSITION, VECTORS, VELOCITY, WEIGHT
from hpclss.formats.catalogues.units import speed_unit
from hpclss.formats.layout import SKIP

_POSITIONS = "pos|positions?|coords?|coordinates?"
_VELOCITIES = "v|vel|velocity|velocities|vpec|pecvel"
_REDSHIFT_SPACE = re.compile(r"[xyz]_?rsd|(pos|positions?)_?rsd\[[0-2]\]", re.IGNORECASE)
_FEWEST_ROWS = 30  # that can show whether values lie on both sides of zero

Roles = dict[str, int]  # the index of the column that holds each of x, y, z, vx, vy, vz and weight


def is_in_redshift_space(name: str) -> bool:
    """Whether a column's name, such as EZmock's `z_rsd`, says that velocities have displaced it."""
    return bool(_REDSHIFT_SPACE.fullmatch(name))


def role_of(name: str) -> str | None:
    """Return what a column's name says it is: `V_X`, `x_vel` and `Velocity[0]` all give `vx`."""
    name = re.sub(r"[_\s.-]", "", name.lower())
    name = re.sub(r"(?<=.)\[([0-2])\]$", lambda part: POSITION[int(part[1])], name)
    for axis in POSITION:
        if re.fullmatch(rf"({_POSITIONS})?(rsd)?{axis}|{axis}({_POSITIONS}|rsd)", name):
            return axis
        if re.fullmatch(rf"({_VELOCITIES}){axis}|{axis}({_VELOCITIES})", name):
            return f"v{axis}"
    return WEIGHT if name in ("weight", "weights") else None


def _by_order(file: StoredColumns) -> Roles:
    """Take the first three columns of numbers of a file without names, and the next three if they are velocities."""
    numeric = [index for index, column in enumerate(file.columns) if column.numeric]
    if len(numeric) != 3 and len(numeric) < 6:
        raise ValueError(f"has {len(numeric)} unnamed columns: say what they are in 'columns', such as [x, y, z, _]")
    if len(numeric) > 6:
        moving = _of_either_sign(file, numeric[3:])
        if moving and moving[:3] != numeric[3:6]:
            raise ValueError(
                f"has {len(numeric)} unnamed columns, of which the fourth to sixth do not look like velocities: "
                "say what they are in 'columns', such as [x, y, z, _, vx, vy, vz]"
            )
    has_velocities = not any(map(is_one_signed, _samples(file, numeric[3:6])))
    return dict(zip(POSITION + VELOCITY if has_velocities else POSITION, numeric, strict=False))


def _by_name(file: StoredColumns) -> Roles:
    """Take the columns whose names say what they are. Of two for one role, the one spelt as the others are wins."""
    names = file.names
    roles: Roles = {}
    for vector in (POSITION, VELOCITY, (WEIGHT,)):
        spelling = None
        for role in vector:
            indices = [index for index, name in enumerate(names) if role_of(name) == role]
            if len(indices) > 1 and not any(is_in_redshift_space(names[index]) for index in indices):
                alike = [index for index in indices if _spelling(names[index]) == spelling]
                indices = alike or [index for index in indices if names[index].lower() == role] or indices
            if len(indices) > 1:
                choices = " or ".join(f"'{names[index]}'" for index in indices)
                raise ValueError(f"{role} could be the column {choices}: say which in 'columns'")
            if indices:
                roles[role] = indices[0]
                spelling = _spelling(names[indices[0]])
    if not set(POSITION) <= set(roles):
        raise ValueError(f"has no columns x, y and z, only {', '.join(names)}: say which they are in 'columns'")
    return roles


def _spelling(name: str) -> str:
    return re.sub("[XYZ]", "X", re.sub("[xyz0-2]", "x", name))


def _as_listed(file: StoredColumns, columns: tuple[str, ...]) -> Roles:
    """Take the leading columns in the order that the user lists. They may permute the header's axes, but no more."""
    if len(columns) > len(file.columns):
        raise ValueError(f"has {len(file.columns)} columns, but 'columns' names {len(columns)}")
    roles = {role: index for index, role in enumerate(columns) if role != SKIP}
    stated_roles = [role_of(name) for name in file.names]
    axes: dict[str, str] = {}
    for role, index in roles.items():
        stated = stated_roles[index]
        if stated is None:
            agrees = role == WEIGHT or role not in stated_roles
        else:
            agrees = role[:-1] == stated[:-1] and axes.setdefault(role[-1], stated[-1]) == stated[-1]
        if not agrees:
            name = file.names[index]
            raise ValueError(
                f"'columns' takes column {index + 1} for {role}, but the header calls it '{name}'; if that is meant, "
                f"give 'columns' by name, such as {{{role}: {name}, ...}}"
            )
    return roles


def _as_named(file: StoredColumns, columns: dict[str, str]) -> Roles:
    """Take the columns that the user names."""
    if not any(file.names):
        raise ValueError("its columns have no names: give 'columns' as a list in order, such as [x, y, z]")
    roles: Roles = {}
    for key, name in columns.items():
        labels = {role: f"{name}[{axis}]" for axis, role in enumerate(VECTORS.get(key, ()))} or {key: name}
        for role, label in labels.items():
            if file.index(label) in roles.values():
                raise ValueError(f"'columns' names '{label}' twice")
            roles[role] = file.index(label)
    return roles


def assign_roles(file: StoredColumns, columns: tuple[str, ...] | dict[str, str] | None) -> Roles:
    """Return the index of each of x, y, z, vx, vy, vz and weight that the file holds, given the setting `columns`."""
    if not file.columns:
        raise ValueError("the catalogue is empty: it holds no columns")
    if isinstance(columns, tuple):
        return _as_listed(file, columns)
    if file.unmatched_labels:
        raise ValueError(
            f"its header '{file.unmatched_labels[:100]}' does not match the {len(file.columns)} columns of its rows: "
            "correct it, or list them in 'columns', such as [x, y, z, _, vx, vy, vz]"
        )
    if columns is not None:
        return _as_named(file, columns)
    return _by_name(file) if any(file.names) else _by_order(file)


def is_one_signed(values: Array) -> bool:
    """Whether `values` lie on one side of zero, as masses, weights and speeds do and a velocity's do not."""
    return len(values) >= _FEWEST_ROWS and bool((values > 0).any() != (values < 0).any())


def _samples(file: StoredColumns, indices: list[int]) -> list[Array]:
    try:
        return list(file.sample(indices).T) if indices else []
    except ValueError:  # an HDF5 group may hold other arrays beside the catalogue's
        return [file.sample([index])[:, 0] for index in indices]


def _of_either_sign(file: StoredColumns, indices: list[int]) -> list[int]:
    """Return those of the columns whose values scatter about zero, as a velocity's do."""
    scattered = []
    for index, values in zip(indices, _samples(file, indices), strict=True):
        if len(values) >= _FEWEST_ROWS and min(np.mean(values > 0), np.mean(values < 0)) > 0.1:
            scattered.append(index)
    return scattered


def velocity_columns(file: StoredColumns, roles: Roles) -> list[int]:
    """Return the columns that may be velocities, whether or not they are used: by role, name, unit or else values."""
    if used := [roles[role] for role in VELOCITY if role in roles]:
        return used
    others = [index for index, column in enumerate(file.columns) if column.numeric and index not in roles.values()]
    named = [index for index in others if role_of(file.names[index]) in VELOCITY]
    if named:
        return named
    if file.rows < _FEWEST_ROWS:
        return [index for index in others if speed_unit(file.columns[index].unit) or "v" in file.names[index].lower()]
    return _of_either_sign(file, others)
