#include "decode/cell_reader.h"

#include <algorithm>

#include "proto/convert.h"
#include "proto/file_format.h"
#include "proto/tensor_proto.h"
#include "simd/varint.h"

namespace fastrec {
namespace {

[[noreturn]] void ThrowWrongCount(const List& list) {
  std::vector<int64_t> integers;
  if (list.kind == Kind::kInt64) DecodeIntegers(list, integers);  // They may be malformed instead.
  throw Mismatch(MismatchCause::kWrongCount, static_cast<int64_t>(CountValues(list)));
}

Bytes OnlyString(const List& list) {
  Bytes value;
  int64_t count = 0;
  ForEachString(list, [&](Bytes string) {
    value = string;
    ++count;
  });
  if (count != 1) throw Mismatch(MismatchCause::kNotOneValue, count);
  return value;
}

// A dimension of -1 in `shape` may have any size.
TensorProto ParseTensor(Bytes bytes, Type type, const Shape& shape) {
  TensorProto tensor(bytes);
  if (tensor.type() != type) {
    throw Mismatch(MismatchCause::kTensorType, static_cast<int64_t>(tensor.type()));
  }
  auto fits = [](int64_t wanted, int64_t found) { return wanted < 0 || wanted == found; };
  if (!std::ranges::equal(shape, tensor.shape(), fits)) {
    throw Mismatch(MismatchCause::kTensorShape, 0, tensor.shape());
  }
  return tensor;
}

}  // namespace

CellReader::CellReader(const Schema& schema, Pool& pool, CropKeys crop_keys)
    : schema_(schema),
      pool_(pool),
      images_(schema.has_images() ? std::make_unique<ImageCells>(schema, std::move(crop_keys))
                                  : nullptr) {}

void CellReader::ThrowWrongKind(const List& list) {
  throw Mismatch(MismatchCause::kWrongKind, static_cast<int64_t>(list.kind));
}

void CellReader::ReadMissing(size_t column, uint8_t* out) const {
  const Schema::Derived& facts = schema_.derived[column];
  if (facts.default_cell.empty() && facts.elements != 0) throw Mismatch(MismatchCause::kMissing);
  Copy(out, Bytes::Of(facts.default_cell));
}

void CellReader::ReadValues(size_t column, const List& list, uint64_t count, uint8_t* out) {
  if (const std::optional<Ids>& ids = schema_.columns[column].ids) {
    if (ids->Of(list, count, reinterpret_cast<int64_t*>(out)) != count) ThrowWrongCount(list);
    return;
  }
  const Type type = schema_.derived[column].read_as;
  if (type == Type::kInt64) return ReadIntegers(list, count, reinterpret_cast<int64_t*>(out));
  if (list.kind == Kind::kFloat) {
    if (list.values.size / 4 != count) ThrowWrongCount(list);
    if (type == Type::kFloat32) return Copy(out, list.values);
    ConvertFloats(list.values, type, out);
  } else if (list.kind == Kind::kInt64) {
    if (list.values.size < count) ThrowWrongCount(list);
    if (integers_.size() < count) integers_.resize(count);
    ReadIntegers(list, count, integers_.data());
    ConvertIntegers({integers_.data(), count}, type, out);
  } else {
    uint64_t found = 0;
    ForEachString(list, [&](Bytes string) {
      if (found == count) ThrowWrongCount(list);
      Store(out + sizeof(Bytes) * found++, strings_->Keep(pool_, string));
    });
    if (found != count) ThrowWrongCount(list);
  }
}

inline void CellReader::ReadIntegers(const List& list, uint64_t count, int64_t* out) const {
  const Bytes packed = list.values;
  // Vectors pay off from a handful of values.
  const size_t found = count <= 4 ? DecodeVarintsSingly(packed.data, packed.end(), out, 0, count)
                                  : decode_varints_(packed.data, packed.size, out, count);
  if (found != count) ThrowWrongCount(list);
}

void CellReader::ReadEncoded(size_t column, const List& list, const Shape& shape, uint8_t* out) {
  const Column& spec = schema_.columns[column];
  const Bytes value = OnlyString(list);
  const uint64_t count = ElementsOf(shape);
  if (spec.encoding == Encoding::kRaw) {
    if (value.size != Times(count, SizeOf(spec.type))) {
      throw Mismatch(MismatchCause::kWrongSize, static_cast<int64_t>(value.size), shape);
    }
    Copy(out, value);
    if (spec.big_endian) SwapBytes(spec.type, out, value.size);
    return;
  }
  if (spec.encoding == Encoding::kImage) {
    if (value.size == 0 && !spec.default_value.empty()) return ReadMissing(column, out);
    images_->Open(column, value);
    return images_->Decode(out);
  }
  ParseTensor(value, spec.type, shape).Decode(out);
  if (spec.type != Type::kBytes) return;
  const uint8_t* previous = nullptr;  // The last value may be repeated any number of times.
  Bytes kept;
  for (uint8_t* at = out; at != out + count * sizeof(Bytes); at += sizeof(Bytes)) {
    const auto string = Load<Bytes>(at);
    if (string.data != previous || string.size != kept.size) kept = strings_->Keep(pool_, string);
    previous = string.data;
    Store(at, kept);
  }
}

// Where the size is known, a little more than that is inflated, which is enough to diagnose a
// wrong dtype.
List CellReader::Inflated(size_t column, const List& list, const Shape& shape) {
  uint64_t limit = room_to_expand_;
  if (!schema_.columns[column].free) {
    const uint64_t expected = Times(ElementsOf(shape), schema_.derived[column].width);
    limit = std::min(limit, std::max<uint64_t>(Times(expected, 8), 1 << 20));
  }
  const List inflated = inflater_.Inflate(OnlyString(list), limit);
  room_to_expand_ -= OnlyString(inflated).size;
  return inflated;
}

// An image whose size or channels are as stored: its header gives the shape.
void CellReader::ReadStoredImage(size_t column, Bytes file, Shape& shape, GrowingBuffer& values) {
  const ImageSize size = images_->Open(column, file);
  shape[0] = size.height;
  shape[1] = size.width;
  if (shape[2] < 0) shape[2] = images_->channels();
  images_->Decode(values.Extend(pool_, ElementsOf(shape) * schema_.derived[column].width));
}

// How long the first dimension of a cell is, where `shape` has -1 for it.
int64_t CellReader::FreeLength(size_t column, const List& list, const Shape& shape) {
  const Column& spec = schema_.columns[column];
  const uint64_t item = ElementsOf(shape) / std::max<size_t>(spec.stacked.size(), 1);
  if (spec.encoding == Encoding::kList) {
    const uint64_t count = CountValues(list);
    if (item == 0 || count % item != 0) ThrowWrongCount(list);
    return static_cast<int64_t>(count / item);
  }
  const Bytes value = OnlyString(list);
  if (spec.encoding == Encoding::kTensor) return ParseTensor(value, spec.type, shape).shape()[0];
  // With no size to check, a header would pass for values. Only a uint8 column may really want the
  // serialised bytes.
  if (spec.type != Type::kUint8 &&
      (TensorProto::Recognise(value) || FileFormatOf(value).certain ||
       (!spec.compressed && inflater_.Recognise(value, schema_.largest_cell)))) {
    throw Mismatch(MismatchCause::kHeaderAsRaw);
  }
  if (value.size == 0) return 0;
  const uint64_t item_bytes = Times(item, SizeOf(spec.type));
  if (item_bytes == 0 || value.size % item_bytes != 0) {
    throw Mismatch(MismatchCause::kWrongSize, static_cast<int64_t>(value.size), shape);
  }
  return static_cast<int64_t>(value.size / item_bytes);
}

void CellReader::ReadVarying(size_t column, List list, Shape& shape, Piece::Cells& cells) {
  const Column& spec = schema_.columns[column];
  const Schema::Derived& facts = schema_.derived[column];
  if (list.values.size == 0) {
    if (!spec.free) throw Mismatch(MismatchCause::kMissing);
    shape[0] = 0;
  } else if (list.kind != facts.kind) {
    ThrowWrongKind(list);
  } else if (spec.encoding == Encoding::kImage) {
    ReadStoredImage(column, OnlyString(list), shape, cells.values);
  } else {
    if (spec.compressed) list = Inflated(column, list, shape);
    if (spec.free) shape[0] = FreeLength(column, list, shape);
    const uint64_t count = ElementsOf(shape), size = Times(count, facts.width);
    // A record cannot make us allocate much more than it holds by claiming a shape.
    if (spec.encoding == Encoding::kRaw && size > list.values.size) {
      throw Mismatch(MismatchCause::kWrongSize, static_cast<int64_t>(OnlyString(list).size), shape);
    }
    if (spec.encoding == Encoding::kTensor) {
      const uint64_t growth = size - std::min<uint64_t>(size, list.values.size);
      if (growth > room_to_expand_ ||
          std::max(size, static_cast<uint64_t>(shape[0])) > schema_.largest_cell) {
        ParseTensor(OnlyString(list), spec.type, shape);
        throw Mismatch(MismatchCause::kTensorTooLarge, 0, shape);
      }
      room_to_expand_ -= growth;
    }
    const auto kept = static_cast<int64_t>(spec.cell.KeptLength(static_cast<uint64_t>(shape[0])));
    const size_t before = cells.values.size();
    uint8_t* out = cells.values.Extend(pool_, size);
    if (spec.ids) {  // What is cut off need not be in the vocabulary.
      spec.ids->Of(list, static_cast<uint64_t>(kept) * facts.elements,
                   reinterpret_cast<int64_t*>(out));
    } else if (spec.encoding == Encoding::kList) {
      ReadValues(column, list, count, out);
    } else {
      ReadEncoded(column, list, shape, out);
    }
    if (std::exchange(shape[0], kept) != kept) {
      cells.values.Truncate(before + ElementsOf(shape) * facts.width);
    }
  }
  for (const int64_t size : shape) cells.shapes.push_back(size);
}

uint64_t CellReader::ReadMany(size_t column, const List& list, GrowingBuffer& values) {
  if (list.values.size == 0) return 0;
  const Column& spec = schema_.columns[column];
  const Schema::Derived& facts = schema_.derived[column];
  if (list.kind != facts.kind) ThrowWrongKind(list);
  const auto cells = static_cast<uint64_t>(FreeLength(column, list, spec.shape));
  const uint64_t count = cells * facts.member_elements;
  uint8_t* const out = values.Extend(pool_, count * facts.width);
  if (spec.ids && spec.cell.truncate) {  // What is cut off need not be in the vocabulary.
    spec.ids->Of(list, spec.cell.KeptLength(cells) * facts.member_elements,
                 reinterpret_cast<int64_t*>(out));
  } else {
    ReadValues(column, list, count, out);
  }
  return cells;
}

}  // namespace fastrec
