"""Reading what /proc says of a process or a descriptor."""


def name_and_status(process: int | str) -> tuple[bytes, list[bytes]]:
    """The fields begin with its state, parent, group and session."""
    with open(f"/proc/{process}/stat", "rb", buffering=0) as file:
        name, _, fields = file.read().partition(b"(")[2].rpartition(b")")
    return name, fields.split()


def mount_number(descriptor: int) -> int:
    with open(f"/proc/self/fdinfo/{descriptor}", "rb") as file:
        return int(file.read().partition(b"mnt_id:")[2].split()[0])
