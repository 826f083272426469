"""Reads URLs. fsspec's in-memory store stands in for s3://, gs://, hf:// or https://."""

import tempfile

import fsspec

import fastrec

with tempfile.TemporaryDirectory() as folder:
    for shard in range(2):
        with fastrec.Writer(f"{folder}/shard", compression="gzip") as writer:
            writer.write_batch({"number": range(100 * shard, 100 * shard + 100)})
        fsspec.filesystem("memory").put(f"{folder}/shard", f"/bucket/train-{shard:05}-of-00002")

# For a public bucket on S3: fastrec.Reader("s3://bucket/train-*", storage_options={"anon": True})
reader = fastrec.Reader("memory://bucket/train-*", batch_size=64)
print(f"sum: {sum(batch['number'].sum() for batch in reader)}")
