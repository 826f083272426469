// Why a record does not fit a schema. Only facts: the words are put together in Python.
#pragma once

#include <string>
#include <vector>

#include "proto/types.h"
#include "record/record.h"

namespace fastrec {

enum class MismatchCause {
  kMalformed,        // Not protobuf wire format, or another message than an Example.
  kUnknownKey,       // The schema is closed, and lacks a key of the record.
  kMissing,          // No value, and no default.
  kWrongSection,     // A feature that exists only as a feature list, or the reverse.
  kWrongKind,        // found: the Kind
  kWrongCount,       // found: values
  kNotOneValue,      // found: bytes values
  kWrongSize,        // found: bytes. shape: the expected one, with -1 for a free dimension
  kOutOfRange,       // found: the value, or a float's bits
  kTooLong,          // found: the length
  kBadDimension,     // found: the axis whose feature is not one non-negative integer
  kShapesDiffer,     // shape: this record's, and then the batch's first
  kNotATensor,       // Not a sound TensorProto.
  kHeaderAsRaw,      // A TensorProto or a file, where an array's memory was expected.
  kTensorType,       // found: TensorFlow's dtype code
  kTensorShape,      // shape: the tensor's
  kTensorTooLarge,   // shape: the tensor's
  kNotAnImage,       // Of no format that is read. found: bytes. detail: the first of them
  kBrokenImage,      // detail: what the library says
  kImageTooLarge,    // shape: its height and width
  kImageDepth,       // 16 bits, for an output of 8.
  kBlendedIndices,   // A palette's indices would be averaged.
  kFramesDiffer,     // One Geometry for two sizes. shape: this frame's, and then the first's
  kLengthsDiffer,    // Of columns that are packed together. shape: this one's, and the first's
  kOverBudget,       // Longer than a row or a batch may be. shape: the length
  kUnplannedLength,  // Not as long as when it was measured. shape: its length now, and then
  kImageSize,        // Not the one size that is allowed. shape: its height and width
  kWrongSteps,       // Not the one number that is allowed. found: timesteps
  kBrokenZlib,       // detail: why
  kInflatesTooFar,   // found: the limit in bytes
  kMembersDiffer,    // Of a stack. shape: this member's length, and the first's
  kBadPartition,     // detail: its key. found: its kind. shape: the items to cut, and its size
  kPartitionSteps,   // detail: its key. found: its timesteps. shape: those of the values
  kIndexCount,       // detail: its key. found: indices, or -1 for another kind. shape: the values
  kIndexOutOfRange,  // detail: its key. found: the index. shape: the size of its axis
  kBlendedMask,      // An image that looks like a mask would be averaged.
  kGreyPalette,      // One channel could mean the palette's indices or its levels.
  kMaskProportions,  // shape: the mask's height and width, and then its image's
  kNeedsPillow,      // A rare format, without the library for it.
  kAnimated,         // It has several frames.
  kUnknownValue,     // Not in a vocabulary. detail: its start
};

// Thrown inside the decoder. Callers catch it on the way up to add the timestep, column and
// location.
struct Mismatch {
  explicit Mismatch(MismatchCause what, int64_t value = 0, Shape dims = {})
      : cause(what), found(value), shape(std::move(dims)) {}

  // False where the record is sound and only the user can decide, so that skipping would lose it.
  bool skippable() const {
    using enum MismatchCause;
    return cause != kUnplannedLength && cause != kBlendedIndices && cause != kBlendedMask &&
           cause != kGreyPalette && cause != kNeedsPillow;
  }

  MismatchCause cause;
  int64_t found;
  Shape shape;
  std::string detail;
  int64_t column = -1;
  int64_t timestep = -1;  // In a feature list.
  size_t member = 0;      // In a stack.
  Location where;
  std::string payload;  // The record, for the diagnosis. Empty if it was not kept.
};

}  // namespace fastrec
