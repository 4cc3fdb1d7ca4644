// What the kernels that slide a window share. Their images are grouped, as ir/convolution.hpp has
// them: [groups, batch, height, width, channels].
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/tiling.hpp"

namespace tenslet::cpu {

/// Pixels that follow one another in one row of an image.
struct PixelRun {
  std::int64_t group;
  std::int64_t item;
  std::int64_t y;
  std::int64_t x;
  std::int64_t length;

  /// These pixels as rows, with `count` channels from `first` as columns.
  Tile tile(std::int64_t first, std::int64_t count) const {
    return {{group, item, y, x, first}, {3, length}, {4, count}};
  }
};

inline std::int64_t pixel_count(const ir::Operand& image) {
  return image.shape[1] * image.shape[2] * image.shape[3];
}

/// Calls `visit(run, pixels before it)` on `count` pixels of one group, numbered from `first`.
template <class Visit>
void for_each_run(const ir::Operand& image, std::int64_t group, std::int64_t first,
                  std::int64_t count, const Visit& visit) {
  const std::int64_t height = image.shape[2];
  const std::int64_t width = image.shape[3];
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t row = (first + done) / width;
    const std::int64_t x = (first + done) % width;
    const PixelRun run{group, row / height, row % height, x, std::min(count - done, width - x)};
    visit(run, done);
    done += run.length;
  }
}

/// The im2col matrix, which has a row for each position of a window, and a column for each tap and
/// channel, with the channels innermost. Only the parts that are asked for ever exist.
class Patches {
 public:
  Patches(const Routines& simd, const ir::Operand& image, const ir::Window& window,
          std::array<std::int64_t, 2> size, float padding_value = 0);

  std::int64_t channels() const { return image_.shape[4]; }
  std::int64_t taps() const { return size_[0] * size_[1]; }
  std::int64_t columns() const { return taps() * channels(); }

  /// Widens `count` columns from `first` of a run's rows, for the image that starts at `base`.
  void gather(std::byte* base, const PixelRun& run, std::int64_t first, std::int64_t count,
              float* to, std::int64_t pitch) const;
  /// The same for an image in bfloat16, which it leaves so. Its padding is zero.
  void gather(std::byte* base, const PixelRun& run, std::int64_t first, std::int64_t count,
              std::uint16_t* to, std::int64_t pitch) const;

  /// Whether each tap's channels are contiguous f32, which a product can read where they lie.
  bool has_float_taps() const { return image_.dtype == float32 && image_.strides[4] == 1; }
  /// How many elements each tap lies after the first.
  std::vector<std::int64_t> tap_offsets() const;
  /// The channels of the first tap, for each pixel of a run. Nothing if any tap sees padding.
  std::optional<MatrixView> first_tap(std::byte* base, const PixelRun& run) const;

 private:
  template <class Element, class Load>
  void gather_with(std::byte* base, const PixelRun& run, std::int64_t first, std::int64_t count,
                   Element* to, std::int64_t pitch, Element padding, const Load& load) const;

  const Routines& simd_;
  ir::Operand image_;
  ir::Window window_;
  std::array<std::int64_t, 2> size_;
  float padding_value_;
  /// Whether the channels under a row of taps are evenly spaced, so that one load takes them all.
  bool has_even_rows_;
};

/// Calls `visit(part, columns before it)` on `count` columns of the patches, from `first`. Each
/// part is the [channels, filters] of grouped weights at one tap.
template <class Visit>
void for_each_tap(const ir::Operand& weights, std::byte* base, std::int64_t group,
                  std::int64_t first, std::int64_t count, const Visit& visit) {
  const std::int64_t channels = weights.shape[4];
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t tap = (first + done) / channels;
    const std::int64_t channel = (first + done) % channels;
    const Tile tile{{group, tap / weights.shape[2], tap % weights.shape[2], 0, channel},
                    {4, std::min(count - done, channels - channel)},
                    {3, weights.shape[3]}};
    visit(tile.of(weights, base), done);
    done += tile.rows.length;
  }
}

/// Widens `part` into rows from `row` on of the panels that `Product::b` describes.
void pack_rows(const Routines& simd, const MatrixView& part, std::int64_t row, std::int64_t depth,
               float* panels);

}  // namespace tenslet::cpu
