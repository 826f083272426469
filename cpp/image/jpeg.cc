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

template <class Table, size_t kCount>
const Table* TableAt(Table* const (&tables)[kCount], int number) {
  return static_cast<size_t>(number) < kCount ? tables[number] : nullptr;
}

HuffmanCode CodeOf(const JHUFF_TBL& table) {
  HuffmanCode code;
  std::copy_n(table.bits + 1, code.counts.size(), code.counts.begin());
  std::copy_n(table.huffval, code.symbols.size(), code.symbols.begin());
  return code;
}

// In place, repeats grey to make colour, and adds alpha.
template <size_t kFrom, size_t kTo>
void Spread(uint8_t* pixels, size_t count) {
  while (count-- != 0) {
    const uint8_t* const from = pixels + kFrom * count;
    const uint8_t pixel[] = {from[0], kTo == 2 ? uint8_t{255} : from[1 % kFrom], from[2 % kFrom],
                             255};
    std::memcpy(pixels + kTo * count, pixel, kTo);
  }
}

class Jpeg final : public Codec {
 public:
  Jpeg(Bytes file, JpegDecoder decoder) : file_(file), decoder_(decoder), padding_end_(file.data) {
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
  }

  void Decode(const ImageOptions& options, Interval rows, Interval columns,
              Workspace& work) override {
    if (decoder_ != JpegDecoder::kLibrary && DecodeOurselves(options, rows, columns, work)) return;
    if (decoder_ == JpegDecoder::kOwn) ThrowBroken();
    work.resizer.Rewind();
    DecodeByLibrary(options, rows, columns, work.strip, work.resizer);
  }

 private:
  // Frees the library's memory, also if our constructor throws.
  struct Decompressor : jpeg_decompress_struct {
    Decompressor() : jpeg_decompress_struct{} {}
    ~Decompressor() { jpeg_destroy_decompress(this); }
  };

  // Nothing if it is not a baseline JPEG.
  std::optional<BaselineFrame> Frame() const {
    const bool grey = jpeg_.jpeg_color_space == JCS_GRAYSCALE;
#if JPEG_LIB_VERSION >= 70
    const bool lossless = jpeg_.min_DCT_h_scaled_size == 1;
#else
    const bool lossless = jpeg_.min_DCT_scaled_size == 1;
#endif
    const bool whole_blocks =
        !lossless && jpeg_.Ss == 0 && jpeg_.Se == 63 && jpeg_.Ah == 0 && jpeg_.Al == 0;
    if (needs_end_marker_ || !whole_blocks || jpeg_.data_precision != 8 || ended_in_header_ ||
        !(grey || jpeg_.jpeg_color_space == JCS_YCbCr)) {
      return std::nullopt;
    }
    BaselineFrame frame{header_.size,
                        {},
                        static_cast<uint32_t>(8 * jpeg_.max_v_samp_factor),
                        jpeg_.restart_interval,
                        {jpeg_.src->next_input_byte, jpeg_.src->bytes_in_buffer}};
    for (int number = 0; number < jpeg_.num_components; ++number) {
      const jpeg_component_info& given = jpeg_.comp_info[number];
      const JQUANT_TBL* const quantisation = TableAt(jpeg_.quant_tbl_ptrs, given.quant_tbl_no);
      const JHUFF_TBL* const dc = TableAt(jpeg_.dc_huff_tbl_ptrs, given.dc_tbl_no);
      const JHUFF_TBL* const ac = TableAt(jpeg_.ac_huff_tbl_ptrs, given.ac_tbl_no);
      if (jpeg_.cur_comp_info[number] != &given || !quantisation || !dc || !ac) return std::nullopt;
      auto& component = frame.components.emplace_back();
      component.across = grey ? 1 : static_cast<uint32_t>(given.h_samp_factor);
      component.down = grey ? 1 : static_cast<uint32_t>(given.v_samp_factor);
      for (size_t at = 0; at < 64; ++at) {
        component.quantisation[PlaceInBlock(at / 8, at % 8)] =
            static_cast<int16_t>(quantisation->quantval[at]);
      }
      component.dc = CodeOf(*dc);
      component.ac = CodeOf(*ac);
    }
    return frame;
  }

  bool DecodeOurselves(const ImageOptions& options, Interval rows, Interval columns,
                       Workspace& work) const {
    const std::optional<BaselineFrame> frame = Frame();
    const uint32_t channels = options.channels < 3 ? 1 : header_.channels;
    auto push = [&](Rows<uint8_t> pixels, uint32_t count) {
      for (uint32_t row = 0; row < count; ++row) {
        Convert(options, channels, pixels[row], columns.count);
      }
      work.resizer.Push({pixels.data, pixels.stride}, count);
    };
    return frame && work.baseline.Decode(*frame, rows, columns, channels == 3,
                                         work.resizer.readable_bytes(), push);
  }

  void DecodeByLibrary(const ImageOptions& options, Interval rows, Interval columns,
                       std::vector<uint8_t>& strip, Resizer& resizer) {
    const bool cmyk = jpeg_.num_components == 4;
    jpeg_.out_color_space = cmyk ? JCS_CMYK : options.channels < 3 ? JCS_GRAYSCALE : JCS_RGB;

    // The library takes a crop's edges for the image's. It blends colour with the next sample, and
    // smooths a coarse progressive image with the next two blocks.
    const auto margin =
        static_cast<uint32_t>(jpeg_.progressive_mode ? 24 * jpeg_.max_h_samp_factor : 8);
    JDIMENSION left = columns.first - std::min(columns.first, margin), width = 0;
    Guarded([&] {
      jpeg_start_decompress(&jpeg_);
      width = std::min(jpeg_.output_width, columns.first + columns.count + margin) - left;
      jpeg_crop_scanline(&jpeg_, &left, &width);  // Moves `left` to the start of a block.
      if (rows.first != 0) jpeg_skip_scanlines(&jpeg_, rows.first);
    });

    const auto channels = static_cast<uint32_t>(jpeg_.output_components);
    const size_t lead = size_t{columns.first - left} * channels;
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
          Convert(options, channels, starts[row] + lead, columns.count);
        }
        resizer.Push({strip.data() + lead, stride}, count);
      }
    });
  }

  // In place, from pixels of grey, RGB or CMYK, by their number of `channels`.
  void Convert(const ImageOptions& options, uint32_t channels, uint8_t* pixels,
               size_t count) const {
    constexpr std::array kFromGrey{Spread<1, 1>, Spread<1, 2>, Spread<1, 3>, Spread<1, 4>};
    if (channels == 4) {
      FromCmyk(options.channels, pixels, count);
    } else if (channels != options.channels) {
      (channels == 1 ? kFromGrey[options.channels - 1] : Spread<3, 4>)(pixels, count);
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
      case JWRN_EXTRANEOUS_DATA:
        if (const int marker = jpeg->err->msg_parm.i[1]; marker < 0xd0 || marker > 0xd7) return;
        if (Of(jpeg).WerePadding(jpeg->err->msg_parm.i[0])) return;
        break;
      case JWRN_JPEG_EOF:  // It reads ahead. Running out of pixels has a warning of its own.
        Of(jpeg).ended_in_header_ = true;
        if (!Of(jpeg).needs_end_marker_) return;
    }
    OnError(jpeg);
  }

  // Cameras put zeros before restart markers. Any other bytes there are pixels that went astray.
  // The library may add those of earlier markers to its `count`, so the zeros before all count.
  // That is an upper bound, as pixels may end in a zero too.
  bool WerePadding(int count) {
    const uint8_t* const end = std::min(jpeg_.src->next_input_byte + 2, file_.end(), std::less());
    for (; padding_end_ < end; ++padding_end_) {
      const uint8_t byte = *padding_end_;
      if (byte >= 0xd0 && byte <= 0xd7 && padding_end_[-1] == 0xff) padding_ += zeros_;
      zeros_ = byte == 0 ? zeros_ + (padding_end_[-1] != 0xff) : byte == 0xff ? zeros_ : 0;
    }
    return (padding_ -= count) >= 0;
  }

  static void OnProgress(j_common_ptr jpeg) {
    Jpeg& self = Of(jpeg);
    if (self.jpeg_.input_scan_number <= kMostScans) return;
    std::snprintf(self.message_, sizeof self.message_, "It has over %d scans", kMostScans);
    std::longjmp(self.on_error_, 1);
  }

  const Bytes file_;
  const JpegDecoder decoder_;
  const uint8_t* padding_end_;  // Up to here, padding has been counted.
  int64_t padding_ = 0, zeros_ = 0;
  bool ended_in_header_ = false;
  jpeg_error_mgr errors_;
  jpeg_progress_mgr progress_{};
  Decompressor jpeg_;
  bool needs_end_marker_ = true;  // To be sure that the image is whole.
};

}  // namespace

std::unique_ptr<Codec> OpenJpeg(Bytes file, JpegDecoder decoder) {
  return std::make_unique<Jpeg>(WithoutZeroTail(file), decoder);
}

}  // namespace fastrec
#else
std::unique_ptr<fastrec::Codec> fastrec::OpenJpeg(Bytes, JpegDecoder) { return nullptr; }
#endif
