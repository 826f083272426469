// Looks at records with no schema, to learn what they hold.
#pragma once

#include <array>
#include <limits>
#include <map>
#include <string>

#include "proto/example.h"

namespace fastrec {

// All that one record holds: a list for each feature, and one for each timestep of a feature list.
// Valid as long as the record and the scratch memory. Throws a Mismatch if it is no Example.
using Contents = std::map<std::pair<Section, std::string_view>, std::vector<List>>;
Contents ParseContents(Bytes record, Scratch& scratch);

template <class T>
struct MinMax {
  T low = std::numeric_limits<T>::max(), high = std::numeric_limits<T>::lowest();

  bool empty() const { return high < low; }
  void Add(T value) {  // NaN changes neither.
    if (value < low) low = value;
    if (value > high) high = value;
  }
};

class Survey {
 public:
  // The values of one format: a FileFormat's name, "TensorProto", "text" or "binary".
  struct Sample {
    uint64_t values = 0;
    std::string start;  // Of the first.
  };
  struct Tally {
    uint64_t records = 0;                // Records with a value for the key.
    std::array<uint64_t, 4> lists = {};  // Lists with values, by Kind.
    Kind declared = Kind::kNone;         // The last kind met, even on an empty list.
    MinMax<int64_t> timesteps, counts, integers, sizes;
    MinMax<float> floats;
    uint64_t nans = 0, infinities = 0;
    std::map<std::string_view, Sample> formats;  // Of bytes values that are not empty.
  };
  using Tallies = std::map<std::pair<Section, std::string>, Tally>;

  // Past this many distinct keys, further ones are not tallied.
  static constexpr size_t kMostKeys = 100'000;

  // Returns false, and counts nothing, unless this is an Example whose keys are all text.
  bool Add(Bytes record, Scratch& scratch);

  const Tallies& tallies() const { return tallies_; }

 private:
  void Count(const List& list, Tally& tally);

  Tallies tallies_;
  std::vector<int64_t> integers_;
};

}  // namespace fastrec
