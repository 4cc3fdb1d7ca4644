// Pooling and its gradient. A thread writes one packet: `width` neighbouring channels of a pixel,
// which are 16 bytes where the images are channels-last and aligned, and otherwise one element.
//
// The gradient gathers: each pixel of x adds up the windows that cover it, in a fixed order. For a
// maximum, an earlier launch has noted which tap of each window won.
#pragma once

#include "layout.cuh"

namespace tenslet {

enum class Pooling { max, mean, padded_mean };

/// A window along one axis.
template <int taps, int stride, int padding, int dilation>
struct Sweep {
  static constexpr int size = taps;
  static constexpr int unroll = taps <= 7 ? taps : 1;

  TS_DEVICE static int position(int window, int tap) {
    return window * stride - padding + tap * dilation;
  }

  /// The window that has `tap` at `position`, or -1.
  TS_DEVICE static int window(int position, int tap) {
    const int reach = position + padding - tap * dilation;
    return reach >= 0 && reach % stride == 0 ? reach / stride : -1;
  }

  /// How many taps a mean divides by.
  template <Pooling kind>
  TS_DEVICE static int counted(int window, int length) {
    const int start = position(window, 0);
    const auto taps_before = [&](int edge) {
      return min(taps, ceil_div(max(edge - start, 0), dilation));
    };
    if constexpr (kind == Pooling::padded_mean) {
      return taps_before(length + padding);
    } else {
      return taps_before(length) - taps_before(0);
    }
  }
};

template <class Index>
struct Pixel {
  Index item;
  Index channel;
  int y;
  int x;
};

template <class T, int width>
struct Image {
  T* data;
  /// Of the batch, channels, height and width.
  i64 strides[4];
  int size[2];

  TS_DEVICE bool holds(int y, int x) const {
    return static_cast<u32>(y) < size[0] && static_cast<u32>(x) < size[1];
  }

  /// The packet at (y, x), in the image and at the channel of `pixel`.
  template <class Index>
  TS_DEVICE Vector<T, width>& at(const Pixel<Index>& pixel, int y, int x) const {
    T* first = data + pixel.item * strides[0] + pixel.channel * strides[1];
    return *reinterpret_cast<Vector<T, width>*>(first + y * strides[2] + x * strides[3]);
  }
};

/// The packets of an image, numbered in the order of its memory.
template <class IndexType, int packet_width, bool is_channels_last>
struct Packets {
  using Index = IndexType;
  static constexpr int width = packet_width;

  Index count;
  Divisor<Index> channels;
  Divisor<Index> rows;
  Divisor<Index> columns;

  /// Finds this thread's packet, if it has one.
  TS_DEVICE bool locate(Pixel<Index>& pixel) const {
    const Index number = block_index<Index>() * blockDim.x + threadIdx.x;
    pixel.item = number;
    if (is_channels_last) pixel.channel = channels.split(pixel.item) * width;
    pixel.x = columns.split(pixel.item);
    pixel.y = rows.split(pixel.item);
    if (!is_channels_last) pixel.channel = channels.split(pixel.item) * width;
    return number < count;
  }
};

template <class Down, class Across>
struct Taps {
  /// Calls `visit(row, column, number)` for each tap.
  template <class Visit>
  TS_DEVICE static void for_each(const Visit& visit) {
#pragma unroll(Down::unroll)
    for (int row = 0; row < Down::size; ++row) {
#pragma unroll(Across::unroll)
      for (int column = 0; column < Across::size; ++column) {
        visit(row, column, row * Across::size + column);
      }
    }
  }

  template <Pooling kind>
  TS_DEVICE static float counted(int y, int x, const int (&size)[2]) {
    return Down::template counted<kind>(y, size[0]) * Across::template counted<kind>(x, size[1]);
  }
};

/// With a `Result` of i32, it writes the number of the tap that won.
template <class T, class Result, Pooling kind, class Down, class Across, class Grid>
struct Pool {
  static constexpr int width = Grid::width;

  struct Parameters {
    Image<T, width> x;
    Image<Result, width> result;
    Grid grid;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    release_successor();
    Pixel<typename Grid::Index> pixel;
    const bool exists = parameters.grid.locate(pixel);
    await_predecessor();
    if (!exists) return;

    // A power of two that keeps a mean's sum from overflowing.
    const float gain = 1.0F / (1ULL << (32 - __clz(Down::size * Across::size - 1)));
    float folded[width];
    int chosen[width];
#pragma unroll
    for (int at = 0; at < width; ++at) {
      folded[at] = kind == Pooling::max ? -infinity() : 0;
      chosen[at] = -1;
    }
    Taps<Down, Across>::for_each([&](int row, int column, int tap) {
      const int y = Down::position(pixel.y, row);
      const int x = Across::position(pixel.x, column);
      if (!parameters.x.holds(y, x)) return;
      const Vector<T, width> packet = parameters.x.at(pixel, y, x);
#pragma unroll
      for (int at = 0; at < width; ++at) {
        const float value = to_float(packet[at]);
        if constexpr (kind != Pooling::max) {
          folded[at] += value * gain;
        } else if (value > folded[at] || value != value ||
                   (is_same<Result, i32> && chosen[at] < 0)) {
          folded[at] = value;
          chosen[at] = tap;
        }
      }
    });

    const float count =
        Taps<Down, Across>::template counted<kind>(pixel.y, pixel.x, parameters.x.size) * gain;
    Vector<Result, width> result;
#pragma unroll
    for (int at = 0; at < width; ++at) {
      if constexpr (is_same<Result, i32>) {
        result[at] = chosen[at];
      } else {
        result[at] = from_float<Result>(kind == Pooling::max ? folded[at] : folded[at] / count);
      }
    }
    parameters.result.at(pixel, pixel.y, pixel.x) = result;
  }
};

template <class T, Pooling kind, class Down, class Across, class Grid>
struct PoolGradient {
  static constexpr int width = Grid::width;

  struct Parameters {
    Image<T, width> gradient;
    /// Read only for a maximum.
    Image<i32, width> chosen;
    Image<T, width> result;
    Grid grid;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    release_successor();
    Pixel<typename Grid::Index> pixel;
    const bool exists = parameters.grid.locate(pixel);
    await_predecessor();
    if (!exists) return;

    float sums[width] = {};
    Taps<Down, Across>::for_each([&](int row, int column, int tap) {
      const int y = Down::window(pixel.y, row);
      const int x = Across::window(pixel.x, column);
      if (!parameters.gradient.holds(y, x)) return;
      const Vector<T, width> shares = parameters.gradient.at(pixel, y, x);
      if constexpr (kind == Pooling::max) {
        const Vector<i32, width> chosen = parameters.chosen.at(pixel, y, x);
#pragma unroll
        for (int at = 0; at < width; ++at) sums[at] += chosen[at] == tap ? to_float(shares[at]) : 0;
      } else {
        const float count =
            Taps<Down, Across>::template counted<kind>(y, x, parameters.result.size);
#pragma unroll
        for (int at = 0; at < width; ++at) sums[at] += to_float(shares[at]) / count;
      }
    });

    Vector<T, width> result;
#pragma unroll
    for (int at = 0; at < width; ++at) result[at] = from_float<T>(sums[at]);
    parameters.result.at(pixel, pixel.y, pixel.x) = result;
  }
};

}  // namespace tenslet
