// Pooling and its gradient. A thread writes one packet: `width` neighbouring channels of a pixel,
// which are 16 bytes where the images are channels-last and aligned, and otherwise one element.
//
// The gradient gathers: each pixel of x adds up the windows that cover it, in a fixed order. For a
// maximum, an earlier launch has noted which tap of each window won.
#pragma once

#include "math.cuh"
#include "operands.cuh"

namespace tenslet {

enum class Pooling { max, mean, padded_mean };

/// A window along one axis.
template <int taps, int stride, int padding, int dilation>
struct WindowAxis {
  static constexpr int size = taps;
  static constexpr int unroll = taps <= 7 ? taps : 1;

  TS_DEVICE static int position(int window, int tap) {
    return window * stride - padding + tap * dilation;
  }

  /// How many taps can fall on one position. Without dilation, they lie a stride apart.
  static constexpr int candidates = dilation == 1 ? ceil_div(taps, stride) : taps;
  static constexpr int unroll_candidates = candidates <= 7 ? candidates : 1;

  /// Those taps, from the first on. The last may be past the window's end.
  TS_DEVICE static int candidate(int position, int number) {
    return dilation == 1 ? static_cast<u32>(position + padding) % stride + number * stride : number;
  }

  /// The window that has `tap` at `position`, or -1.
  TS_DEVICE static int window(int position, int tap) {
    const int reach = position + padding - tap * dilation;
    return tap < taps && reach >= 0 && reach % stride == 0 ? reach / stride : -1;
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

template <class T, class Grid>
struct Image {
  using Index = typename Grid::Index;
  using Packing = Accessor<T, (Grid::width > 1 ? Access::vector : Access::strided), Grid::width>;

  void* data;
  /// Of the batch, channels, height and width.
  Index strides[4];
  int size[2];

  TS_DEVICE bool holds(int y, int x) const {
    return static_cast<u32>(y) < size[0] && static_cast<u32>(x) < size[1];
  }

  /// The packet at (y, x), in the image and at the channel of `pixel`. It takes no branch, so that
  /// the loads of a window are in flight together.
  TS_DEVICE Packet load(const Pixel<Index>& pixel, int y, int x, Packet outside = {}) const {
    if (holds(y, x)) outside = Packing::load(data, offset(pixel, y, x), Index{0}, Grid::width);
    return outside;
  }

  TS_DEVICE void store(const Pixel<Index>& pixel, const Packet& packet) const {
    Packing::store(data, offset(pixel, pixel.y, pixel.x), Index{0}, Grid::width, packet);
  }

 private:
  TS_DEVICE Index offset(const Pixel<Index>& pixel, int y, int x) const {
    return pixel.item * strides[0] + pixel.channel * strides[1] + y * strides[2] + x * strides[3];
  }
};

/// The packets of an image, numbered in the order of its memory.
template <class IndexType, int packet_width, bool is_channels_last>
struct PixelGrid {
  using Index = IndexType;
  static constexpr int width = packet_width;

  Index count;
  Divisor<Index> channels;
  Divisor<Index> rows;
  Divisor<Index> columns;
  Traversal traversal;

  /// Finds this thread's packet, if it has one.
  TS_DEVICE bool locate(Pixel<Index>& pixel) const {
    const Index number = block_index<Index>(traversal) * blockDim.x + threadIdx.x;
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

  /// Calls `visit(y, x, number)` for each window that may cover a position, with the number of the
  /// tap that does. Where none does, y or x is -1.
  template <class Visit>
  TS_DEVICE static void for_each_window(int y, int x, const Visit& visit) {
#pragma unroll(Down::unroll_candidates)
    for (int down = 0; down < Down::candidates; ++down) {
#pragma unroll(Across::unroll_candidates)
      for (int across = 0; across < Across::candidates; ++across) {
        const int row = Down::candidate(y, down);
        const int column = Across::candidate(x, across);
        visit(Down::window(y, row), Across::window(x, column), row * Across::size + column);
      }
    }
  }

  template <Pooling kind>
  TS_DEVICE static float counted(int y, int x, const int (&size)[2]) {
    return Down::template counted<kind>(y, size[0]) * Across::template counted<kind>(x, size[1]);
  }
};

/// With an integer `Result`, it writes the number of the tap that won.
template <class T, class Result, Pooling kind, class Down, class Across, class Grid>
struct Pool {
  static constexpr int width = Grid::width;
  static constexpr bool chooses = !is_same<Result, T>;
  using Input = typename Image<T, Grid>::Packing;
  using Output = typename Image<Result, Grid>::Packing;

  struct Parameters {
    Image<T, Grid> x;
    Image<Result, Grid> result;
    Grid grid;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    Pixel<typename Grid::Index> pixel;
    const bool exists = parameters.grid.locate(pixel);
    grid_dependency_wait();
    if (!exists) return;

    // A power of two that keeps a mean's sum from overflowing.
    const float gain = 1.0F / (1ULL << (32 - __clz(Down::size * Across::size - 1)));
    const float identity = kind == Pooling::max ? -infinity() : 0;
    const Packet outside = Input::from_reals([&](int) { return identity; });
    float folded[width];
    int chosen[width];
    int first_inside = -1;
#pragma unroll
    for (int at = 0; at < width; ++at) {
      folded[at] = identity;
      chosen[at] = -1;
    }
    Taps<Down, Across>::for_each([&](int row, int column, int tap) {
      const int y = Down::position(pixel.y, row);
      const int x = Across::position(pixel.x, column);
      if (first_inside < 0 && parameters.x.holds(y, x)) first_inside = tap;
      const Packet packet = parameters.x.load(pixel, y, x, outside);
#pragma unroll
      for (int at = 0; at < width; ++at) {
        const float value = Input::real(packet, at);
        if constexpr (kind != Pooling::max) {
          folded[at] += value * gain;
        } else {
          if (chooses && (value > folded[at] || value != value)) chosen[at] = tap;
          folded[at] = math::maximum(folded[at], value);
        }
      }
    });

    Packet result{};
    if constexpr (chooses) {
#pragma unroll
      for (int at = 0; at < width; ++at) {
        Output::set(result, at, static_cast<Result>(chosen[at] < 0 ? first_inside : chosen[at]));
      }
    } else {
      const float count =
          Taps<Down, Across>::template counted<kind>(pixel.y, pixel.x, parameters.x.size) * gain;
      result = Output::from_reals(
          [&](int at) { return kind == Pooling::max ? folded[at] : folded[at] / count; });
    }
    parameters.result.store(pixel, result);
  }
};

template <class T, class Choice, Pooling kind, class Down, class Across, class Grid>
struct PoolGradient {
  static constexpr int width = Grid::width;
  using Values = typename Image<T, Grid>::Packing;
  using Choices = typename Image<Choice, Grid>::Packing;

  struct Parameters {
    Image<T, Grid> gradient;
    /// Read only for a maximum.
    Image<Choice, Grid> chosen;
    Image<T, Grid> result;
    Grid grid;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    Pixel<typename Grid::Index> pixel;
    const bool exists = parameters.grid.locate(pixel);
    grid_dependency_wait();
    if (!exists) return;

    float sums[width] = {};
    Taps<Down, Across>::for_each_window(pixel.y, pixel.x, [&](int y, int x, int tap) {
      const Packet shares = parameters.gradient.load(pixel, y, x);
      if constexpr (kind == Pooling::max) {
        const Packet chosen = parameters.chosen.load(pixel, y, x);
#pragma unroll
        for (int at = 0; at < width; ++at) {
          if (Choices::get(chosen, at) == static_cast<Choice>(tap))
            sums[at] += Values::real(shares, at);
        }
      } else if (parameters.gradient.holds(y, x)) {
        const float count =
            Taps<Down, Across>::template counted<kind>(y, x, parameters.result.size);
#pragma unroll
        for (int at = 0; at < width; ++at) sums[at] += Values::real(shares, at) / count;
      }
    });
    parameters.result.store(pixel, Values::from_reals([&](int at) { return sums[at]; }));
  }
};

}  // namespace tenslet
