#include "decode/stack_reader.h"

namespace fastrec {
namespace {

template <size_t kWidth>
void Spread(const uint8_t* from, uint64_t count, uint8_t* to, size_t stride) {
  for (uint64_t i = 0; i < count; ++i) std::memcpy(to + i * stride, from + i * kWidth, kWidth);
}

}  // namespace

// Calls `read(member, list)` for each that no shortcut has stored.
template <class Read>
void StackReader::ForEachMember(size_t column, Read read) {
  const std::vector<uint32_t>& keys = schema_.derived[column].member_keys;
  size_t member = 0;
  try {
    for (; member < keys.size(); ++member) {
      const auto* hit = finder_.Feature(keys[member]);
      if (hit && !hit->value.data) continue;
      if (!hit && finder_.FeatureList(keys[member]) && !schema_.InBothSections(keys[member])) {
        throw Mismatch(MismatchCause::kWrongSection);
      }
      member_.Truncate(0);
      read(member, hit ? ParseFeature(hit->value, scratch_) : List{});
    }
  } catch (Mismatch& mismatch) {
    mismatch.member = member;
    throw;
  }
}

void StackReader::ReadFixed(size_t column, uint8_t* out) {
  const Schema::Derived& facts = schema_.derived[column];
  const uint64_t count = facts.member_elements;
  ForEachMember(column, [&](size_t member, const List& list) {
    cells_.ReadList(column, list, count, member_.Extend(scratch_.pool, count * facts.width));
    Scatter(column, member, count, out);
  });
}

void StackReader::ReadVarying(size_t column, Piece::Cells& cells) {
  const Column& spec = schema_.columns[column];
  const Schema::Derived& facts = schema_.derived[column];
  uint64_t first_length = 0, kept = 0;
  uint8_t* out = nullptr;
  ForEachMember(column, [&](size_t member, const List& list) {
    const uint64_t length = cells_.ReadMany(column, list, member_);
    if (member == 0) {
      kept = spec.cell.KeptLength(first_length = length);
      out = cells.values.Extend(scratch_.pool, Times(kept, facts.elements * facts.width));
    } else if (length != first_length) {
      throw Mismatch(MismatchCause::kMembersDiffer, 0,
                     {static_cast<int64_t>(length), static_cast<int64_t>(first_length)});
    }
    Scatter(column, member, kept * facts.member_elements, out);
  });
  cells.shapes.push_back(static_cast<int64_t>(kept));
  cells.shapes.insert(cells.shapes.end(), spec.shape.begin() + 1, spec.shape.end());
}

void StackReader::Scatter(size_t column, size_t member, uint64_t count, uint8_t* out) const {
  if (count == 0) return;
  const size_t width = schema_.derived[column].width;
  const auto spread = width == 1   ? Spread<1>
                      : width == 2 ? Spread<2>
                      : width == 4 ? Spread<4>
                      : width == 8 ? Spread<8>
                                   : Spread<sizeof(Bytes)>;
  spread(member_.bytes().data, count, out + member * width,
         schema_.derived[column].member_keys.size() * width);
}

}  // namespace fastrec
