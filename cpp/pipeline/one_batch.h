// Single batches, made by the calling thread with no pipeline.
#pragma once

#include "decode/decoder.h"
#include "source/file_table.h"

namespace fastrec {

// The records with these numbers, in this order.
Batch Gather(FileTable& files, std::span<const uint64_t> numbers, const Checks& checks,
             std::shared_ptr<const Schema> schema, SkipPolicy skip_policy, const Labels& labels);

// Payloads anywhere in memory. With no `locations`, each one's index stands for its record number.
Batch DecodePayloads(std::span<const Bytes> payloads, std::span<const Location> locations,
                     std::shared_ptr<const Schema> schema, SkipPolicy skip_policy,
                     const Labels& labels);

}  // namespace fastrec
