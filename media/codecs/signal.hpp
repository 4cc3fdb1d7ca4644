// From decoded frames to one channel at one rate.
#pragma once

#include <span>
#include <vector>

#include "codecs/ffmpeg.hpp"

namespace tenslet::media {

/// Takes the mean of a frame's channels. A channel that opposes those before it is inverted first:
/// a miswired microphone or cable gives one, and it would cancel them.
class Downmixer {
 public:
  /// The result lasts until the next call.
  std::span<const float> mix(const AVFrame& frame);

 private:
  /// Sums of products of a channel and the mix of those before it, which fade with time.
  struct Correlation {
    double product = 0;
    double own_energy = 0;
    double mix_energy = 0;
    float sign = 1;

    void update(std::span<const float> own, std::span<const float> mix, double kept);
  };

  /// Fills `planes_`, a channel after another.
  void convert(const AVFrame& frame);

  Owned<SwrContext> converter_;
  int format_ = AV_SAMPLE_FMT_NONE;
  std::vector<Correlation> channels_;
  std::vector<float> planes_;
};

/// The rate of its input may change, where one recording was appended to another.
class Resampler {
 public:
  explicit Resampler(int rate) : output_rate_(rate) {}

  void push(std::span<const float> samples, int rate, std::vector<float>& output);
  /// Appends what the filter still holds.
  void flush(std::vector<float>& output);

 private:
  void convert(std::span<const float> samples, std::vector<float>& output);

  int output_rate_;
  int input_rate_ = 0;
  Owned<SwrContext> context_;
};

}  // namespace tenslet::media
