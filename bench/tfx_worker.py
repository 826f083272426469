"""Times tfx-bsl's decoder once for each line of input. It gets its records from memory."""

import pickle
import sys
import time

import pyarrow  # noqa: F401  (The extension needs it loaded.)
from tfx_bsl.cc.tfx_bsl_extension.coders import ExamplesToRecordBatchDecoder

with open(sys.argv[1], "rb") as file:
    records = pickle.load(file)
decoder = ExamplesToRecordBatchDecoder()
for line in sys.stdin:
    size, start = int(line), time.perf_counter()
    batches = (records[at : at + size] for at in range(0, len(records), size))
    rows = sum(decoder.DecodeBatch(batch).num_rows for batch in batches)
    print(rows / (time.perf_counter() - start), flush=True)
