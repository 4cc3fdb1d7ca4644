// A convolution in which each channel has one filter of its own. It has no product for tensor
// cores. A thread takes one packet of channels through `pixels` neighbours in a row, which share
// its loads of the weights, and of the columns in which their windows overlap. L1 serves the rows'
// overlap.
#pragma once

#include "math.cuh"
#include "operands.cuh"
#include "team_reduce.cuh"

namespace tenslet {

/// Along one axis of the image.
template <class Index>
struct WindowAxis {
  Index image_stride;
  Index weight_stride;
  u32 length;
  /// Positions wrap, so one before the image is far past it, and a dilation may be negative.
  u32 stride;
  u32 padding;
  u32 dilation;

  TS_DEVICE u32 position(u32 window, int tap) const {
    return window * stride - padding + tap * dilation;
  }
};

/// Adds the products of a packet of input 0 and one of input 1.
template <class Operands>
TS_DEVICE void multiply_add(const Packet& values, const Packet& factors, float* sums) {
#pragma unroll
  for (int at = 0; at < Operands::width; ++at) {
    sums[at] = fmaf(Operands::template Input<0>::real(values, at),
                    Operands::template Input<1>::real(factors, at), sums[at]);
  }
}

/// The inputs are the image and the weights, which the layouts move only along the batch and the
/// channels, and then the epilogue's. `stride` and `dilation` are those across.
template <class Operands, class Epilogue, int taps_down, int taps_across, int stride, int dilation,
          int pixels>
struct Depthwise {
  using Index = typename Operands::Index;
  using Location = typename Operands::Location;
  using Layout = typename Operands::template Layout<1>;
  using Window = WindowAxis<Index>;
  static constexpr int width = Operands::width;
  /// The taps of a row whose weights are in registers at a time.
  static constexpr int held = taps_across < 7 ? taps_across : 7;

  struct Parameters {
    Operands operands;
    Layout batch;
    Layout rows;
    Layout columns;
    Layout channels;
    Divisor<Index> runs_across;
    Window down;
    Window across;
    Scalars<Epilogue::scalar_count> scalars;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const Window& down = parameters.down;
    Index rest = block_index<Index>() * blockDim.x + threadIdx.x;
    const Index packet = parameters.channels.sizes[0].split(rest);
    const Index left = parameters.runs_across.split(rest) * pixels;
    const Index top = parameters.rows.sizes[0].split(rest);
    const Location origin = parameters.channels.template locate<width>(packet)
                                .from(parameters.rows.locate(top))
                                .from(parameters.batch.locate(rest));
    grid_dependency_wait();

    float sums[pixels][width] = {};
#pragma unroll 1
    for (int row = 0; row < taps_down; ++row) {
      const u32 y = down.position(top, row);
      if (y >= down.length) continue;
      Location line = origin;
      line.offsets[0] += y * down.image_stride;
      line.offsets[1] += row * down.weight_stride;
      constexpr int rest = taps_across % held;
#pragma unroll 1
      for (int tap = 0; tap < taps_across - rest; tap += held) {
        accumulate<held>(parameters, line, left, tap, sums);
      }
      if constexpr (rest > 0) accumulate<rest>(parameters, line, left, taps_across - rest, sums);
    }
#pragma unroll
    for (int pixel = 0; pixel < pixels; ++pixel) {
      finish(parameters, origin.from(parameters.columns.locate(left + pixel)), sums[pixel]);
    }
  }

 private:
  /// Adds `count` taps of one row. They are taken from left to right, whichever way they run.
  template <int count>
  TS_DEVICE static void accumulate(const Parameters& parameters, const Location& line, u32 left,
                                   int first_tap, float (&sums)[pixels][width]) {
    const Window& across = parameters.across;
    const auto tap_at = [&](int at) { return first_tap + (dilation < 0 ? count - 1 - at : at); };
    Packet weights[count];
#pragma unroll
    for (int at = 0; at < count; ++at) {
      Location location = line;
      location.offsets[1] += tap_at(at) * across.weight_stride;
      weights[at] = parameters.operands.template load<1>(location);
    }
    // Each pixel's window adds this many columns to those that are loaded.
    constexpr int pitch = (dilation == 1 || dilation == -1) && stride < count ? stride : count;
#pragma unroll
    for (int column = 0; column < (pixels - 1) * pitch + count; ++column) {
      const u32 x =
          (left + column / pitch) * stride - across.padding + tap_at(column % pitch) * dilation;
      Location location = line;
      location.offsets[0] += x * across.image_stride;
      if (x >= across.length) location.count = 0;
      const Packet values = parameters.operands.template load<0>(location);
#pragma unroll
      for (int pixel = 0; pixel < pixels; ++pixel) {
        const int at = column - pixel * pitch;
        if (at >= 0 && at < count) multiply_add<Operands>(values, weights[at], sums[pixel]);
      }
    }
  }

  TS_DEVICE static void finish(const Parameters& parameters, const Location& location,
                               const float* sums) {
    // The epilogue's input 0 is the sum, so its input 1 is operand 2.
    Word words[width][Operands::inputs - 1];
    static_for<Operands::inputs, 2>([&](auto number) {
      const Packet packet = parameters.operands.template load<number.value>(location);
#pragma unroll
      for (int at = 0; at < width; ++at) {
        words[at][number - 1] = Operands::template Input<number.value>::word(packet, at);
      }
    });
    Word results[width][Operands::outputs];
#pragma unroll
    for (int at = 0; at < width; ++at) {
      words[at][0] = __float_as_uint(sums[at]);
      Epilogue::apply(words[at], parameters.scalars.words, 0, results[at]);
    }
    static_for<Operands::outputs>([&](auto number) {
      using Output = typename Operands::template Output<number.value>;
      parameters.operands.template store<number.value>(
          location, Output::from_words([&](int at) { return results[at][number]; }));
    });
  }
};

/// The gradient of the weights, from the inputs (the image, the result's gradient). A block takes
/// `teams` packets of channels and up to `held` taps through one part of the result's pixels. A
/// team's threads take those in turn, and leave one partial sum for each tap and channel.
template <class Operands, int taps, int taps_across, int held, int threads, int teams>
struct DepthwiseWeights {
  using Index = typename Operands::Index;
  using Location = typename Operands::Location;
  using Layout = typename Operands::template Layout<1>;
  static constexpr int width = Operands::width;
  static constexpr int members = threads / teams;
  static constexpr int tap_groups = (taps + held - 1) / held;

  struct Parameters {
    Operands operands;
    Layout batch;
    Layout rows;
    Layout columns;
    Layout channels;
    Divisor<Index> channel_tiles;
    /// A weight's stride is that of the partial sums, which are [parts, taps, channels].
    WindowAxis<Index> down;
    WindowAxis<Index> across;
    float* partials;
    u32 pixels;
    u32 part_pixels;
  };

  struct Sums {
    float values[width];
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    Index part = block_index<Index>() / tap_groups;
    const int first_tap = block_index<Index>() % tap_groups * held;
    const Index packet = parameters.channel_tiles.split(part) * teams + threadIdx.x % teams;
    const Location channels = parameters.channels.template locate<width>(packet);
    const u32 member = threadIdx.x / teams;
    const u32 first = part * parameters.part_pixels;
    // A grid may have spare blocks.
    if (first >= parameters.pixels) return;
    const u32 last = min(first + parameters.part_pixels, parameters.pixels);
    grid_dependency_wait();

    Sums sums[held] = {};
#pragma unroll 1
    for (u32 pixel = first + member; pixel < last; pixel += members) {
      accumulate(parameters, channels, pixel, first_tap, sums);
    }
#pragma unroll
    for (int tap = 0; tap < held; ++tap) {
      const Sums total = team_reduce<threads, members, teams>(sums[tap], [](Sums a, Sums b) {
#pragma unroll
        for (int at = 0; at < width; ++at) a.values[at] += b.values[at];
        return a;
      });
      if (member > 0 || first_tap + tap >= taps) continue;
      const u64 row = u64{part} * taps + first_tap + tap;
      float* partials =
          parameters.partials + row * parameters.across.weight_stride + packet * width;
#pragma unroll
      for (int at = 0; at < width; ++at) {
        if (at < channels.count) partials[at] = total.values[at];
      }
    }
  }

 private:
  TS_DEVICE static void accumulate(const Parameters& parameters, const Location& channels,
                                   Index pixel, int first_tap, Sums (&sums)[held]) {
    const WindowAxis<Index>& down = parameters.down;
    const WindowAxis<Index>& across = parameters.across;
    const Index left = parameters.columns.sizes[0].split(pixel);
    const Index top = parameters.rows.sizes[0].split(pixel);
    const Location origin = channels.from(parameters.columns.locate(left))
                                .from(parameters.rows.locate(top))
                                .from(parameters.batch.locate(pixel));
    const Packet gradient = parameters.operands.template load<1>(origin);
    Packet values[held];
#pragma unroll
    for (int tap = 0; tap < held; ++tap) {
      const int number = first_tap + tap;
      const u32 y = down.position(top, number / taps_across);
      const u32 x = across.position(left, number % taps_across);
      Location location = origin;
      location.offsets[0] += y * down.image_stride + x * across.image_stride;
      if (number >= taps || y >= down.length || x >= across.length) location.count = 0;
      values[tap] = parameters.operands.template load<0>(location);
    }
#pragma unroll
    for (int tap = 0; tap < held; ++tap) {
      multiply_add<Operands>(values[tap], gradient, sums[tap].values);
    }
  }
};

}  // namespace tenslet
