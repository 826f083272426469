// Joins the pieces of a column whose rows vary in size into ragged or padded arrays.
#pragma once

#include <span>

#include "batch/batch.h"

namespace fastrec {

// Appends the column's arrays. The pieces must be in order; their values are used up.
void Assemble(const Schema& schema, size_t column, std::span<Piece> pieces, Pool& pool,
              std::vector<Array>& arrays);

// The new memory that Assemble needs for the values, or somewhat more. kUnbounded on overflow.
uint64_t BytesToAssemble(const Schema& schema, size_t column, std::span<const Piece> pieces);

// Fills `size` bytes with copies of `pad`, which is the memory of one element.
void FillWithPad(uint8_t* to, size_t size, const std::string& pad);

// The length of each row of the column.
Array AssembleLengths(const Schema& schema, size_t column, std::span<const Piece> pieces,
                      Pool& pool);

}  // namespace fastrec
