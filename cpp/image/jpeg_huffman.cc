#include "image/jpeg_huffman.h"

#include <algorithm>

namespace fastrec {
namespace {

constexpr uint32_t kLongestDc = 11, kLongestAc = 10;  // Of the coefficients of 8-bit samples.
constexpr uint32_t kMostFirstBits = 57 - (kShortCodeBits + kLongestAc) - kShortCodeBits;

struct Code {
  uint32_t first;  // Its bits, followed by zeros to make 16.
  Symbol symbol;
};

// The codes of the symbols that sound files have, shortest first.
struct Codes {
  std::span<const Code> all() const { return {codes.data(), count}; }

  std::array<Code, 256> codes;
  size_t count = 0;
  uint32_t end_bits = 0;
};

bool ListCodes(const HuffmanCode& given, bool is_dc, Codes& listed) {
  uint32_t first = 0, number = 0;
  for (uint8_t length = 1; length <= 16; ++length) {
    for (uint32_t left = given.counts[length - 1]; left != 0; --left) {
      if (number == given.symbols.size()) return false;
      const uint8_t zeros = given.symbols[number] >> 4, size = given.symbols[number] & 15;
      const uint32_t next = first + (1u << (16 - length));
      if (next >= 1 << 16 || (is_dc && zeros != 0)) return false;
      if (length > kShortCodeBits && first < kFirstLongCode) return false;
      Symbol symbol{length, size, static_cast<uint8_t>(zeros + 1),
                    static_cast<uint8_t>(length + size)};
      bool sound = size <= (is_dc ? kLongestDc : kLongestAc);
      if (!is_dc && size == 0 && zeros != 15) {
        symbol.advance = Symbol::kEndOfBlock;
        sound = zeros == 0 && listed.end_bits == 0;
        if (sound) listed.end_bits = length;
      }
      if (sound) listed.codes[listed.count++] = {first, symbol};
      first = next;
      ++number;
    }
  }
  return true;
}

// Sets the entries that a code leads to, among those for 16 bits.
template <class Entry>
void FillLong(const Code& code, Entry entry, std::array<Entry, kCodeEntries>& table) {
  const uint32_t end = code.first + (1u << (16 - code.symbol.length));
  for (uint32_t at = std::max(code.first, kFirstLongCode); at < end; ++at) {
    table[kShortCodes + at - kFirstLongCode] = entry;
  }
}

void BuildSymbols(const Codes& codes, SymbolTable& table) {
  table.fill({});
  for (const Code& code : codes.all()) {
    FillLong(code, code.symbol, table);
    if (code.symbol.length > kShortCodeBits) continue;
    std::fill_n(&table[code.first >> (16 - kShortCodeBits)], kShortCodes >> code.symbol.length,
                code.symbol);
  }
}

void BuildCoefficients(const Codes& codes, AcTables& tables) {
  tables.coefficients.fill(kWait);
  for (const auto& [first, symbol] : codes.all()) {
    if (symbol.bits > kCoefficientBits) continue;
    const uint32_t each = 1u << (kCoefficientBits - symbol.bits), one = 1u << symbol.size;
    AcEntry* to = &tables.coefficients[first >> (16 - kCoefficientBits)];
    for (uint32_t value = 0; value < one; ++value) {
      const uint32_t stored = static_cast<uint16_t>(kValues[one + value]);
      to = std::fill_n(to, each, symbol.bits | 4u * symbol.advance << 8 | stored << 16);
    }
  }
}

Skip SkipOf(const Symbol& symbol) {
  if (symbol.advance == Symbol::kEndOfBlock) return kSkipEndsBlock;
  return static_cast<Skip>(symbol.bits | symbol.advance << kSkipAdvanceShift);
}

// Makes the table for `width` bits, from the AC symbols' for fewer. That for n bits starts at
// entry 2^n of `narrower`.
void BuildSkips(const Codes& codes, uint32_t width, const Skip* narrower, Skip* table) {
  for (const auto& [first, symbol] : codes.all()) {
    if (symbol.length > width) break;
    const Skip own = SkipOf(symbol);
    Skip* const to = table + (first >> (16 - width));
    const uint32_t entries = 1u << (width - symbol.length);
    if (own == kSkipEndsBlock || symbol.bits >= width) {
      std::fill_n(to, entries, own);
      continue;
    }
    const uint32_t each = 1u << (width - symbol.bits);
    for (uint32_t at = 0; at < each; ++at) {
      const auto both = static_cast<Skip>(own + narrower[each + at]);
      to[at] = both & kSkipSingly ? own : both;  // Longer advances would overflow in a sum.
    }
    for (uint32_t at = each; at < entries; at *= 2) std::copy_n(to, at, to + at);
  }
}

void BuildFirstSkips(const Codes& codes, const Skip* narrower, SkipTable& table) {
  // In a step's later lookups a long code waits, and in its first it has an entry of its own.
  constexpr uint32_t kLongOnes = kFirstLongCode >> (16 - kShortCodeBits);
  table.fill(kSkipSingly);
  std::fill(&table[kLongOnes], &table[kShortCodes], 0);
  BuildSkips(codes, kShortCodeBits, narrower, table.data());
  for (const Code& code : codes.all()) {
    if (code.symbol.bits <= kMostFirstBits) FillLong(code, SkipOf(code.symbol), table);
  }
}

}  // namespace

bool HuffmanTables::Build(const HuffmanCode& dc_code, const HuffmanCode& ac_code) {
  if (built_ && dc_code == dc_code_ && ac_code == ac_code_) return true;
  Codes dcs, acs;
  if (!ListCodes(dc_code, true, dcs) || !ListCodes(ac_code, false, acs)) return false;
  BuildSymbols(dcs, dc);
  BuildSymbols(acs, ac.symbols);
  BuildCoefficients(acs, ac);
  std::array<Skip, kShortCodes> narrower{};
  for (uint32_t width = 1; width < kShortCodeBits; ++width) {
    BuildSkips(acs, width, narrower.data(), &narrower[size_t{1} << width]);
  }
  BuildFirstSkips(dcs, narrower.data(), from_start);
  BuildFirstSkips(acs, narrower.data(), from_within);
  end_bits = acs.end_bits;
  dc_code_ = dc_code;
  ac_code_ = ac_code;
  return built_ = true;
}

}  // namespace fastrec
