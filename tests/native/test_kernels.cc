// Every kernel against its portable twin, and that against the definitions. Each input ends with
// just the slack that the kernel is promised, so that AddressSanitizer sees any read past it:
// kSlack for varints and entries, and none for checksums.
#include <algorithm>
#include <deque>

#include "base/random.h"
#include "protobuf.h"
#include "record/framing.h"
#include "simd/kernels.h"
#include "support.h"

namespace fastrec {
namespace {

uint32_t CrcBitByBit(uint32_t crc, Bytes bytes) {
  crc = ~crc;
  for (size_t i = 0; i < bytes.size; ++i) {
    crc ^= bytes.data[i];
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
  }
  return ~crc;
}

void TestCrc(const Kernels& kernels) {
  CHECK(kernels.extend_crc(0, Bytes::Of("123456789").data, 9) == 0xe3069283);
  Random random(1);
  std::vector<uint8_t> data(7100);
  for (uint8_t& byte : data) byte = static_cast<uint8_t>(random.Next());
  for (size_t start = 0; start < 64; ++start) {
    const auto seed = static_cast<uint32_t>(random.Next());
    uint32_t expected = seed;
    for (size_t size = 0; size < (start < 3 ? 7000 : 800); ++size) {
      const std::vector<uint8_t> input(&data[0], &data[start + size]);
      CHECK(kernels.extend_crc(seed, input.data() + start, size) == expected);
      std::vector<uint8_t> copy(size);
      CHECK(kernels.copy_crc(seed, input.data() + start, size, copy.data()) == expected);
      CHECK(std::equal(copy.begin(), copy.end(), input.data() + start));
      expected = CrcBitByBit(expected, {&data[start + size], 1});
    }
  }
  for (size_t size = 0; size < 1200; ++size) {
    std::vector<uint8_t> input(&data[0], &data[size % 64 + kFramingBytes + size]);
    uint8_t* header = &input[size % 64];
    WriteFrame(header, size);
    std::vector<uint8_t> copy(kFramingBytes + size);
    CHECK(kernels.check_record(header, size));
    CHECK(kernels.copy_record(header, size, copy.data(), 0));
    CHECK(std::equal(copy.begin(), copy.end(), header));
    header[random.Below(size + kFramingBytes)] ^= static_cast<uint8_t>(1 << size % 8);
    CHECK(!kernels.check_record(header, size));
    CHECK(!kernels.copy_record(header, size, copy.data(), Ahead(header)));
  }
}

// Large copies are stored in whole cache lines, wherever they start and end.
void TestLargeCopies(const Kernels& kernels) {
  Random random(3);
  for (size_t start = 0; start < 64; ++start) {
    std::vector<uint8_t> input(40'000 + random.Below(300)), copy(start + input.size() + 1, 7);
    for (uint8_t& byte : input) byte = static_cast<uint8_t>(random.Next());
    CHECK(kernels.copy_crc(5, input.data(), input.size(), &copy[start]) ==
          CrcBitByBit(5, {input.data(), input.size()}));
    CHECK(std::equal(input.begin(), input.end(), &copy[start]));
    CHECK(copy.back() == 7 && (start == 0 || copy[start - 1] == 7));
  }
}

void TestVarints(const Kernels& kernels) {
  Random random(2);
  for (size_t round = 0; round < 20'000; ++round) {
    const size_t start = round % 64, most_bits = 1 + random.Below(round % 2 ? 64 : 30);
    std::vector<int64_t> values(random.Below(round % 8 == 1 ? 600 : 150));
    std::vector<uint8_t> packed(start);
    for (int64_t& value : values) {
      uint64_t rest = random.Next() >> (63 - random.Below(most_bits));
      value = static_cast<int64_t>(rest);
      for (; rest >= 128; rest >>= 7) packed.push_back(static_cast<uint8_t>(rest | 128));
      packed.push_back(static_cast<uint8_t>(rest));
    }
    const bool sound = round % 3 != 0 || packed.size() == start;
    if (!sound) {  // An extent of continuation bytes, which may make one too long or cut it.
      const size_t at = start + random.Below(packed.size() - start);
      const size_t end = std::min(packed.size(), at + 1 + random.Below(12));
      for (size_t i = at; i < end; ++i) packed[i] |= 128;
    }
    const Exact input({packed.data(), packed.size()}, static_cast<uint8_t>(random.Next()));
    const size_t capacity = values.size() - (round % 5 == 0 ? random.Below(values.size()) : 0);
    auto decode = [&](const Kernels& with, std::vector<int64_t>& out) {
      out.assign(capacity + 8, -7);
      const size_t count = with.decode_varints(input.bytes().data + start, packed.size() - start,
                                               out.data(), capacity);
      CHECK(std::count(out.end() - 8, out.end(), -7) == 8);
      out.resize(count == kBadVarints ? 0 : count);
      return count;
    };
    std::vector<int64_t> found, twin;
    const size_t count = decode(kernels, found);
    CHECK(count == decode(*PortableKernels(), twin) && found == twin);
    if (sound) CHECK(capacity < values.size() ? count == kBadVarints : found == values);
  }
}

// A group of entries with one integer each must be read. It must be refused if one is cut short, or
// has any bit changed before its value.
void TestEntries(const Kernels& kernels) {
  Random random(4);
  for (size_t round = 0; round < 6000; ++round) {
    std::string key(round % (EntryPattern::kLongestKey + 1), 0);
    for (char& letter : key) letter = static_cast<char>(random.Next());
    EntryGroup group{};
    group.count = EntryGroup::kMultiple * (1 + random.Below(4));
    const size_t flaw = random.Below(4), flawed = random.Below(group.count);
    std::vector<int64_t> values, found(group.count);
    std::deque<Exact> entries;
    for (size_t i = 0; i < group.count; ++i) {
      uint64_t number = random.Next() >> (8 + random.Below(56));
      if (flaw == 1 && i == flawed) number |= uint64_t{1} << (56 + random.Below(8));
      values.push_back(static_cast<int64_t>(number));
      const std::string value = Varint(number);
      const std::string feature = Delimited(3, Delimited(1, value));
      std::string entry = Delimited(1, Delimited(1, key) + Delimited(2, feature));
      if (flaw == 2 && i == flawed) entry.resize(random.Below(entry.size()));
      if (flaw == 3 && i == flawed) {
        char& byte = entry[random.Below(entry.size() - value.size())];
        byte = static_cast<char>(byte ^ 1 << random.Below(8));
      }
      const Bytes bytes = entries.emplace_back(Bytes::Of(entry)).bytes();
      group.at[i] = reinterpret_cast<uintptr_t>(bytes.data);
      group.end[i] = reinterpret_cast<uintptr_t>(bytes.end());
    }
    CHECK(kernels.step_over_entries({Bytes::Of(key), 0x1a}, group) == (flaw < 2));
    if (flaw >= 2) continue;
    CHECK(std::equal(group.at, group.at + group.count, group.end));
    auto* const out = reinterpret_cast<uint8_t*>(found.data());
    CHECK(kernels.decode_group_integers(group, out) == (flaw == 0));
    CHECK(flaw != 0 || found == values);
  }
}

}  // namespace
}  // namespace fastrec

int main() {
  for (const fastrec::Kernels* kernels : fastrec::SupportedKernels()) {
    fastrec::TestCrc(*kernels);
    fastrec::TestLargeCopies(*kernels);
    fastrec::TestVarints(*kernels);
    fastrec::TestEntries(*kernels);
    std::printf("kernels %s: ok\n", kernels->name);
  }
}
