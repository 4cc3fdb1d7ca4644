#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <functional>
#include <new>
#include <optional>
#include <string_view>

#include <tenslet/error.hpp>
#include <tenslet/media.hpp>

#include "codecs.hpp"
#include "pictures/pixel_budget.hpp"
#include "plugin.hpp"

namespace tenslet::media {
namespace {

using namespace std::string_view_literals;

struct RarerFormat {
  std::string_view name;
  std::string_view signature;
  PictureDecoder Codecs::*decoder;
};

constexpr std::array rarer_formats{
    RarerFormat{"WebP", "RIFF????WEBP", &Codecs::webp},
    RarerFormat{"GIF", "GIF8?a", &Codecs::gif},
    RarerFormat{"BMP", "BM?????????????\0\0\0"sv, &Codecs::bmp},
    RarerFormat{"TIFF", "II?\0"sv, &Codecs::tiff},
    RarerFormat{"TIFF", "MM\0"sv, &Codecs::tiff},
};

PictureDecoder decoder_for(const InputFile& file) {
  const std::string head = file.bytes_at(0, 32);
  if (head.empty()) throw FileError("is empty");
  // These two decoders check the rest of the signature.
  if (head[0] == '\xff') return decode_jpeg;
  if (head[0] == '\x89') return decode_png;
  for (const auto& [name, signature, decoder] : rarer_formats) {
    if (has_signature(head, signature)) return codecs(fmt::format("reading {}", name)).*decoder;
  }
  if (has_signature(head, "P?") && head[1] >= '1' && head[1] <= '7') {
    return codecs("reading Netpbm").netpbm;
  }
  throw FileError("is not a JPEG, PNG, WebP, GIF, BMP, TIFF or Netpbm picture");
}

/// Puts the file's name in front of whatever `action` throws.
template <class Action>
auto naming(const std::string& name, const Action& action) {
  try {
    return action();
  } catch (const FileError& error) {
    throw FileError(fmt::format("{}: {}", name, error.what()));
  } catch (const UnsupportedError& error) {
    throw UnsupportedError(fmt::format("{}: {}", name, error.what()));
  } catch (const std::bad_alloc&) {
    throw FileError(name + ": there is not enough memory to decode it");
  }
}

Bitmap decode(const std::filesystem::path& path, std::int64_t max_pixels,
              const std::function<void(std::int64_t)>& reserve) {
  return naming(path, [&] {
    const InputFile file(path);
    return decoder_for(file)(file, {file.size(), max_pixels, reserve});
  });
}

std::shared_ptr<const Bitmap> read_picture_in_budget(const std::filesystem::path& path) {
  // Never destroyed, since a thread may still wait on it when the program exits.
  static PixelBudget& budget = *new PixelBudget(max_pixels_in_flight);
  struct Reserved {
    std::optional<PixelBudget::Reservation> reservation;
    Bitmap bitmap;
  };
  const auto held = std::make_shared<Reserved>();
  held->bitmap = decode(path, max_picture_pixels, [&](std::int64_t pixels) {
    // A TIFF's tiles are checked too. `emplace` ends the old one first, so no holder ever waits.
    auto& reservation = held->reservation;
    if (!reservation || reservation->pixels() < pixels) reservation.emplace(budget, pixels);
  });
  return {held, &held->bitmap};
}

}  // namespace

Bitmap read_picture(const std::filesystem::path& path, std::int64_t max_pixels) {
  return decode(path, std::min(max_pixels, max_picture_pixels), {});
}

std::vector<std::uint8_t> to_8_bits(std::span<const float> samples) {
  return scaled_to_bytes(samples);
}

std::unique_ptr<AudioReader> open_audio(const std::filesystem::path& path, int rate) {
  if (rate < lowest_rate || rate > highest_rate) {
    throw ArgumentError(fmt::format("open_audio: expected a rate from {} to {} Hz, but got {}",
                                    lowest_rate, highest_rate, rate));
  }
  const std::string name = path == "-" ? "standard input" : path.string();
  return naming(name, [&] {
    const Codecs& loaded = codecs("reading audio");
    return loaded.open_audio(path == "-" ? InputFile::standard_input() : InputFile(path), name,
                             rate);
  });
}

Audio read_audio(const std::filesystem::path& path, int rate) {
  const std::unique_ptr<AudioReader> reader = open_audio(path, rate);
  std::vector<float> samples;
  for (auto piece = reader->read(); !piece.empty(); piece = reader->read()) {
    samples.insert(samples.end(), piece.begin(), piece.end());
  }
  return {std::move(samples), reader->warning()};
}

extern "C" TENSLET_API const MediaPlugin tenslet_media_plugin{read_picture_in_budget, open_audio};

}  // namespace tenslet::media
