#include "proto/file_format.h"

#include <algorithm>
#include <array>

namespace fastrec {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view name, start;  // In `start`, a ? stands for any byte.
};

// The first that matches counts.
constexpr Signature kSignatures[] = {
    {"WAV", "RIFF????WAVE"sv},
    {"WAV", "RIFX????WAVE"sv},
    {"WAV", "RF64????WAVE"sv},
    {"AIFF", "FORM????AIF"sv},
    {"FLAC", "fLaC?\0\0\x22"sv},
    {"Ogg", "OggS\0\2"sv},
    {"MP3", "ID3?\0?\0"sv},
    {"NIST SPHERE", "NIST_1A\n"sv},
    {"JPEG", "\xff\xd8\xff\xe0??JFIF"sv},
    {"JPEG", "\xff\xd8\xff\xe1??Exif"sv},
    {"JPEG", "\xff\xd8\xff\xdb\0\x43"sv},
    {"JPEG", "\xff\xd8\xff\xdb\0\x84"sv},
    {"JPEG", "\xff\xd8\xff"sv},
    {"PNG", "\x89PNG\r\n"sv},
    {"GIF", "GIF87a"sv},
    {"GIF", "GIF89a"sv},
    {"WebP", "RIFF????WEBP"sv},
    {"BMP", "BM????\0\0\0\0??\0\0?\0\0\0"sv},
    {"TIFF", "II*\0"sv},
    {"TIFF", "MM\0*"sv},
    {".npy", "\x93NUMPY"sv},
    {"zip or .npz", "PK\3\4\x14\0"sv},
    {"zip or .npz", "PK\3\4\x2d\0"sv},
    {"zip or .npz", "PK\3\4\0\0\x08\x08"sv},  // As torch.save writes it.
    {"HDF5", "\x89HDF\r\n"sv},
    {"gzip", "\x1f\x8b\x08"sv},
    {"zlib", "\x78\x01"sv},
    {"zlib", "\x78\x5e"sv},
    {"zlib", "\x78\x9c"sv},
    {"zlib", "\x78\xda"sv},
};

// Whether any signature has this first byte. Most values need no more than this one look.
constexpr auto kStartsOne = [] {
  std::array<bool, 256> starts{};
  for (const Signature& signature : kSignatures) {
    starts[static_cast<uint8_t>(signature.start[0])] = true;
  }
  return starts;
}();

}  // namespace

FileFormat FileFormatOf(Bytes value) {
  if (value.size == 0 || !kStartsOne[value.data[0]]) return {};
  auto matches = [](char wanted, char found) { return wanted == '?' || wanted == found; };
  // Zeros prove little, since arrays are full of them.
  auto proves = [](char wanted) { return wanted != '?' && wanted != 0; };
  for (const auto& [name, start] : kSignatures) {
    if (std::ranges::equal(start, value.text().substr(0, start.size()), matches)) {
      return {name, std::ranges::count_if(start, proves) >= 5};
    }
  }
  return {};
}

}  // namespace fastrec
