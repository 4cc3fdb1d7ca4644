// Copies an image of few channels to channels-last, with zeros for further channels and for columns
// on either side. A thread writes one pixel.
#pragma once

#include "layout.cuh"

namespace tenslet {

template <class T, int channels, int padded_channels>
struct PadImage {
  using Pixel = Vector<T, padded_channels>;

  struct Parameters {
    const T* from;
    Pixel* to;
    /// Of the source's batch, height, width and channels.
    i64 strides[4];
    Divisor<u32> height;
    Divisor<u32> padded_width;
    u32 pixels;
    u32 width;
    int left;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const u32 index = blockIdx.x * blockDim.x + threadIdx.x;
    u32 image = index;
    const u32 x = parameters.padded_width.split(image) - parameters.left;
    const u32 y = parameters.height.split(image);
    const i64* strides = parameters.strides;
    const T* from = parameters.from + image * strides[0] + y * strides[1] + x * strides[2];

    grid_dependency_wait();
    if (index >= parameters.pixels) return;
    Pixel pixel{};
    if (x < parameters.width) {
#pragma unroll
      for (int channel = 0; channel < channels; ++channel)
        pixel[channel] = from[channel * strides[3]];
    }
    parameters.to[index] = pixel;
  }
};

}  // namespace tenslet
