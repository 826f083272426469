// PNG through libpng. Samples come as stored: gamma and colour profiles are ignored, except that
// TensorFlow's grey of a colour depends on the gamma.
#include "image/codec.h"

#ifdef FASTREC_IMAGES
#include <png.h>

#include <algorithm>
#include <cstdio>
#include <span>

namespace fastrec {
namespace {

constexpr uint32_t kStripRows = 16;

template <class Sample>
void ToGrey(uint8_t* pixels, size_t count, bool alpha) {
  uint8_t* to = pixels;
  for (const uint8_t* from = pixels; count-- != 0; from += (3 + alpha) * sizeof(Sample)) {
    auto channel = [&](size_t number) { return Load<Sample>(from + number * sizeof(Sample)); };
    const Sample grey[] = {static_cast<Sample>(GreyOf(channel(0), channel(1), channel(2))),
                           channel(2 + alpha)};
    std::memcpy(to, grey, (1 + alpha) * sizeof(Sample));
    to += (1 + alpha) * sizeof(Sample);
  }
}

Codec::Palette KindOf(std::span<const png_color> palette) {
  const auto grey = [](png_color entry) {
    return entry.red == entry.green && entry.red == entry.blue;
  };
  if (!std::ranges::all_of(palette, grey)) return Codec::Palette::kColours;
  // Writers fill the entries that they do not need with black.
  while (!palette.empty() && palette.back().red == 0) palette = palette.first(palette.size() - 1);
  for (size_t index = 0; index < palette.size(); ++index) {
    if (palette[index].red != index) return Codec::Palette::kGreys;
  }
  return Codec::Palette::kOwnIndices;
}

class Png final : public Codec {
 public:
  explicit Png(Bytes file) : unread_(file) {
    png_.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, OnError, OnWarning);
    png_.info = png_create_info_struct(png_.png);
    if (!png_.info) throw std::bad_alloc();
    Guarded([&] {
      png_set_read_fn(png_.png, this, OnRead);
      png_set_user_limits(png_.png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // The caller has its own.
      // Text and profiles may inflate to any size, and hold no pixels.
      png_set_keep_unknown_chunks(png_.png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png_.png, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                  reinterpret_cast<png_const_bytep>("gAMA\0sRGB"), 2);
      png_read_info(png_.png, png_.info);
    });
    header_.size = {png_get_image_height(png_.png, png_.info),
                    png_get_image_width(png_.png, png_.info)};
    header_.sixteen_bits = png_get_bit_depth(png_.png, png_.info) == 16;
    header_.channels = png_get_channels(png_.png, png_.info);
    header_.lossless = true;
    if (png_get_color_type(png_.png, png_.info) == PNG_COLOR_TYPE_PALETTE) {
      png_colorp entries = nullptr;
      int count = 0;
      png_get_PLTE(png_.png, png_.info, &entries, &count);
      header_.palette = KindOf({entries, static_cast<size_t>(count)});
      header_.channels = png_get_valid(png_.png, png_.info, PNG_INFO_tRNS) ? 4 : 3;
    }
  }

  void Decode(const ImageOptions& options, Interval rows, Interval columns,
              Workspace& work) override {
    std::vector<uint8_t>& strip = work.strip;
    Resizer& resizer = work.resizer;
    int passes = 1;
    Guarded([&] {
      AskForForm(options);
      passes = png_set_interlace_handling(png_.png);
      png_read_update_info(png_.png, png_.info);
    });
    const uint32_t height = header_.size.height, end = rows.first + rows.count;
    const size_t row_bytes = png_get_rowbytes(png_.png, png_.info);
    const size_t lead = row_bytes / header_.size.width * columns.first;
    const size_t stride = std::max(row_bytes, lead + resizer.readable_bytes());
    // An interlaced image fills each row over several passes, so the window's must all be held.
    const uint32_t held = passes == 1 ? std::min(kStripRows, rows.count) : rows.count;
    strip.resize(std::max(strip.size(), held * stride));
    const Rows<uint8_t> lines{strip.data(), stride};

    Guarded([&] {
      for (int pass = 1; pass <= passes; ++pass) {
        uint32_t line = 0;
        for (uint32_t row = 0; row < (pass == passes ? end : height); ++row) {
          const bool wanted = row >= rows.first && row < end;
          png_read_row(png_.png, wanted ? lines[line] : nullptr, nullptr);
          if (!wanted) continue;
          if (pass == passes) Convert(options, lines[line] + lead, columns.count);
          if (++line == held || row + 1 == end) {
            if (pass == passes) resizer.Push({lines[0] + lead, stride}, line);
            line = 0;
          }
        }
      }
      // Damage to deflate often shows only in the checksum at the end of its chunk.
      for (uint32_t row = end; row < height && !chunk_checked_; ++row) {
        watching_chunk_ = true;
        png_read_row(png_.png, nullptr, nullptr);
      }
    });
  }

 private:
  // Frees the library's memory, also if our constructor throws.
  struct Structs {
    png_structp png = nullptr;
    png_infop info = nullptr;
    ~Structs() { png_destroy_read_struct(&png, &info, nullptr); }
  };

  void AskForForm(const ImageOptions& options) {
    png_structp png = png_.png;
    const bool colour = png_get_color_type(png, png_.info) & PNG_COLOR_MASK_COLOR;
    if (header_.GivesIndices(options)) return png_set_packing(png);
    if (header_.palette != Palette::kNone) png_set_palette_to_rgb(png);
    if (!colour && png_get_bit_depth(png, png_.info) < 8) png_set_expand_gray_1_2_4_to_8(png);
    if (!colour && options.channels >= 3) png_set_gray_to_rgb(png);
    if (header_.sixteen_bits) options.sixteen_bits ? png_set_swap(png) : png_set_strip_16(png);
    const bool transparent = png_get_valid(png, png_.info, PNG_INFO_tRNS);
    const bool stored_alpha = png_get_color_type(png, png_.info) & PNG_COLOR_MASK_ALPHA;
    if (options.channels % 2 == 1) {
      if (stored_alpha || transparent) png_set_strip_alpha(png);
    } else if (transparent) {
      png_set_tRNS_to_alpha(png);
    } else if (!stored_alpha) {
      png_set_add_alpha(png, 0xffff, PNG_FILLER_AFTER);
    }
    if (!colour || options.channels >= 3) return;
    if (options.as_tensorflow) png_set_rgb_to_gray(png, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
    to_grey_ = !options.as_tensorflow;
  }

  // Does in place what the library would do otherwise than Pillow.
  void Convert(const ImageOptions& options, uint8_t* pixels, size_t count) const {
    if (to_grey_) {
      (header_.sixteen_bits ? ToGrey<uint16_t> : ToGrey<uint8_t>)(pixels, count,
                                                                  options.channels == 2);
    }
    if (options.sixteen_bits && !header_.sixteen_bits) {
      Widen(pixels, count * options.channels,
            header_.GivesIndices(options) ? 1 : PngWidening(options));
    }
  }

  static void OnRead(png_structp png, png_bytep to, size_t size) {
    Png& self = *static_cast<Png*>(png_get_io_ptr(png));
    if (size > self.unread_.size) png_error(png, "The file is cut short");
    std::memcpy(to, self.unread_.data, size);
    self.unread_ = {self.unread_.data + size, self.unread_.size - size};
    self.chunk_checked_ |= self.watching_chunk_ && (png_get_io_state(png) & PNG_IO_CHUNK_CRC);
  }

  [[noreturn]] static void OnError(png_structp png, png_const_charp message) {
    Png& self = *static_cast<Png*>(png_get_error_ptr(png));
    std::snprintf(self.message_, sizeof self.message_, "%s", message);
    self.out_of_memory_ =
        std::strstr(message, "ut of memory") || std::strstr(message, "insufficient memory");
    std::longjmp(self.on_error_, 1);
  }

  // To the library, a wrong checksum of the pixels or of their transparency is only a warning.
  static void OnWarning(png_structp png, png_const_charp message) {
    for (const char* words : {"data check", "ADLER32", "tRNS: CRC"}) {
      if (std::strstr(message, words)) OnError(png, message);
    }
  }

  Structs png_;
  Bytes unread_;
  bool to_grey_ = false;
  bool watching_chunk_ = false, chunk_checked_ = false;  // The one in which the window ends.
};

}  // namespace

std::unique_ptr<Codec> OpenAnyPng(Bytes file) { return std::make_unique<Png>(file); }

}  // namespace fastrec
#else
std::unique_ptr<fastrec::Codec> fastrec::OpenAnyPng(Bytes) { return nullptr; }
#endif
