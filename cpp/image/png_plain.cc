// The fast path for plain PNGs: 8 bits, no palette, no tRNS, not interlaced, and sound throughout.
//
// libpng inflates a row at a time, which keeps zlib out of its fast loop for much of each. This
// inflates the whole image at once. It reports no errors: whatever it does not like goes to
// libpng before any row has been pushed.
#include "image/codec.h"

#ifdef FASTREC_IMAGES
#include <zlib.h>

#include <algorithm>
#include <array>

#include "image/png_filters.h"

namespace fastrec {
namespace {

constexpr size_t kMostBytes = 4 << 20;  // Of the file, and of its inflated rows.
constexpr uint32_t kStripRows = 16;
constexpr std::string_view kSignature = "\x89PNG\r\n\x1a\n";

uint32_t LoadBigEndian(const uint8_t* from) { return __builtin_bswap32(Load<uint32_t>(from)); }

// A stream's header limits how far back a match may be. Only inflating in steps enforces that.
bool AnyMatchIsAllowed(Bytes stream, size_t size) {
  return stream.size != 0 && size_t{256} << (stream.data[0] / 16) >= std::min<size_t>(size, 32768);
}

// Whether all of `stream` gave just `size` bytes, with the right checksum.
bool Inflates(Bytes stream, uint8_t* out, size_t size) {
  uLong written = size, read = stream.size;
  return uncompress2(out, &written, stream.data, &read) == Z_OK && written == size &&
         read == stream.size;
}

Bytes After(Bytes bytes, size_t count) { return {bytes.data + count, bytes.size - count}; }

// Stored as the data's length, the name, the data, and a CRC of the name and the data.
struct Chunk {
  std::string_view name;  // Empty if the file ends before the chunk does.
  Bytes data, rest;

  static Chunk FirstOf(Bytes bytes) {
    if (bytes.size < 12) return {};
    const size_t size = LoadBigEndian(bytes.data);
    if (size > bytes.size - 12) return {};
    return {bytes.text().substr(4, 4), {bytes.data + 8, size}, After(bytes, size + 12)};
  }

  Chunk Next() const { return FirstOf(rest); }

  bool Sound() const {
    return crc32_z(0, data.data - 4, data.size + 4) == LoadBigEndian(data.end());
  }

  // Whether it has a valid name, and no bearing on the pixels.
  bool Ignorable() const {
    const auto lower = [](char letter) { return letter >= 'a' && letter <= 'z'; };
    const auto upper = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
    const auto either = [&](char letter) { return lower(letter) || upper(letter); };
    return !name.empty() && lower(name[0]) && either(name[1]) && upper(name[2]) &&
           either(name[3]) && name != "tRNS";
  }
};

// Copies the data of the IDAT chunks from `chunk` on, as far as they are sound.
Bytes JoinPixelChunks(Chunk chunk, uint8_t* to) {
  size_t size = 0;
  for (; chunk.name == "IDAT" && chunk.Sound(); chunk = chunk.Next()) {
    Copy(to + size, chunk.data);
    size += chunk.data.size;
  }
  return {to, size};
}

// One or two channels are grey, and an even number ends with alpha.
template <size_t kFrom, size_t kTo>
void Convert(const uint8_t* from, size_t count, uint8_t* to) {
  for (; count != 0; --count, from += kFrom, to += kTo) {
    if constexpr (kTo >= 3) {
      for (size_t channel = 0; channel < 3; ++channel) to[channel] = from[kFrom >= 3 ? channel : 0];
    } else if constexpr (kFrom >= 3) {
      to[0] = static_cast<uint8_t>(GreyOf(from[0], from[1], from[2]));
    } else {
      to[0] = from[0];
    }
    if constexpr (kTo % 2 == 0) to[kTo - 1] = kFrom % 2 == 0 ? from[kFrom - 1] : 0xff;
  }
}

template <size_t kFrom>
constexpr std::array kConvertFrom{Convert<kFrom, 1>, Convert<kFrom, 2>, Convert<kFrom, 3>,
                                  Convert<kFrom, 4>};
constexpr std::array kConvert{kConvertFrom<1>, kConvertFrom<2>, kConvertFrom<3>, kConvertFrom<4>};

class PlainPng final : public Codec {
 public:
  PlainPng(Bytes file, ImageSize size, size_t channels, Chunk pixels)
      : file_(file), channels_(channels), pixels_(pixels) {
    header_.size = size;
    header_.channels = static_cast<uint32_t>(channels);
    header_.lossless = true;
  }

  void Decode(const ImageOptions& options, Interval rows, Interval columns,
              Workspace& work) override {
    const bool libpngs_grey = options.as_tensorflow && channels_ >= 3 && options.channels < 3;
    if (libpngs_grey || !WorthInflatingWhole(rows) ||
        !TryDecode(options, rows, columns, work.strip, work.resizer)) {
      OpenAnyPng(file_)->Decode(options, rows, columns, work);
    }
  }

 private:
  // libpng stops at the end of the chunk in which the window ends, which may save more.
  bool WorthInflatingWhole(Interval rows) const {
    const bool low_window = 3 * (rows.first + rows.count) >= 2 * header_.size.height;
    return low_window || 3 * pixels_.data.size >= 2 * (pixels_.data.size + pixels_.rest.size);
  }

  bool TryDecode(const ImageOptions& options, Interval rows, Interval columns,
                 std::vector<uint8_t>& strip, Resizer& resizer) const {
    // `strip` holds a row of zeros, the stored rows, and room for the stream or converted rows.
    const size_t height = header_.size.height, stride = 1 + header_.size.width * channels_;
    const size_t readable = resizer.readable_bytes();
    const bool converts = options.channels != channels_ || options.sixteen_bits;
    const size_t room =
        std::max(file_.size, readable * (converts ? std::min(kStripRows, rows.count) : 1));
    strip.resize(std::max(strip.size(), (1 + height) * stride + room));
    std::memset(strip.data(), 0, stride);
    const Rows<uint8_t> stored{strip.data() + stride, stride};

    const Bytes stream = JoinPixelChunks(pixels_, stored[height]);
    if (!AnyMatchIsAllowed(stream, height * stride)) return false;
    if (!Inflates(stream, stored[0], height * stride)) return false;
    for (size_t row = 0; row < height; ++row) {
      if (stored[row][0] > kPaeth) return false;
    }
    Unfilter({stored[0] + 1, stride}, rows.first + rows.count, channels_);

    const Rows<const uint8_t> window{stored[rows.first] + 1 + columns.first * channels_, stride};
    if (!converts) {
      resizer.Push(window, rows.count);
      return true;
    }
    const Rows<uint8_t> lines{stored[height], readable};
    const auto convert = kConvert[channels_ - 1][options.channels - 1];
    for (uint32_t first = 0; first < rows.count; first += kStripRows) {
      const uint32_t count = std::min(kStripRows, rows.count - first);
      for (uint32_t line = 0; line < count; ++line) {
        convert(window[first + line], columns.count, lines[line]);
        if (options.sixteen_bits) {
          Widen(lines[line], size_t{columns.count} * options.channels, PngWidening(options));
        }
      }
      resizer.Push({lines.data, lines.stride}, count);
    }
    return true;
  }

  Bytes file_;
  size_t channels_;
  Chunk pixels_;  // The first IDAT.
};

}  // namespace

std::unique_ptr<Codec> OpenPlainPng(Bytes file) {
  if (file.size > kMostBytes || !file.text().starts_with(kSignature)) return nullptr;
  Chunk chunk = Chunk::FirstOf(After(file, kSignature.size()));
  if (chunk.name != "IHDR" || chunk.data.size != 13 || !chunk.Sound()) return nullptr;

  // The width, the height, the depth, the colour type, and three methods of which 0 is the plain.
  const uint8_t* fields = chunk.data.data;
  const ImageSize size{LoadBigEndian(fields + 4), LoadBigEndian(fields)};
  constexpr std::array<uint8_t, 7> kChannelsByType{1, 0, 3, 0, 2, 0, 4};
  const uint64_t channels = fields[9] < kChannelsByType.size() ? kChannelsByType[fields[9]] : 0;
  if (fields[8] != 8 || channels == 0 || (fields[10] | fields[11] | fields[12]) != 0)
    return nullptr;
  if (size.height == 0 || size.width == 0) return nullptr;
  if (Times(size.height, 1 + size.width * channels) > kMostBytes) return nullptr;

  do chunk = chunk.Next();
  while (chunk.Ignorable() && chunk.Sound());
  if (chunk.name != "IDAT") return nullptr;
  return std::make_unique<PlainPng>(file, size, channels, chunk);
}

}  // namespace fastrec
#else
std::unique_ptr<fastrec::Codec> fastrec::OpenPlainPng(Bytes) { return nullptr; }
#endif
