#include "image/png_inflate.h"

#ifdef FASTREC_IMAGES
#include <zlib.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

namespace fastrec {
namespace {

constexpr uint32_t kLongestCode = 15;

// Reads from the lowest bit of each byte.
class BitReader {
 public:
  explicit BitReader(Bytes bytes) : next_(bytes.data), end_(bytes.end()) {}

  // Makes 56 bits ready. False once reading has gone well past the end; `rest` is exact.
  bool Refill() {
    bits_ |= Load<uint64_t>(next_) << count_;
    next_ += (63 - count_) / 8;
    count_ |= 56;
    return next_ <= end_ + 8;
  }

  uint32_t Peek(uint32_t count) const { return static_cast<uint32_t>(bits_) & ((1u << count) - 1); }

  uint32_t Take(uint32_t count) {
    const uint32_t value = Peek(count);
    bits_ >>= count;
    count_ -= count;
    return value;
  }

  // The bytes of which no bit has been taken.
  Bytes rest() const {
    const uint8_t* first = std::min(next_ - count_ / 8, end_);
    return {first, static_cast<size_t>(end_ - first)};
  }

 private:
  const uint8_t *next_, *end_;
  uint64_t bits_ = 0;
  uint32_t count_ = 0;
};

// What a code stands for, packed so that one load fetches it.
struct Symbol {
  // A number's kind is how many extra bits follow, to be added to its value.
  enum Kind : uint32_t { kMostExtraBits = 13, kEndOfBlock, kInvalid, kLiteral = 128 };

  static constexpr Symbol Of(uint32_t kind, uint32_t value = 0) {
    return {value << 16 | kind << 8};
  }
  uint32_t code_length() const { return packed & 63; }
  uint32_t kind() const { return packed >> 8 & 0xff; }
  uint32_t value() const { return packed >> 16; }
  bool literal() const { return packed & kLiteral << 8; }

  uint32_t packed;
};

constexpr auto kLiteralsAndLengths = [] {
  std::array<Symbol, 288> symbols{};
  for (uint32_t byte = 0; byte < 256; ++byte) symbols[byte] = Symbol::Of(Symbol::kLiteral, byte);
  symbols[256] = Symbol::Of(Symbol::kEndOfBlock);
  for (uint32_t number = 0, length = 3; number < 28; ++number) {
    const uint32_t extra_bits = std::max(number / 4, 1u) - 1;
    symbols[257 + number] = Symbol::Of(extra_bits, length);
    length += 1u << extra_bits;
  }
  symbols[285] = Symbol::Of(0, 258);
  symbols[286] = symbols[287] = Symbol::Of(Symbol::kInvalid);
  return symbols;
}();

constexpr auto kDistances = [] {
  std::array<Symbol, 32> symbols{};
  for (uint32_t number = 0, distance = 1; number < 30; ++number) {
    const uint32_t extra_bits = std::max(number / 2, 1u) - 1;
    symbols[number] = Symbol::Of(extra_bits, distance);
    distance += 1u << extra_bits;
  }
  symbols[30] = symbols[31] = Symbol::Of(Symbol::kInvalid);
  return symbols;
}();

// Codes are stored from their highest bit, unlike all else.
uint32_t Reversed(uint32_t code, uint32_t length) {
  static constexpr auto kBytes = [] {
    std::array<uint8_t, 256> bytes{};
    for (size_t n = 1; n < 256; ++n) bytes[n] = static_cast<uint8_t>(bytes[n / 2] / 2 | n << 7);
    return bytes;
  }();
  return (uint32_t{kBytes[code & 0xff]} << 8 | kBytes[code >> 8]) >> (16 - length);
}

// A canonical Huffman code. Codes of up to kTableBits take one look-up.
template <uint32_t kTableBits>
class Huffman {
 public:
  // From each symbol's code length, or 0 for none. False unless each run of bits starts with
  // exactly one code.
  bool Build(std::span<const uint8_t> lengths, const Symbol* symbols) {
    std::array<uint32_t, kLongestCode + 1> counts{}, places{};
    for (const uint8_t length : lengths) ++counts[length];
    uint32_t code = 0, place = counts[0];
    for (uint32_t length = 1; length <= kLongestCode; ++length) {
      places[length] = place;
      place += counts[length];
      code = end_codes_[length] = 2 * code + counts[length];
      code_to_place_[length] = place - code;
    }
    if (code != 1u << kLongestCode) return false;
    for (size_t number = 0; number < lengths.size(); ++number) {
      by_code_[places[lengths[number]]++] = {symbols[number].packed | lengths[number]};
    }

    // The table for a bit more is the one so far twice over, and the codes of that length.
    table_[0] = {};
    for (uint32_t length = 1; length <= kTableBits; ++length) {
      const size_t half = size_t{1} << (length - 1);
      std::copy_n(table_, half, table_ + half);
      for (code = end_codes_[length] - counts[length]; code < end_codes_[length]; ++code) {
        table_[Reversed(code, length)] = by_code_[code + code_to_place_[length]];
      }
    }
    return true;
  }

  Symbol Take(BitReader& bits) const {
    Symbol symbol = table_[bits.Peek(kTableBits)];
    if (symbol.packed == 0) [[unlikely]] {
      symbol = FindLong(bits.Peek(kLongestCode));
    }
    bits.Take(symbol.code_length());
    return symbol;
  }

 private:
  Symbol FindLong(uint32_t bits) const {
    const uint32_t longest = Reversed(bits, kLongestCode);
    for (uint32_t length = kTableBits + 1;; ++length) {
      const uint32_t code = longest >> (kLongestCode - length);
      if (code < end_codes_[length]) return by_code_[code + code_to_place_[length]];
    }
  }

  Symbol table_[1 << kTableBits];  // Zero where the code is longer.
  Symbol by_code_[kLiteralsAndLengths.size()];
  // For each length: one past its last code, and what to add to a code to index by_code_.
  uint32_t end_codes_[kLongestCode + 1], code_to_place_[kLongestCode + 1];
};

// The output may overlap its source, and then repeats it. Writes up to 15 bytes too many.
void CopyMatch(uint8_t* to, size_t distance, size_t length) {
  const uint8_t* const end = to + length;
  const uint8_t* from = to - distance;
  // Each round doubles the stretch that repeats, until a whole step fits in it.
  for (; to - from < 16; to += to - from) {
    Store(to, Load<std::array<uint8_t, 16>>(from));
    if (to - from >= end - to) return;
  }
  for (; to < end; to += 16, from += 16) std::memcpy(to, from, 16);
}

class Inflater {
 public:
  Inflater(Bytes blocks, uint8_t* out, size_t size)
      : bits_(blocks), begin_(out), end_(out + size), to_(out) {}

  // Whether the blocks were valid, and filled the output.
  bool ReadBlocks() {
    for (bool last = false; !last;) {
      if (!bits_.Refill()) return false;
      last = bits_.Take(1);
      const uint32_t type = bits_.Take(2);
      const bool read = type == 0   ? CopyStored()
                        : type == 1 ? UseFixedCodes() && ReadSymbols()
                                    : type == 2 && ReadCodes() && ReadSymbols();
      if (!read) return false;
    }
    return to_ == end_;
  }

  Bytes rest() const { return bits_.rest(); }

 private:
  bool CopyStored() {
    const Bytes block = bits_.rest();
    if (block.size < 4) return false;
    const uint16_t size = Load<uint16_t>(block.data);
    if ((size ^ Load<uint16_t>(block.data + 2)) != 0xffff) return false;
    if (size > block.size - 4 || size > end_ - to_) return false;
    to_ = std::copy_n(block.data + 4, size, to_);
    bits_ = BitReader({block.data + 4 + size, block.size - 4 - size});
    return true;
  }

  bool UseFixedCodes() {
    if (std::exchange(codes_are_fixed_, true)) return true;
    std::array<uint8_t, kLiteralsAndLengths.size()> lengths;
    for (size_t n = 0; n < lengths.size(); ++n)
      lengths[n] = n < 144 ? 8 : n < 256 ? 9 : n < 280 ? 7 : 8;
    std::array<uint8_t, kDistances.size()> distance_lengths;
    distance_lengths.fill(5);
    return literals_.Build(lengths, kLiteralsAndLengths.data()) &&
           distances_.Build(distance_lengths, kDistances.data());
  }

  // The lengths of a block's codes are themselves coded, with runs.
  bool ReadCodes() {
    codes_are_fixed_ = false;
    const uint32_t literals = 257 + bits_.Take(5), distances = 1 + bits_.Take(5);
    if (literals > 286 || distances > 30) return false;

    constexpr uint8_t kOrder[] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
    uint8_t step_lengths[std::size(kOrder)] = {};
    for (const uint8_t step : std::span(kOrder, 4 + bits_.Take(4))) {
      if (!bits_.Refill()) return false;
      step_lengths[step] = static_cast<uint8_t>(bits_.Take(3));
    }
    Huffman<7> steps;
    if (!steps.Build(step_lengths, kLiteralsAndLengths.data())) return false;

    uint8_t lengths[286 + 30];
    for (uint32_t at = 0, total = literals + distances; at < total;) {
      if (!bits_.Refill()) return false;
      const uint32_t step = steps.Take(bits_).value();
      if (step < 16) {
        lengths[at++] = static_cast<uint8_t>(step);
        continue;
      }
      // 16 repeats the length before, and the others give zeros.
      const uint32_t run = step == 18 ? 11 + bits_.Take(7) : 3 + bits_.Take(step == 16 ? 2 : 3);
      if (run > total - at || (step == 16 && at == 0)) return false;
      std::memset(lengths + at, step == 16 ? lengths[at - 1] : 0, run);
      at += run;
    }
    return literals_.Build({lengths, literals}, kLiteralsAndLengths.data()) &&
           distances_.Build({lengths + literals, distances}, kDistances.data());
  }

  bool ReadSymbols() {
    // Copies, since a member would have to be loaded again after each byte that is written.
    BitReader bits = bits_;
    uint8_t *to = to_, *const end = end_;
    while (bits.Refill() && to <= end) {
      // One refill has the bits for three codes. Literals too many fall in the slack.
      Symbol symbol = literals_.Take(bits);
      if (symbol.literal()) {
        *to++ = static_cast<uint8_t>(symbol.value());
        symbol = literals_.Take(bits);
        if (symbol.literal()) {
          *to++ = static_cast<uint8_t>(symbol.value());
          symbol = literals_.Take(bits);
          if (symbol.literal()) {
            *to++ = static_cast<uint8_t>(symbol.value());
            continue;
          }
        }
        if (!bits.Refill()) return false;
      }
      if (symbol.kind() > Symbol::kMostExtraBits) {
        bits_ = bits;
        to_ = to;
        return symbol.kind() == Symbol::kEndOfBlock && to <= end;
      }
      const uint32_t length = symbol.value() + bits.Take(symbol.kind());
      symbol = distances_.Take(bits);
      if (symbol.kind() > Symbol::kMostExtraBits) return false;
      const uint32_t distance = symbol.value() + bits.Take(symbol.kind());
      if (distance > to - begin_ || length > end - to) return false;
      CopyMatch(to, distance, length);
      to += length;
    }
    return false;
  }

  BitReader bits_;
  uint8_t *begin_, *end_, *to_;
  Huffman<11> literals_;
  Huffman<8> distances_;
  bool codes_are_fixed_ = false;
};

}  // namespace

bool TryInflate(Bytes stream, uint8_t* out, size_t size) {
  if (stream.size < 2) return false;
  const uint32_t method = stream.data[0], flags = stream.data[1];
  const bool has_dictionary = flags & 32;
  if (method % 16 != Z_DEFLATED || (256 * method + flags) % 31 != 0 || has_dictionary) return false;
  // The header limits how far back a match may be. Take only limits that no match can exceed.
  const size_t reach = size_t{256} << (method / 16);
  if (reach > 32768 || reach < std::min<size_t>(size, 32768)) return false;

  Inflater inflater({stream.data + 2, stream.size - 2}, out, size);
  if (!inflater.ReadBlocks()) return false;
  const Bytes checksum = inflater.rest();
  return checksum.size == 4 && LoadBigEndian(checksum.data) == adler32_z(1, out, size);
}

}  // namespace fastrec
#endif
