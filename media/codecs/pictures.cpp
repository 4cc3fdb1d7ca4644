// WebP, GIF, BMP and Netpbm. The file goes to its decoder as one packet, so no demuxer sees it.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <climits>
#include <exception>
#include <string_view>
#include <utility>

#include <tenslet/error.hpp>

#include "codecs/decoders.hpp"
#include "codecs/ffmpeg.hpp"

extern "C" {
#include <libavutil/pixdesc.h>
}

namespace tenslet::media {
namespace {

[[noreturn]] void fail(std::string_view format, std::string_view cause) {
  throw FileError(fmt::format("cannot decode this {}: {}", format, cause));
}

std::string contents_of(const InputFile& file) {
  if (file.size() > INT_MAX - AV_INPUT_BUFFER_PADDING_SIZE) {
    throw FileError("is past the limit of 2 GiB for its format");
  }
  return file.bytes_at(0, file.size());
}

/// Lossy WebP is BT.601 with chroma at half the size, which is enlarged bilinearly as in libwebp.
/// libswscale is off by several levels.
std::vector<std::uint8_t> rgba_of_yuv(const AVFrame& frame) {
  const auto sample = [&](int plane, int x, int y) -> int {
    return frame.data[plane][std::ptrdiff_t{y} * frame.linesize[plane] + x];
  };
  // Of the two chroma samples around a pixel, the one that does not cover it.
  const auto farther = [](int at, int size) {
    return std::clamp(at / 2 + (at % 2 == 0 ? -1 : 1), 0, (size - 1) / 2);
  };
  std::vector<std::uint8_t> rgba;
  rgba.reserve(std::size_t{4} * frame.width * frame.height);
  for (int y = 0; y < frame.height; ++y) {
    for (int x = 0; x < frame.width; ++x) {
      const auto chroma = [&](int plane) {
        const auto across = [&](int row) {
          return 3 * sample(plane, x / 2, row) + sample(plane, farther(x, frame.width), row);
        };
        return (3 * across(y / 2) + across(farther(y, frame.height)) + 8) / 16 - 128;
      };
      const double luma = 1.164 * (sample(0, x, y) - 16);
      const int u = chroma(1);
      const int v = chroma(2);
      for (const double value :
           {luma + 1.596 * v, luma - 0.391 * u - 0.813 * v, luma + 2.018 * u}) {
        rgba.push_back(static_cast<std::uint8_t>(std::clamp(value + 0.5, 0.0, 255.0)));
      }
      rgba.push_back(frame.format == AV_PIX_FMT_YUVA420P ? sample(3, x, y) : 255);
    }
  }
  return rgba;
}

std::vector<std::uint8_t> rgba_of(const AVFrame& frame) {
  const AVPixFmtDescriptor& layout = *av_pix_fmt_desc_get(static_cast<AVPixelFormat>(frame.format));
  if (frame.format == AV_PIX_FMT_YUV420P || frame.format == AV_PIX_FMT_YUVA420P) {
    return rgba_of_yuv(frame);
  }
  const bool has_palette = (layout.flags & AV_PIX_FMT_FLAG_PAL) != 0;
  const bool is_grey = !has_palette && layout.nb_components < 3;
  const int channels = has_palette || layout.nb_components % 2 == 0 ? 4 : 3;
  const int inversion = frame.format == AV_PIX_FMT_MONOWHITE ? 255 : 0;

  std::vector<std::uint8_t> rgba(std::size_t{4} * frame.width * frame.height, 255);
  std::vector<std::uint16_t> row(frame.width);
  std::array<const std::uint8_t*, 4> planes{};
  std::copy_n(frame.data, planes.size(), planes.begin());
  const auto* palette = reinterpret_cast<const std::uint32_t*>(planes[1]);
  for (int channel = 0; channel < channels; ++channel) {
    const int component = has_palette ? 0 : is_grey ? channel / 3 : channel;
    const int depth = layout.comp[component].depth;
    const auto byte_of = [&](int value) -> std::uint32_t {
      constexpr std::array argb_shifts{16, 8, 0, 24};
      if (has_palette) return palette[value] >> argb_shifts.at(channel);
      return inversion ^ (depth >= 8 ? value >> (depth - 8) : value * 255 / ((1 << depth) - 1));
    };
    std::size_t at = channel;
    for (int y = 0; y < frame.height; ++y) {
      av_read_image_line(row.data(), planes.data(), frame.linesize, &layout, 0, y, component,
                         frame.width, 0);
      for (const int value : row) {
        rgba[at] = static_cast<std::uint8_t>(byte_of(value));
        at += 4;
      }
    }
  }
  return rgba;
}

/// Checks a picture's size when its decoder asks for the memory.
struct SizeGuard {
  static int allocate(AVCodecContext* codec, AVFrame* frame, int flags) {
    auto& self = *static_cast<SizeGuard*>(codec->opaque);
    try {
      self.limits.check(frame->width, frame->height, most_pixels_per_blank_byte);
    } catch (...) {
      self.refusal = std::current_exception();
      return AVERROR(EINVAL);
    }
    return avcodec_default_get_buffer2(codec, frame, flags);
  }

  SizeLimits limits;
  std::exception_ptr refusal{};
};

Bitmap decode(std::string_view format, AVCodecID id, std::string_view bytes,
              const SizeLimits& limits) {
  const LogCapture log;
  const AVCodec* decoder = avcodec_find_decoder(id);
  if (decoder == nullptr) throw UnsupportedError(fmt::format("this FFmpeg lacks {}", format));
  SizeGuard guard{limits};
  const Owned<AVCodecContext> codec = own(avcodec_alloc_context3(decoder));
  codec->opaque = &guard;
  codec->get_buffer2 = SizeGuard::allocate;
  codec->err_recognition = AV_EF_EXPLODE;
  const Owned<AVPacket> packet = own(av_packet_alloc());
  check(av_new_packet(packet.get(), static_cast<int>(bytes.size())));
  std::ranges::copy(bytes, packet->data);

  const Owned<AVFrame> frame = own(av_frame_alloc());
  int status = avcodec_open2(codec.get(), decoder, nullptr);
  if (status >= 0) status = avcodec_send_packet(codec.get(), packet.get());
  if (status >= 0) status = avcodec_receive_frame(codec.get(), frame.get());
  if (guard.refusal) std::rethrow_exception(guard.refusal);
  if (status < 0 || log.has_error())
    fail(format, "it is damaged or cut short: " + log.cause(status));
  return {over_white(rgba_of(*frame)), frame->width, frame->height};
}

/// FFmpeg leaves out the rows of a GIF that are missing, and says nothing.
bool has_whole_first_frame(std::string_view gif) {
  const auto byte = [&](std::size_t at) { return number_at(gif, at, 1); };
  const auto palette_bytes = [](std::uint64_t flags) {
    return (flags & 0x80) != 0 ? std::size_t{6} << (flags & 7) : 0;
  };
  for (std::size_t at = 13 + palette_bytes(byte(10)); at < gif.size(); ++at) {
    // A frame or an extension has a header, and then blocks that each start with their length.
    const bool is_frame = gif[at] == ',';
    at += is_frame ? 11 + palette_bytes(byte(at + 9)) : 2;
    while (byte(at) != 0) at += byte(at) + 1;
    if (is_frame) return at < gif.size();
  }
  return false;
}

/// The contents of a WebP's first chunk of that name, or nothing.
std::string_view chunk_of(std::string_view webp, std::string_view name) {
  for (std::size_t at = 12; at + 8 <= webp.size();) {
    const std::uint64_t size = number_at(webp, at + 4, 4);
    if (webp.substr(at, 4) == name) return webp.substr(at + 8, size);
    at += 8 + size + size % 2;
  }
  return {};
}

/// FFmpeg reads no animated WebP, but after its place and time a frame is the chunks of a still
/// one.
std::string still_of(std::string_view frame) {
  constexpr std::size_t frame_header_bytes = 16;
  const std::string_view chunks = frame.substr(std::min(frame_header_bytes, frame.size()));
  std::string still = "RIFF";
  for (int shift = 0; shift < 32; shift += 8) {
    still += static_cast<char>((chunks.size() + 4) >> shift);
  }
  return still.append("WEBP").append(chunks);
}

}  // namespace

Bitmap decode_bmp(const InputFile& file, const SizeLimits& limits) {
  return decode("BMP", AV_CODEC_ID_BMP, contents_of(file), limits);
}

Bitmap decode_gif(const InputFile& file, const SizeLimits& limits) {
  const std::string bytes = contents_of(file);
  if (!has_whole_first_frame(bytes)) fail("GIF", "it is cut short");
  return decode("GIF", AV_CODEC_ID_GIF, bytes, limits);
}

Bitmap decode_netpbm(const InputFile& file, const SizeLimits& limits) {
  // This decoder takes each of the family's formats.
  return decode("Netpbm", AV_CODEC_ID_PAM, contents_of(file), limits);
}

Bitmap decode_webp(const InputFile& file, const SizeLimits& limits) {
  const std::string bytes = contents_of(file);
  if (number_at(bytes, 4, 4) + 8 > bytes.size()) fail("WebP", "it is cut short");
  const std::string_view frame = chunk_of(bytes, "ANMF");
  Bitmap bitmap = decode("WebP", AV_CODEC_ID_WEBP, frame.empty() ? bytes : still_of(frame), limits);
  std::string_view exif = chunk_of(bytes, "EXIF");
  // Some writers keep the six bytes that JPEG has in front.
  if (has_signature(exif, "Exif??")) exif.remove_prefix(6);
  return upright(std::move(bitmap), orientation_in(exif));
}

}  // namespace tenslet::media
