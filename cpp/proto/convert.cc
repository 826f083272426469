#include "proto/convert.h"

#include <algorithm>
#include <limits>

namespace fastrec {
namespace {

template <class T>
void Narrow(std::span<const int64_t> values, uint8_t* out) {
  // T holds 2^n values, so a value fits if its distance from the lowest has no bit from n up. For
  // int8, (127 + 128) >> 8 is 0 and (128 + 128) >> 8 is 1. ORing these keeps the loop free of
  // branches.
  constexpr auto kLowest = static_cast<uint64_t>(int64_t{std::numeric_limits<T>::min()});
  constexpr int kBits = std::min(std::numeric_limits<T>::digits + std::is_signed_v<T>, 63);
  auto excess = [](int64_t value) { return (static_cast<uint64_t>(value) - kLowest) >> kBits; };
  uint64_t any_excess = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    any_excess |= excess(values[i]);
    Store(out + i * sizeof(T), static_cast<T>(values[i]));
  }
  if (any_excess) {
    throw Mismatch(MismatchCause::kOutOfRange, *std::find_if(values.begin(), values.end(), excess));
  }
}

constexpr uint32_t kInfinity = 0x7f800000;

// Adds just under a half, or a half if the result would be odd. By 2 bits, 6 (1.5) and 10 (2.5)
// both give 2.
uint32_t ShiftRoundingToEven(uint32_t bits, uint32_t shift) {
  return (bits + (1u << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

// Each of these takes the bits of a float32 without its sign.
uint32_t ToFloat16(uint32_t bits) {
  if (bits >= kInfinity) return bits == kInfinity ? 0x7c00 : 0x7e00;
  // The exponents' biases differ by 127 - 15 = 112 and the fractions by 13 bits, so 1.0,
  // 0x3f800000, becomes 0x3c00. Below exponent 113 the result is subnormal, and below 102 it rounds
  // to 0.
  const uint32_t exponent = bits >> 23;
  if (exponent >= 113) return ShiftRoundingToEven(bits - (112u << 23), 13);
  return exponent < 102 ? 0 : ShiftRoundingToEven((bits & 0x7fffff) | 0x800000, 126 - exponent);
}

uint32_t ToBfloat16(uint32_t bits) {
  return bits > kInfinity ? 0x7fc0 : ShiftRoundingToEven(bits, 16);
}

template <auto kConvert>
void NarrowFloats(Bytes packed, uint8_t* out) {
  for (size_t i = 0; i < packed.size / 4; ++i) {
    const auto bits = Load<uint32_t>(packed.data + 4 * i);
    const uint32_t magnitude = bits & 0x7fffffff, half = kConvert(magnitude);
    if (magnitude < kInfinity && half >= kConvert(kInfinity)) {
      throw Mismatch(MismatchCause::kOutOfRange, bits);
    }
    Store(out + 2 * i, static_cast<uint16_t>(half | (bits >> 31) << 15));
  }
}

template <size_t kWidth>
void SwapEach(uint8_t* data, size_t size) {
  for (size_t at = 0; at < size; at += kWidth) std::reverse(data + at, data + at + kWidth);
}

}  // namespace

void ConvertIntegers(std::span<const int64_t> values, Type type, uint8_t* out) {
  switch (type) {
    case Type::kBool:
      return Narrow<bool>(values, out);
    case Type::kInt8:
      return Narrow<int8_t>(values, out);
    case Type::kInt16:
      return Narrow<int16_t>(values, out);
    case Type::kInt32:
      return Narrow<int32_t>(values, out);
    case Type::kUint8:
      return Narrow<uint8_t>(values, out);
    case Type::kUint16:
      return Narrow<uint16_t>(values, out);
    case Type::kUint32:
      return Narrow<uint32_t>(values, out);
    case Type::kUint64:
      return Narrow<uint64_t>(values, out);
    default:
      return Copy(out, {reinterpret_cast<const uint8_t*>(values.data()), 8 * values.size()});
  }
}

void ConvertFloats(Bytes packed, Type type, uint8_t* out) {
  switch (type) {
    case Type::kFloat16:
      return NarrowFloats<ToFloat16>(packed, out);
    case Type::kBfloat16:
      return NarrowFloats<ToBfloat16>(packed, out);
    case Type::kFloat64:
      for (size_t i = 0; i < packed.size / 4; ++i) {
        Store(out + 8 * i, static_cast<double>(Load<float>(packed.data + 4 * i)));
      }
      return;
    default:
      return Copy(out, packed);
  }
}

void SwapBytes(Type type, uint8_t* data, size_t size) {
  const bool complex = type == Type::kComplex64 || type == Type::kComplex128;
  switch (SizeOf(type) / (complex ? 2 : 1)) {
    case 2:
      return SwapEach<2>(data, size);
    case 4:
      return SwapEach<4>(data, size);
    case 8:
      return SwapEach<8>(data, size);
  }
}

}  // namespace fastrec
