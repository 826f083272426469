// Arithmetic modulo the CRC-32C polynomial, for building the kernels' constants at compile time.
// Polynomials are bit-reflected, as in the CRC register: bit 31 is x^0 and bit 0 is x^31.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace fastrec {

// x^31 (0x00000001) times x is x^32, which the polynomial reduces to 0x82f63b78.
constexpr uint32_t TimesX(uint32_t a) { return (a >> 1) ^ (a & 1 ? 0x82f63b78u : 0); }

constexpr uint32_t MultiplyPolynomials(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; b != 0; b <<= 1, a = TimesX(a)) {
    if (b >> 31) product ^= a;
  }
  return product;
}

constexpr uint32_t PowerOfX(size_t exponent) {
  uint32_t power = 1u << 31;
  for (uint32_t square = 1u << 30; exponent != 0; exponent >>= 1) {
    if (exponent & 1) power = MultiplyPolynomials(power, square);
    square = MultiplyPolynomials(square, square);
  }
  return power;
}

// What a CRC register becomes after a fixed number of zero bytes, by table.
class CrcShift {
 public:
  constexpr explicit CrcShift(size_t zero_bytes) {
    const uint32_t factor = PowerOfX(8 * zero_bytes);
    for (uint32_t lane = 0; lane < 4; ++lane) {
      for (uint32_t byte = 0; byte < 256; ++byte) {
        table_[lane][byte] = MultiplyPolynomials(factor, byte << (8 * lane));
      }
    }
  }

  uint32_t operator()(uint32_t state) const {
    return table_[0][state & 0xff] ^ table_[1][(state >> 8) & 0xff] ^
           table_[2][(state >> 16) & 0xff] ^ table_[3][state >> 24];
  }

 private:
  std::array<std::array<uint32_t, 256>, 4> table_{};
};

template <size_t kZeroBytes>
inline constexpr CrcShift kCrcShift{kZeroBytes};

}  // namespace fastrec
