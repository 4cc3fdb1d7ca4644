// The engine of attention on the `simt` path, with MmaEngine's interface: tiles of heads in shared
// memory as f32, multiplied in exact arithmetic. Scores lie in registers as the tensor cores would
// lay them, so the masks and the softmax are those of the other paths.
//
// Takes any float type and any strides. With `dense`, vectors of four columns are adjacent,
// aligned, and wholly inside or outside.
#pragma once

#include "attention_problem.cuh"
#include "warp_mma.cuh"

namespace tenslet {

template <class Config>
struct SimtEngine {
  using T = typename Config::Element;
  using Quad = Vector<float, 4>;
  static constexpr int blocks = Config::warp_rows / 16;
  static constexpr int threads = Config::tile_rows / Config::warp_rows * warp_size;
  /// Whether tiles of f32 come by cp.async, while the block multiplies.
  static constexpr bool is_asynchronous = __CUDA_ARCH__ >= 800 && Config::dense;

  template <int rows, int width>
  struct Buffer {
    static constexpr int quads = width / 4;
    /// A quad of padding puts the rows that a warp reads together in different banks.
    using Row = Quad[quads + 1];
    static constexpr int bytes = rows * sizeof(Row);
    static_assert(rows * quads % threads == 0);

    u32 offset;

    TS_DEVICE void load(const Heads& from, int batch, int head, int first_row, int row_count,
                        int dim) const {
      load(MatrixLines<T>{from.row_of<T>(batch, head, first_row), from.row_stride,
                          from.column_stride, row_count - first_row, dim});
    }

    template <class Lines>
    TS_DEVICE void load(const Lines& lines) const {
      using Element = typename Lines::Element;
#pragma unroll 4
      for (int pass = 0; pass < rows * quads / threads; ++pass) {
        const u32 index = pass * threads + threadIdx.x;
        const int row = static_cast<int>(index / quads);
        const int column = static_cast<int>(index % quads) * 4;
        const auto [source, exists] = lines.line(row);
        const int left = exists ? lines.length - column : 0;
        if constexpr (is_asynchronous && is_same<Element, float>) {
          cp_async(shared_base() + offset + row * sizeof(Row) + column * sizeof(float),
                   source + column, left > 0);
          continue;
        }
        Vector<Element, 4> vector{};
        if (Config::dense && left > 0)
          vector = reinterpret_cast<const Vector<Element, 4>&>(source[column]);
        Quad values;
#pragma unroll
        for (int at = 0; at < 4; ++at) {
          if (!Config::dense && at < left) vector[at] = source[(column + at) * lines.stride];
          values[at] = to_float(vector[at]);
        }
        data()[row][column / 4] = values;
      }
      if constexpr (is_asynchronous) cp_async_commit();
    }

    TS_DEVICE void finish() const {}

    TS_DEVICE Row* data() const {
      extern __shared__ Vector<float, 4> row_memory[];
      return reinterpret_cast<Row*>(row_memory + offset / sizeof(Quad));
    }
  };

  TS_DEVICE static void await() {
    if constexpr (is_asynchronous) cp_async_wait<0>();
    __syncthreads();
  }

  template <int rows, int columns, int width>
  TS_DEVICE static void add_dots(float (&dots)[blocks][columns / 2], const Buffer<rows, width>& a,
                                 int first_row, const Buffer<columns, width>& b) {
    const auto* a_rows = a.data() + first_row + own_row(0);
    const auto* b_rows = b.data() + own_column();
#pragma unroll 2
    for (int quad = 0; quad < width / 4; ++quad) {
      Quad left[2 * blocks];
#pragma unroll
      for (int row = 0; row < 2 * blocks; ++row) left[row] = a_rows[8 * row][quad];
#pragma unroll
      for (int column = 0; column < columns / 4; ++column) {
        const Quad right = b_rows[column_of_score(position(0, column))][quad];
#pragma unroll
        for (int row = 0; row < 2 * blocks; ++row) {
          float& dot = dots[row / 2][position(row % 2, column)];
#pragma unroll
          for (int at = 0; at < 4; ++at) dot = fmaf(left[row][at], right[at], dot);
        }
      }
    }
  }

  /// The four lanes that share a row each hold a quarter of its weights, and lend them in turn. Of
  /// the sums, a lane has one quad in every four.
  template <int columns, int width>
  TS_DEVICE static void add_rows(float (&sums)[blocks][width / 2],
                                 const float (&weights)[blocks][columns / 2],
                                 const Buffer<columns, width>& b) {
#pragma unroll 1
    for (int lender = 0; lender < 4; ++lender) {
#pragma unroll
      for (int column = 0; column < columns / 4; ++column) {
        float weight[2 * blocks];
#pragma unroll
        for (int row = 0; row < 2 * blocks; ++row) {
          weight[row] =
              __shfl_sync(all_lanes, weights[row / 2][position(row % 2, column)], lender, 4);
        }
        const Quad* line = b.data()[column_of_score(position(0, column)) + 2 * lender];
#pragma unroll
        for (int quad = 0; quad < width / 16; ++quad) {
          const Quad values = line[4 * quad + lane_index() % 4];
#pragma unroll
          for (int row = 0; row < 2 * blocks; ++row) {
#pragma unroll
            for (int at = 0; at < 4; ++at) {
              float& sum = sums[row / 2][position(row % 2, 4 * quad + at)];
              sum = fmaf(weight[row], values[at], sum);
            }
          }
        }
      }
    }
  }

  template <int count>
  TS_DEVICE static void store(const float (&sums)[count], int row, float factor, T* to, i64 stride,
                              int dim) {
#pragma unroll
    for (int quad = 0; quad < count / 8; ++quad) {
      const int column = 16 * quad + lane_index() % 4 * 4;
      Vector<T, 4> vector;
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        vector[at] = from_float<T>(weighted<Config>(sums[position(row, 4 * quad + at)], factor));
        if (!Config::dense && column + at < dim) to[(column + at) * stride] = vector[at];
      }
      if (Config::dense && column < dim) reinterpret_cast<Vector<T, 4>&>(to[column]) = vector;
    }
  }

 private:
  /// Where the thread keeps its `index`-th value of a row.
  TS_DEVICE static constexpr int position(int row, int index) {
    return index / 2 * 4 + 2 * row + index % 2;
  }
};

}  // namespace tenslet
