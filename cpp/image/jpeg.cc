// JPEG through libjpeg-turbo, with its accurate DCT and smooth upsampling.
#include "image/codec.h"

#ifdef FASTREC_IMAGES
#include <algorithm>
#include <cstdio>
// clang-format off: jerror.h needs jpeglib.h, which needs <cstdio>.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace fastrec {
namespace {

constexpr uint32_t kStripRows = 16;
constexpr int kMostScans = 500;  // Each goes over the whole image, however few bytes it has.

// A download into a file of the full size leaves zeros where it stopped, and they would decode.
Bytes WithoutZeroTail(Bytes file) {
  const size_t size = file.text().find_last_not_of('\0') + 1;
  return file.size - size < 16 ? file : Bytes{file.data, size};
}

class Jpeg final : public Codec {
 public:
  explicit Jpeg(Bytes file) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = OnError;
    errors_.emit_message = OnMessage;
    progress_.progress_monitor = OnProgress;
    Guarded([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, file.data, file.size);
      jpeg_read_header(&jpeg_, TRUE);
      needs_end_marker_ = jpeg_has_multiple_scans(&jpeg_) || jpeg_.arith_code;
    });
    header_.size = {jpeg_.image_height, jpeg_.image_width};
    header_.channels = jpeg_.num_components == 1 ? 1 : 3;
    header_.largest_reduction = 8;
  }

  void Decode(const ImageOptions& options, uint32_t reduction, Interval rows, Interval columns,
              std::vector<uint8_t>& strip, Resizer& resizer) override {
    const bool cmyk = jpeg_.num_components == 4;
    constexpr J_COLOR_SPACE kSpaces[] = {JCS_GRAYSCALE, JCS_GRAYSCALE, JCS_RGB, JCS_EXT_RGBA};
    jpeg_.out_color_space = cmyk ? JCS_CMYK : kSpaces[options.channels - 1];
    jpeg_.scale_denom = reduction;

    // Upsampled colour depends on a pixel's neighbours, so a few more columns are decoded.
    JDIMENSION left = columns.first - std::min(columns.first, 4u), width = 0;
    Guarded([&] {
      jpeg_start_decompress(&jpeg_);
      width = std::min(jpeg_.output_width, columns.first + columns.count + 4) - left;
      jpeg_crop_scanline(&jpeg_, &left, &width);  // Moves `left` to the start of a block.
      if (rows.first != 0) jpeg_skip_scanlines(&jpeg_, rows.first);
    });

    const size_t lead = (columns.first - left) * static_cast<size_t>(jpeg_.output_components);
    const size_t stride = (4 * size_t{width} + resizer.readable_bytes() + 63) / 64 * 64;
    strip.resize(std::max(strip.size(), kStripRows * stride));
    JSAMPROW starts[kStripRows];
    for (size_t row = 0; row < kStripRows; ++row) starts[row] = &strip[row * stride];
    Guarded([&] {
      for (uint32_t remaining = rows.count, count; remaining != 0; remaining -= count) {
        count = std::min(remaining, kStripRows);
        for (uint32_t done = 0; done < count;) {
          done += jpeg_read_scanlines(&jpeg_, starts + done, count - done);
        }
        for (uint32_t row = 0; row < count; ++row) {
          Convert(options, starts[row] + lead, columns.count);
        }
        resizer.Push({strip.data() + lead, stride}, count);
      }
    });
  }

 private:
  // Frees the library's memory, also if our constructor throws.
  struct Decompressor : jpeg_decompress_struct {
    Decompressor() : jpeg_decompress_struct{} {}
    ~Decompressor() { jpeg_destroy_decompress(this); }
  };

  // Does in place what the library cannot.
  void Convert(const ImageOptions& options, uint8_t* pixels, size_t count) const {
    if (jpeg_.out_color_space == JCS_CMYK) {
      FromCmyk(options.channels, pixels, count);
    } else if (options.channels == 2) {
      for (size_t x = count; x-- != 0;)
        Store(pixels + 2 * x, static_cast<uint16_t>(0xff00 | pixels[x]));
    }
    if (options.sixteen_bits) Widen(pixels, count * options.channels, JpegWidening(options));
  }

  // As TensorFlow does it, with no colour profile. Adobe's files hold their inks inverted.
  void FromCmyk(uint32_t channels, uint8_t* pixels, size_t count) const {
    const uint32_t invert = jpeg_.saw_Adobe_marker ? 0 : 255;
    for (size_t x = 0; x < count; ++x) {
      const uint8_t* inks = pixels + 4 * x;
      auto light = [&](size_t ink) {
        return static_cast<uint8_t>((inks[ink] ^ invert) * (inks[3] ^ invert) / 255);
      };
      const uint8_t colour[] = {light(0), light(1), light(2), 255};
      const uint8_t grey[] = {static_cast<uint8_t>(GreyOf(colour[0], colour[1], colour[2])), 255};
      std::memcpy(pixels + channels * x, channels < 3 ? grey : colour, channels);
    }
  }

  static Jpeg& Of(j_common_ptr jpeg) { return *static_cast<Jpeg*>(jpeg->client_data); }

  [[noreturn]] static void OnError(j_common_ptr jpeg) {
    static_assert(sizeof message_ >= JMSG_LENGTH_MAX);
    jpeg->err->format_message(jpeg, Of(jpeg).message_);
    Of(jpeg).out_of_memory_ = jpeg->err->msg_code == JERR_OUT_OF_MEMORY;
    std::longjmp(Of(jpeg).on_error_, 1);
  }

  // The library makes up pixels after most warnings, so all but the harmless ones are errors.
  static void OnMessage(j_common_ptr jpeg, int level) {
    if (level >= 0) return;  // Mere tracing.
    switch (jpeg->err->msg_code) {
      case JWRN_JFIF_MAJOR:
      case JWRN_ADOBE_XFORM:
      case JWRN_NOT_SEQUENTIAL:
        return;
      case JWRN_EXTRANEOUS_DATA:  // Before a restart marker, they are pixels that went astray.
        if (const int marker = jpeg->err->msg_parm.i[1]; marker < 0xd0 || marker > 0xd7) return;
        break;
      case JWRN_JPEG_EOF:  // It reads ahead. Running out of pixels has a warning of its own.
        if (!Of(jpeg).needs_end_marker_) return;
    }
    OnError(jpeg);
  }

  static void OnProgress(j_common_ptr jpeg) {
    Jpeg& self = Of(jpeg);
    if (self.jpeg_.input_scan_number <= kMostScans) return;
    std::snprintf(self.message_, sizeof self.message_, "It has over %d scans", kMostScans);
    std::longjmp(self.on_error_, 1);
  }

  jpeg_error_mgr errors_;
  jpeg_progress_mgr progress_{};
  Decompressor jpeg_;
  bool needs_end_marker_ = true;  // To be sure that the image is whole.
};

}  // namespace

std::unique_ptr<Codec> OpenJpeg(Bytes file) {
  return std::make_unique<Jpeg>(WithoutZeroTail(file));
}

}  // namespace fastrec
#else
std::unique_ptr<fastrec::Codec> fastrec::OpenJpeg(Bytes) { return nullptr; }
#endif
