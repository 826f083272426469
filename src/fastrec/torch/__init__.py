"""fastrec for PyTorch: a loader, datasets for other loaders, and prefetching to a device."""

from fastrec._base.errors import needs_extra

with needs_extra("torch", "fastrec.torch"):
    from fastrec.torch._dataset import Dataset
    from fastrec.torch._loader import DataLoader
    from fastrec.torch._map_dataset import MapDataset
    from fastrec.torch._prefetch import prefetch
    from fastrec.torch._tensors import _TensorRagged as _TensorRagged  # Pickles name it here.

__all__ = ["DataLoader", "Dataset", "MapDataset", "prefetch"]
