// Single batches, made by the calling thread with no pipeline.
#pragma once

#include "decode/decoder.h"
#include "source/file_table.h"

namespace fastrec {

// The records with these numbers, in this order.
Batch Gather(FileTable& files, std::span<const uint64_t> numbers, const Checks& checks,
             std::shared_ptr<const Schema> schema, SkipPolicy skip_policy);

// Payloads anywhere in memory. Each is located by its index in the list, as a record number.
Batch DecodePayloads(std::span<const Bytes> payloads, std::shared_ptr<const Schema> schema,
                     SkipPolicy skip_policy);

}  // namespace fastrec
