#include "audio.hpp"

#include <fmt/core.h>
#include <soxr.h>

#include <cstdio>
#include <filesystem>
#include <numeric>
#include <vector>

#include <tenslet/error.hpp>
#include <tenslet/models/whisper.hpp>

#include "audio_decoder.hpp"
#include "files.hpp"

namespace tenslet::cli {
namespace {

/// A damaged header's rate outside these would have the resampler fill memory or run for days.
constexpr int lowest_rate = 1'000;
constexpr int highest_rate = 4'000'000;
constexpr double longest_credible_seconds = 365 * 24 * 3600;
constexpr std::size_t piece_samples = 1 << 16;

}  // namespace

struct AudioFile::State {
  void open(const std::string& path) {
    file = path == "-" ? File(stdin) : open_to_read(path);
    std::error_code ignored;
    if (path != "-" && std::filesystem::is_regular_file(path, ignored)) {
      decoder = AudioDecoder::open(path);
      return;
    }
    // The decoders seek, which a pipe cannot.
    file = temporary_copy(file.get(), name);
    decoder = AudioDecoder::open(fmt::format("/proc/self/fd/{}", fileno(file.get())));
  }

  /// Takes the mean of each frame's channels. At the end there are none, and the rate is zero.
  void decode() {
    const auto [interleaved, rate, channels] = decoder->read();
    mono.resize(interleaved.size() / channels);
    for (std::size_t at = 0; at < mono.size(); ++at) {
      const std::span<const float> frame = interleaved.subspan(at * channels, channels);
      mono[at] = std::accumulate(frame.begin(), frame.end(), 0.0F) / static_cast<float>(channels);
    }
    waiting = mono;
    has_ended = mono.empty();
    waiting_rate = has_ended ? 0 : rate;
  }

  void start_resampler() {
    if (waiting_rate < lowest_rate || waiting_rate > highest_rate) {
      throw DecodingError(fmt::format("its rate of {} Hz is not from {} to {}", waiting_rate,
                                      lowest_rate, highest_rate));
    }
    soxr_error_t error = nullptr;
    resampler.reset(soxr_create(waiting_rate, models::LogMel::sample_rate, 1, &error, nullptr,
                                nullptr, nullptr));
    if (error != nullptr) throw DecodingError(error);
    resampler_rate = waiting_rate;
  }

  std::span<const float> read() {
    while (true) {
      if (waiting.empty() && !has_ended) decode();
      if (!resampler && has_ended) return {};
      if (!resampler) start_resampler();
      // At the end of a rate, the resampler is given nothing until its filter is empty.
      const bool drains = waiting_rate != resampler_rate;
      std::size_t taken = 0;
      std::size_t made = 0;
      const soxr_error_t error =
          soxr_process(resampler.get(), drains ? nullptr : waiting.data(),
                       drains ? 0 : waiting.size(), &taken, piece.data(), piece.size(), &made);
      if (error != nullptr) throw DecodingError(error);
      waiting = waiting.subspan(taken);
      if (made > 0) return std::span(piece).first(made);
      if (drains) resampler.reset();
    }
  }

  [[noreturn]] void fail(const DecodingError& error) const {
    throw FileError(fmt::format("{}: cannot decode it: {}", name, error.what()));
  }

  std::string name;
  File file;
  std::unique_ptr<AudioDecoder> decoder;
  std::vector<float> mono;
  /// The part of `mono` that the resampler has yet to take.
  std::span<const float> waiting;
  int waiting_rate = 0;
  bool has_ended = false;
  std::unique_ptr<soxr, decltype(&soxr_delete)> resampler{nullptr, &soxr_delete};
  int resampler_rate = 0;
  std::vector<float> piece = std::vector<float>(piece_samples);
};

AudioFile::AudioFile(const std::string& path) : state_(std::make_unique<State>()) {
  state_->name = path == "-" ? "standard input" : path;
  try {
    state_->open(path);
  } catch (const DecodingError& error) {
    state_->fail(error);
  }
}

AudioFile::~AudioFile() = default;

std::span<const float> AudioFile::read() {
  try {
    return state_->read();
  } catch (const DecodingError& error) {
    state_->fail(error);
  }
}

std::optional<double> AudioFile::seconds() const {
  const std::optional<double> claimed = state_->decoder->seconds;
  return claimed < longest_credible_seconds ? claimed : std::nullopt;
}

}  // namespace tenslet::cli
