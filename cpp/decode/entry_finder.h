// Scans a record for the keys of a schema.
//
// Each entry of the map of features goes to the first of three loops that can take it:
//
//   ScanExpectedEntries  the key that followed the previous key last time, if it has a shortcut
//   ScanShortEntries     any canonical entry of under 128 bytes with a short key, found by hash
//   ScanAnyField         whatever else protobuf allows
//
// The second teaches the first the order of the keys. A prediction is checked against every byte of
// the key, so it bears on speed only.
#pragma once

#include "batch/batch.h"

namespace fastrec {

// Not thread-safe. A key with a Schema::Shortcut is usually stored in its row the moment it is met;
// for any other, it notes where the value lies.
class EntryFinder {
 public:
  // The last entry met with some key.
  struct Hit {
    uint64_t stamp = 0;  // Which record. Stamps spare clearing every Hit for each one.
    Bytes value;         // Null if it is in its row already.
  };

  EntryFinder(const Schema& schema, Scratch& scratch);

  // Call before the first record of each piece.
  void BeginPiece(const BatchBuilder& batch, Arena& strings);

  // Returns whether shortcuts have stored every column, and nothing is left to do.
  bool Scan(Bytes record, uint64_t row) {
    if (keys_.empty() && !schema_.closed) return false;  // The record need not be an Example.
    ++stamp_;
    stored_ = 0;
    last_ = &start_;
    scratch_.Clear();
    ForEachSection(record, [&](Section section, Bytes map) {
      if (section == kFeatureLists) return ScanFeatureLists(map);
      const uint8_t* const end = map.end();
      for (const uint8_t* at = map.data; (at = ScanExpectedEntries(at, end, row)) != end;) {
        const uint8_t* next = ScanShortEntries(at, end, row);
        at = next != at ? next : ScanAnyField(at, end);
      }
    });
    if (has_ids_) StoreIds(row);
    return stored_ == parts_;
  }

  // After Scan: this Feature's value is in its row already. A later entry may have replaced it.
  void NoteStored(uint32_t key, const uint8_t* feature) {
    Bytes& value = keys_[key].feature.value;
    if (value.data == feature) value.data = nullptr;
  }

  // Whether the schema has keys, and the last record has none of them.
  bool FoundNone() const { return stored_ == 0 && !keys_.empty(); }

  // Null unless the last record has it.
  const Hit* Feature(uint32_t key) const { return Current(keys_[key].feature); }
  const Hit* FeatureList(uint32_t key) const { return Current(keys_[key].feature_list); }

 private:
  enum class Shortcut : uint8_t {
    kNone,
    kOneInteger,
    kOneFloat,
    kIntegers,
    kFloats,
    kOneString,
    kOneId
  };
  struct alignas(64) Key {
    Fingerprint fingerprint, mask;
    uint32_t size = 0;
    uint32_t prefix = 0;  // Its entry's first four bytes, with 0 for the entry's size.
    Key* next = nullptr;  // The short key that last followed it.
    Shortcut shortcut = Shortcut::kNone;
    uint32_t count = 0;       // The shortcut's values in a row,
    uint32_t stride = 0;      // and the bytes from one row to the next.
    uint8_t* rows = nullptr;  // The first row of the shortcut's column.
    const uint8_t* string =
        nullptr;  // For kOneId: the last value, whose size is the byte before it.
    Hit feature, feature_list;
  };

  void StoreIds(uint64_t row);
  bool Store(Key& key, Bytes feature, uint64_t row);
  const uint8_t* ScanExpectedEntries(const uint8_t* at, const uint8_t* end, uint64_t row);
  const uint8_t* ScanShortEntries(const uint8_t* at, const uint8_t* end, uint64_t row);
  const uint8_t* ScanAnyField(const uint8_t* at, const uint8_t* end);
  void ScanFeatureLists(Bytes map);
  const Hit* Current(const Hit& hit) const { return hit.stamp == stamp_ ? &hit : nullptr; }

  const Schema& schema_;
  Scratch& scratch_;
  Arena* strings_ = nullptr;
  const int64_t parts_ = schema_.parts;
  const bool has_ids_ = !schema_.of_single_ids.empty();
  const KeyTable::Hasher hasher_;
  std::vector<Key> keys_;
  Key start_;            // Stands before a record's first key.
  Key* last_ = nullptr;  // The last short key met, whose `next` is the prediction.
  uint64_t stamp_ = 0;
  Bytes noted_[Ids::kAtOnce];

  // The parts of this record that shortcuts have stored. Far below zero once an entry has been
  // left for the general code, so that it cannot add up to the number of parts again. So it is
  // zero just if the record has no key of the schema.
  int64_t stored_ = 0;
};

}  // namespace fastrec
