// Turns strings into ids: a Hash, or a Lookup.
#pragma once

#include <optional>

#include "ids/vocabulary.h"
#include "proto/example.h"

namespace fastrec {

// A string's id is its place in the vocabulary, if there is one and it is in it. Otherwise it is
// one of the buckets that follow the vocabulary, or with none of those `fallback`.
struct Ids {
  static constexpr size_t kAtOnce = Vocabulary::kAtOnce;

  // For up to kAtOnce strings. Throws a Mismatch, whose `found` is the index of one that has no id.
  void Of(std::span<const Bytes> strings, int64_t* ids) const;

  // For a list's first `count` values. Returns how many it has.
  uint64_t Of(const List& list, uint64_t count, int64_t* ids) const;

  Kind kind = Kind::kBytes;  // Of the lists that it takes.
  std::shared_ptr<const Vocabulary> vocabulary{};
  uint64_t buckets = 0;
  std::optional<int64_t> fallback{};
};

}  // namespace fastrec
