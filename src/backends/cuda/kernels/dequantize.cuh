// Unpacks a quantized matrix, or the rows of it that indices name. A block takes eight lines: pairs
// of rows that share their bytes, or one index each. Sixteen threads go along a line, and each
// writes 16 bytes of a row at a time.
#pragma once

#include "layout.cuh"
#include "quantized_block.cuh"

namespace tenslet::quantized {

template <class Config>
struct Dequantize {
  using T = typename Config::Element;
  using Format = typename Config::Format;
  static constexpr int width = 16 / sizeof(T);
  static constexpr int line_threads = 16;
  static constexpr int lines = tile_rows / 2;
  static constexpr int pass_columns = line_threads * width;
  static constexpr int passes = Config::block_columns / pass_columns;
  static constexpr int line_rows = Config::has_indices ? 1 : 2;

  struct Parameters {
    const u8* weights;
    T* output;
    i64 row_stride;
    i64 column_stride;
    i64 rows;
    i64 columns;
    Divisor<u64> blocks_across;
    const typename Config::Index* indices;
    i64 index_stride;
    IndexFault* fault;
    /// The matrix's number of rows.
    Scalars<Config::has_indices ? 1 : 0> scalars;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    u64 down = block_index<u64>();
    const i64 first_column = parameters.blocks_across.split(down) * Config::block_columns +
                             threadIdx.x % line_threads * width;
    const i64 row = down * lines * line_rows + threadIdx.x / line_threads;
    launch_dependents();
    grid_dependency_wait();
    if (row >= parameters.rows) return;

    i64 source = row;
    bool exists = true;
    if constexpr (Config::has_indices) {
      const u32 size = parameters.scalars.words[0];
      source = parameters.indices[row * parameters.index_stride];
      exists = static_cast<u64>(source) < size;
      if (!exists && first_column == 0) report(parameters.fault, Indexer::embedding, source, size);
    }

    // All the loads come first, so that they are in flight together.
    Vector<T, width> values[passes][line_rows] = {};
    if (exists) {
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) {
        const i64 column = min(first_column + pass * pass_columns, parameters.columns - width);
        unpack(values[pass], parameters, source, column);
      }
    }
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
#pragma unroll
      for (int at = 0; at < line_rows; ++at) {
        store(values[pass][at], parameters, row + at * lines, first_column + pass * pass_columns);
      }
    }
  }

 private:
  TS_DEVICE static void unpack(Vector<T, width> (&values)[line_rows], const Parameters& parameters,
                               u64 row, u64 column) {
    const u64 slices = ceil_div<u64>(parameters.columns, slice_columns);
    const u8* block = parameters.weights +
                      (row / tile_rows * slices + column / slice_columns) * Format::block_bytes;
    const u32 lane = row % lines * 4 + column % slice_columns / group_columns;
    const u32 first = column % group_columns / word_columns;
    const Codes<Format, width / word_columns> codes(block, lane, first);
    const Scales<Format> scales(block, lane);
#pragma unroll
    for (int at = 0; at < line_rows; ++at) {
      const int lower = Config::has_indices ? row / lines % 2 : at;
      const Group group = scales.group(lower, first / half_words);
      const auto weight = [&](int index) {
        return scales.weight(group, codes.word(lower, index / word_columns), index % word_columns);
      };
      Vector<u32, 4> words;
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        if constexpr (is_half<T>) {
          words[word] = pack_pair<T>(weight(2 * word), weight(2 * word + 1));
        } else {
          words[word] = __float_as_uint(weight(word));
        }
      }
      values[at] = bit_cast<Vector<T, width>>(words);
    }
  }

  TS_DEVICE static void store(const Vector<T, width>& values, const Parameters& parameters, i64 row,
                              i64 column) {
    if (row >= parameters.rows || column >= parameters.columns) return;
    T* line = parameters.output + row * parameters.row_stride;
    if constexpr (Config::has_aligned_rows) {
      *reinterpret_cast<Vector<u32, 4>*>(line + column) = bit_cast<Vector<u32, 4>>(values);
    } else {
#pragma unroll
      for (int at = 0; at < width; ++at)
        line[(column + at) * parameters.column_stride] = values[at];
    }
  }
};

}  // namespace tenslet::quantized
