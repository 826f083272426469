"""fastrec for Ray Data."""

from fastrec._base.errors import needs_extra

with needs_extra("ray", "fastrec.ray"):
    from fastrec.ray._index import index
    from fastrec.ray._read import read
    from fastrec.ray._write import write

__all__ = ["index", "read", "write"]
