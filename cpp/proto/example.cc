#include "proto/example.h"

#include "simd/varint.h"

namespace fastrec {
namespace {

// Appends parts of some input to scratch memory as large as that input.
class Joiner {
 public:
  Joiner(Bytes input, Scratch& scratch) : data_(scratch.arena.Allocate(scratch.pool, input.size)) {}

  void Add(Bytes part) {
    Copy(data_ + size_, part);
    size_ += part.size;
  }
  void Clear() { size_ = 0; }
  Bytes bytes() const { return {data_, size_}; }

 private:
  uint8_t* data_;
  size_t size_ = 0;
};

// Adds one list's values, packed or not, to those of the lists before it.
void AddValues(Kind kind, Bytes list, Joiner& values) {
  for (const uint8_t* at = list.data; at != list.end();) {
    const uint8_t* start = at;
    const Field field = ReadField(at, list.end());
    if (field.number != 1) continue;
    const Bytes bytes = field.bytes;
    const bool packed = field.type == WireType::kDelimited;
    if (kind == Kind::kBytes) {
      if (packed) values.Add({start, static_cast<size_t>(at - start)});
    } else if (kind == Kind::kFloat) {
      if (packed && bytes.size % 4 != 0) ThrowMalformed();
      if (packed || field.type == WireType::kFixed32) values.Add(bytes);
    } else {
      if (packed && bytes.size != 0 && bytes.end()[-1] >= 0x80) ThrowMalformed();
      if (packed || field.type == WireType::kVarint) values.Add(bytes);
    }
  }
}

}  // namespace

Entry ParseNonCanonicalEntry(Bytes entry, Scratch& scratch) {
  Bytes key{entry.data, 0};
  Joiner value(entry, scratch);  // Repeats of a message merge, which is the same as joining them.
  ForEachField(entry, [&](const Field& field) {
    if (field.IsDelimited(1)) key = field.bytes;
    if (field.IsDelimited(2)) {
      // Checked alone first: joined, a cut field could borrow bytes from the next repeat.
      ForEachField(field.bytes, [](const Field&) {});
      value.Add(field.bytes);
    }
  });
  return {key, value.bytes()};
}

List ParseNonCanonicalFeature(Bytes feature, Scratch& scratch) {
  Kind kind = Kind::kNone;
  Joiner values(feature, scratch);
  ForEachField(feature, [&](const Field& field) {
    if (field.type != WireType::kDelimited || field.number > 3) return;
    if (kind != static_cast<Kind>(field.number)) values.Clear();  // The last kind wins.
    kind = static_cast<Kind>(field.number);
    AddValues(kind, field.bytes, values);
  });
  return {kind, values.bytes()};
}

size_t CountValues(const List& list) {
  if (list.kind == Kind::kFloat) return list.values.size / 4;
  if (list.kind == Kind::kInt64) return CountVarints(list.values);
  size_t count = 0;
  ForEachString(list, [&](Bytes) { ++count; });
  return count;
}

void DecodeIntegers(const List& list, std::vector<int64_t>& values) {
  values.resize(CountVarints(list.values));
  if (ActiveKernels().decode_varints(list.values.data, list.values.size, values.data(),
                                     values.size()) != values.size()) {
    ThrowMalformed();
  }
}

}  // namespace fastrec
