#include "transcribe_raw.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include <tenslet/error.hpp>

#include "files.hpp"

namespace tenslet::cli {
namespace {

/// Of WAV in its three forms, FLAC, Ogg, MP3, AIFF, CAF, AU, AMR, and Matroska or WebM.
constexpr std::array signatures{"RIFF",
                                "RIFX",
                                "RF64",
                                "fLaC",
                                "OggS",
                                "ID3",
                                "FORM",
                                "caff",
                                ".snd",
                                "#!AMR",
                                "\x1A\x45\xDF\xA3"};

bool has_header(std::string_view start) {
  const auto starts_it = [&](const char* signature) { return start.starts_with(signature); };
  const bool is_mp4 = start.substr(0, 8).ends_with("ftyp");
  return is_mp4 || std::ranges::any_of(signatures, starts_it);
}

class RawAudio final : public media::AudioReader {
 public:
  RawAudio(const std::filesystem::path& path, int rate)
      : name_(path == "-" ? "standard input" : path.string()),
        file_(path == "-" ? File(stdin) : open_to_read(path)),
        integers_(rate),
        samples_(rate) {
    std::error_code error;
    const std::uintmax_t bytes = std::filesystem::file_size(path, error);
    if (path != "-" && !error) seconds_ = static_cast<double>(bytes) / 2 / rate;
  }

  /// A second at a time.
  std::span<const float> read() override {
    const std::size_t bytes = std::fread(integers_.data(), 1, 2 * integers_.size(), file_.get());
    if (std::ferror(file_.get()) != 0) fail_to("read", name_);
    if (std::exchange(is_first_, false) &&
        has_header({reinterpret_cast<const char*>(integers_.data()), bytes})) {
      throw FileError(name_ + ": it has a header, and is not raw samples: leave out --raw");
    }
    is_cut_short_ |= bytes % 2 != 0;
    std::ranges::transform(std::span(integers_).first(bytes / 2), samples_.begin(),
                           [](std::int16_t sample) { return static_cast<float>(sample) / 32768; });
    return std::span(samples_).first(bytes / 2);
  }

  std::optional<double> seconds() const override { return seconds_; }
  std::string warning() const override {
    return is_cut_short_ ? name_ + ": it ends in the middle of a 16-bit sample" : "";
  }

 private:
  std::string name_;
  File file_;
  std::optional<double> seconds_;
  std::vector<std::int16_t> integers_;
  std::vector<float> samples_;
  bool is_first_ = true;
  bool is_cut_short_ = false;
};

}  // namespace

std::unique_ptr<media::AudioReader> open_raw_audio(const std::filesystem::path& path, int rate) {
  return std::make_unique<RawAudio>(path, rate);
}

}  // namespace tenslet::cli
