"""The forms in which a loader is stored: checkpoints and pickles."""

from collections.abc import Mapping
from typing import Any

from qdp._errors import InvalidInputError
from qdp._inputs.paths import anchored, is_path
from qdp._inputs.selection import column_names

CHECKPOINT_VERSION, PICKLE_VERSION = 1, 2
#: The attributes of a loader of version 0.1.0 that are no settings.
_FORMER_ATTRIBUTES = {"_given", "_epoch", "_epoch_is_set", "_position", "_resume", "_opened"}

#: The name of each setting in a pickle, and its attribute, which is also its name in a pickle of version
#: 0.1.0.
PICKLED = {
    "device_id": "_device_id",
    "backend": "_backend",
    "precision": "_precision",
    "fill_zero": "_fill_zero",
    "num_qubits": "_qubits",
    "encoding_method": "_method",
    "total_batches": "_total",
    "batch_size": "_size",
    "shuffle": "_shuffle",
    "buffer_rows": "_buffer_rows",
    "seed": "_seed",
    "drop_last": "_drop_last",
    "rank": "_rank",
    "world_size": "_world_size",
    "prefetch": "_prefetch",
    "yields_rows": "_yields_rows",
}


def upgraded(old: dict[str, Any]) -> dict[str, Any]:
    """Version 0.1.0 pickled its attributes."""
    given = old["_given"] and old["_given"] | {"columns": column_names(old["_given"]["columns"])}
    if given and is_path(given["data"]):
        given["data"] = anchored(given["data"])
    position = {"epoch": old["_epoch"], "epoch_is_set": old["_epoch_is_set"], "start": old["_resume"]}
    settings = {name: old[attribute] for name, attribute in PICKLED.items() if attribute in old}
    added = {name: old[name] for name in old.keys() - _FORMER_ATTRIBUTES - {*PICKLED.values()}}
    return {
        "source": given,
        "place": (old["_epoch"], old["_position"]),
        "added": added,
        **settings,
        **position,
    }


def check_identity(checkpoint: Mapping[str, Any], own: dict[str, Any]) -> None:
    for name, value in own.items():
        if checkpoint.get(name) != value:
            cause = (
                "another source"
                if name in ("source", "rows")
                else f"{name}={checkpoint.get(name)!r}, not {value!r}"
            )
            raise InvalidInputError(f"the checkpoint was taken with {cause}; set the loader up as it was")
