// Copies the decoded records of one step to the packed rows that a plan has for them.
#pragma once

#include "batch/batch.h"
#include "plan/plan.h"

namespace fastrec {

// What the step's arrays will take.
uint64_t PackedBytes(const Plan& plan, uint64_t step);

// For each column its items, segment ids and positions; then each row's source, if the schema has a
// column for that. The other columns have a varying length, and items of one size. The items of a
// record that was skipped become padding.
Batch PackedBatch(const Plan& plan, uint64_t step, BatchBuilder& decoded, Pool& pool);

}  // namespace fastrec
