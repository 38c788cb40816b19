"""How much a file may claim to hold, for the room that it takes."""

from unbraid.errors import InputError

ALWAYS_BELIEVED = 2**28
# Deflate, which ZIP and HDF5 use, cannot pass 1,032.
MAX_COMPRESSION = 2000


def require_believable(what: str, declared: int, stored: int, most: int = MAX_COMPRESSION) -> None:
    if declared > max(ALWAYS_BELIEVED, most * stored):
        raise InputError(
            f"{what} would unpack to {declared:,} bytes from {stored:,}, and past "
            f"{ALWAYS_BELIEVED // 2**20} MiB the limit is {most:,} to one. The file may be damaged "
            "or unfinished. Export it again, without compression if it is sound."
        )
