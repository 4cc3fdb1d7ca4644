#include "backends/cpu/kernels/patches.hpp"

#include "backends/cpu/simd/dot_routines.hpp"

namespace tenslet::cpu {

Patches::Patches(const Routines& simd, const ir::Operand& image, const ir::Window& window,
                 std::array<std::int64_t, 2> size, float padding_value)
    : simd_(simd), image_(image), window_(window), size_(size), padding_value_(padding_value) {
  // With one channel, the next column is the next tap.
  if (channels() == 1 && window.dilation[1] > 0 && size[1] > 1) {
    image_.strides[4] = window.dilation[1] * image.strides[3];
  }
  has_even_rows_ = window.dilation[1] > 0 &&
                   window.dilation[1] * image_.strides[3] == channels() * image_.strides[4];
}

template <class Element, class Load>
void Patches::gather_with(std::byte* base, const PixelRun& run, std::int64_t first,
                          std::int64_t count, Element* to, std::int64_t pitch, Element padding,
                          const Load& load) const {
  const std::int64_t width = image_.shape[3];
  const std::int64_t stride = window_.stride[1];
  const std::int64_t left = run.x * stride - window_.padding[1];
  const bool takes_rows =
      has_even_rows_ && left >= 0 &&
      left + (run.length - 1) * stride + (size_[1] - 1) * window_.dilation[1] < width;

  for (std::int64_t done = 0; done < count;) {
    const std::int64_t tap = (first + done) / channels();
    const std::int64_t channel = (first + done) % channels();
    const std::int64_t across = tap % size_[1];
    const std::int64_t taken =
        std::min(count - done, (takes_rows ? size_[1] - across : 1) * channels() - channel);
    const std::int64_t y =
        run.y * window_.stride[0] - window_.padding[0] + tap / size_[1] * window_.dilation[0];
    const std::int64_t x = left + across * window_.dilation[1];

    // The pixels of the run in [begin, end) see the image, and the others padding.
    const auto pixels_before = [&](std::int64_t edge) {
      return x >= edge ? 0 : std::min(run.length, ceil_div(edge - x, stride));
    };
    const std::int64_t begin = pixels_before(0);
    const std::int64_t end = y >= 0 && y < image_.shape[2] ? pixels_before(width) : begin;
    for (std::int64_t pixel = 0; pixel < run.length && end - begin < run.length; ++pixel) {
      if (pixel < begin || pixel >= end) std::fill_n(to + pixel * pitch + done, taken, padding);
    }
    if (begin < end) {
      const PixelRun source{run.group, run.item, y, x + begin * stride, end - begin};
      MatrixView matrix = source.tile(channel, taken).of(image_, base);
      matrix.row_stride *= stride;
      load(matrix, to + begin * pitch + done, pitch);
    }
    done += taken;
  }
}

void Patches::gather(std::byte* base, const PixelRun& run, std::int64_t first, std::int64_t count,
                     float* to, std::int64_t pitch) const {
  gather_with(base, run, first, count, to, pitch, padding_value_, simd_.load);
}

void Patches::gather(std::byte* base, const PixelRun& run, std::int64_t first, std::int64_t count,
                     std::uint16_t* to, std::int64_t pitch) const {
  const auto copy = [&](const MatrixView& from, std::uint16_t* rows, std::int64_t rows_pitch) {
    simd_.bf16_dots->pack_rows(from, from.columns, rows, rows_pitch);
  };
  gather_with(base, run, first, count, to, pitch, std::uint16_t{0}, copy);
}

std::vector<std::int64_t> Patches::tap_offsets() const {
  std::vector<std::int64_t> offsets(taps());
  for (std::int64_t tap = 0; tap < taps(); ++tap) {
    offsets[tap] = tap / size_[1] * window_.dilation[0] * image_.strides[2] +
                   tap % size_[1] * window_.dilation[1] * image_.strides[3];
  }
  return offsets;
}

std::optional<MatrixView> Patches::first_tap(std::byte* base, const PixelRun& run) const {
  const std::array start{run.y * window_.stride[0] - window_.padding[0],
                         run.x * window_.stride[1] - window_.padding[1]};
  const std::array<std::int64_t, 2> travel{0, (run.length - 1) * window_.stride[1]};
  for (const int axis : {0, 1}) {
    // The dilation may be negative.
    const std::int64_t last = start[axis] + (size_[axis] - 1) * window_.dilation[axis];
    const auto [low, high] = std::minmax(start[axis], last);
    if (low < 0 || high + travel[axis] >= image_.shape[2 + axis]) return std::nullopt;
  }
  const PixelRun source{run.group, run.item, start[0], start[1], run.length};
  MatrixView matrix = source.tile(0, channels()).of(image_, base);
  matrix.row_stride *= window_.stride[1];
  return matrix;
}

void pack_rows(const Routines& simd, const MatrixView& part, std::int64_t row, std::int64_t depth,
               float* panels) {
  const std::int64_t panel = simd.tile_columns;
  for (std::int64_t column = 0; column < part.columns; column += panel) {
    float* to = panels + column * depth + row * panel;
    const std::int64_t columns = std::min(panel, part.columns - column);
    if (columns < panel) std::fill_n(to, part.rows * panel, 0.0F);
    simd.load(part.part(0, column, part.rows, columns), to, panel);
  }
}

}  // namespace tenslet::cpu
