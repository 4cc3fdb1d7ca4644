#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "job.hpp"

namespace tenslet::cli {

/// What `tenslet embed` shows people: the start of a lone vector, every similarity among a few, or
/// the nearest neighbours of the first of many. It keeps only those first.
class Similarities final : public JobOutput {
 public:
  Similarities(const JobInput& input, std::int64_t width) : input_(input), width_(width) {}

  void write(std::span<const Item> items, std::span<const float> values) override;
  void finish() override {}

  void print() const;

 private:
  struct Label {
    std::int64_t number = 0;
    std::string text;
  };
  struct Kept {
    Label label;
    Label nearest{};
    float nearest_cosine = -2;
  };

  /// The cosines between each vector that is kept and each of these, row by row.
  std::vector<float> cosines_with(std::span<const float> vectors) const;
  void print_vector() const;
  void print_matrix() const;
  void print_neighbours() const;

  const JobInput& input_;
  std::int64_t width_;
  std::int64_t count_ = 0;
  std::vector<Kept> kept_;
  std::vector<float> kept_vectors_;
};

}  // namespace tenslet::cli
