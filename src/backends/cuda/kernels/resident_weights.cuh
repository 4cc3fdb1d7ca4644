// The formats of weights that the resident kernel multiplies `tokens` rows by. A stage of its ring
// holds one tile of a matrix's rows, by one *round* of columns: a slice of 128 for each warp. A
// warp thus meets the same slices in every tile, and keeps those parts of x to itself.
//
// Each format has `fetch`, for the producer, and a `Multiplier`, which takes a lane's four values
// of x for each token and round, adds up each token's `Sums` of a tile round by round, and then
// stores one for each row.
#pragma once

#include "quantized_block.cuh"
#include "resident_operands.cuh"
#include "team_reduce.cuh"

namespace tenslet::resident {

using quantized::slice_columns;
inline constexpr int lane_columns = slice_columns / warp_size;
inline constexpr int round_columns = warps * slice_columns;

/// One step of summing two rows over lanes at once. Lanes that have the bit `mask` go on with the
/// second row, and the others with the first.
TS_DEVICE float trade_rows(float first, float second, int mask) {
  const bool keeps_second = (lane_index() & mask) != 0;
  const float kept = keeps_second ? +second : +first;
  return kept + shuffle_xor(keeps_second ? +first : +second, mask);
}

/// Rows of halves, aligned to 16 bytes. The arithmetic is exact f32.
template <class T, int tokens, int rows, int columns>
struct HalfWeights {
  static constexpr int tile_rows = 4;
  static constexpr int rounds = ceil_div(columns, round_columns);

  static constexpr int memory_bytes = 0;

  const T* data;
  i64 row_stride;

  /// Rows past the edge repeat the last one.
  template <class Ring>
  TS_DEVICE void fetch(Ring& ring, int tile, int round) const {
    const int bytes = min(columns - round * round_columns, round_columns) * sizeof(T);
    // With two in flight, an 8B Llama on an H200 takes 12% longer.
    ring.acquire(tile_rows * bytes, 4);
#pragma unroll
    for (int row = 0; row < tile_rows; ++row) {
      const T* from = data + min(tile * tile_rows + row, rows - 1) * row_stride;
      ring.copy(row * round_columns * sizeof(T), from + round * round_columns, bytes);
    }
    ring.commit();
  }

  class Multiplier {
   public:
    using Sums = Vector<float, tile_rows>;

    TS_DEVICE Multiplier(u8* /*memory*/, int /*warp*/) {}

    TS_DEVICE void keep(int token, int round, const Vector<float, lane_columns>& x) {
      x_[token][round] = x;
    }

    TS_DEVICE void add(Sums (&sums)[tokens], const u8* stage, int round) const {
      if (round * round_columns + thread_index() * lane_columns >= columns) return;
#pragma unroll
      for (int row = 0; row < tile_rows; ++row) {
        const auto weights =
            reinterpret_cast<const Packed<T, lane_columns>*>(stage)[row * threads + thread_index()];
#pragma unroll
        for (int at = 0; at < lane_columns; ++at) {
#pragma unroll
          for (int token = 0; token < tokens; ++token) {
            sums[token][row] = fmaf(weights.element(at), x_[token][round][at], sums[token][row]);
          }
        }
      }
    }

    /// Lanes trade half of their rows twice, which leaves each row with eight of them.
    TS_DEVICE static void store(const Sums& sums, float* to) {
      const int lane = lane_index();
      const float own =
          trade_rows(trade_rows(sums[0], sums[2], 16), trade_rows(sums[1], sums[3], 16), 8);
      const float sum = team_sum<warp_size, 8>(own);
      if (lane % 8 == 0) to[lane / 8] = sum;
    }

   private:
    Vector<float, lane_columns> x_[tokens][rounds];
  };
};

/// Weights of a `quantized::Format`, on the int8 tensor cores.
///
/// Each group of 32 values of x becomes 16-bit integers with an f32 scale: within 2^-15 of the
/// group's largest, however large that is. Their two bytes are two columns of B. The four lanes
/// that share a row of A each hold a different group, and B is zero where a lane's part of k meets
/// another group's columns. So four instructions give every lane the exact sums of its own group,
/// for its two rows.
template <class Format, int tokens, int columns>
struct QuantizedWeights {
  using Scales = quantized::Scales<Format>;
  static constexpr int tile_rows = quantized::tile_rows;
  static constexpr int rounds = ceil_div(columns, round_columns);
  static constexpr int slices = ceil_div(columns, slice_columns);
  static constexpr int block_bytes = Format::block_bytes;
  /// How many parts of a group have a scale each.
  static constexpr int parts = Scales::has_halves ? 2 : 1;
  static constexpr int memory_bytes = tokens * rounds * warps * (256 + 32 * parts);

  const u8* data;

  template <class Ring>
  TS_DEVICE void fetch(Ring& ring, int tile, int round) const {
    const int bytes = min(slices - round * warps, warps) * block_bytes;
    // An 8B Llama in Q4_0 on an H200 takes 19% longer with one in flight, and 4% with three.
    ring.acquire(bytes, 2);
    ring.copy(0, data + (i64{tile} * slices + round * warps) * block_bytes, bytes);
    ring.commit();
  }

  class Multiplier {
   public:
    using Sums = Vector<float, 2>;

    TS_DEVICE Multiplier(u8* memory, int warp)
        : slices_(reinterpret_cast<Slice*>(memory) + warp), warp_(warp) {}

    TS_DEVICE void keep(int token, int round, const Vector<float, lane_columns>& x) const {
      // As integers, an infinity or a NaN is the largest, and so reaches the scale.
      u32 peak = __float_as_uint(0x1p-100F);
#pragma unroll
      for (const float value : x.elements) peak = max(peak, __float_as_uint(value) & 0x7fffffff);
      peak = team_reduce<warp_size, group_lanes>(peak, [](u32 a, u32 b) { return max(a, b); });
      const float scale = __uint_as_float(peak) * (1.0F / greatest);
      const float inverse = __fdividef(1, scale);

      // Adding this leaves an integer, plus 128, in a float's low bits. Its upper byte is then the
      // high digit, and its lower byte the low digit plus 128.
      constexpr float shifter = 0x1.8p23F + 128;
      u32 bits[lane_columns];
      u32 sum = 0;
#pragma unroll
      for (int at = 0; at < lane_columns; ++at) {
        bits[at] = __float_as_uint(fmaf(x[at], inverse, shifter));
        sum += bits[at] - __float_as_uint(shifter);
      }
      sum = team_reduce<warp_size, part_lanes>(sum, [](u32 a, u32 b) { return a + b; });

      const u32 first = __byte_perm(bits[0], bits[1], 0x5140);
      const u32 second = __byte_perm(bits[2], bits[3], 0x5140);
      const int group = lane_index() / group_lanes;
      Slice& slice = slice_of(token, round);
      slice.digits[2 * group][lane_index() % group_lanes] = __byte_perm(first, second, 0x7632);
      slice.digits[2 * group + 1][lane_index() % group_lanes] =
          __byte_perm(first, second, 0x5410) ^ 0x80808080;
      if (lane_index() % part_lanes == 0) {
        slice.parts[group][lane_index() / part_lanes % parts] = {scale, static_cast<i32>(sum)};
      }
      __syncwarp();
    }

    TS_DEVICE void add(Sums (&sums)[tokens], const u8* stage, int round) const {
      if ((round + 1) * warps > slices && round * warps + warp_ >= slices) return;
      const int lane = lane_index();
      const u8* block = stage + warp_ * block_bytes;
      const Codes codes(block, lane);
      const Scales scales(block, lane);
#pragma unroll
      for (int token = 0; token < tokens; ++token) {
        add_token(sums[token], codes, scales, slice_of(token, round));
      }
    }

    TS_DEVICE static void store(const Sums& sums, float* to) {
      const int lane = lane_index();
      float sum = trade_rows(sums[0], sums[1], 1);
      sum += shuffle_xor(sum, 2);
      if (lane % 4 < 2) to[lane / 4 + lane % 2 * 8] = sum;
    }

   private:
    using Codes = quantized::Codes<Format>;
    /// Each of these lanes gives one word of digits.
    static constexpr int group_lanes = quantized::group_words;
    static constexpr int part_lanes = group_lanes / parts;
    using Digits = Vector<u32, group_lanes>;
    /// The most that two signed digits reach on either side, less a little for rounding.
    static constexpr float greatest = 127 * 256;

    /// Of x's integers.
    struct alignas(8) Part {
      float scale;
      i32 sum;
    };

    /// A warp's part of one token in one round.
    struct Slice {
      /// B's columns: each group's high digits, then its low ones.
      Digits digits[8];
      Part parts[4][QuantizedWeights::parts];
    };
    static_assert(tokens * rounds * warps * sizeof(Slice) == memory_bytes);

    TS_DEVICE Slice& slice_of(int token, int round) const {
      return slices_[(token * rounds + round) * warps];
    }

    TS_DEVICE static void add_token(Sums& sums, const Codes& codes, const Scales& scales,
                                    const Slice& slice) {
      const int lane = lane_index();
      Digits b{};
      if (lane / 8 == lane % 4) b = slice.digits[lane / 4];

#pragma unroll
      for (int part = 0; part < parts; ++part) {
        const Part x = slice.parts[lane % 4][part];
        const Vector<i32, 2> products = multiply(codes, b, part * part_lanes);
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          const quantized::Group group = scales.group(row, part);
          float sum = group.scale * __int2float_rn(products[row] - group.zero_point * x.sum);
          if constexpr (Format::has_offset) sum = fmaf(group.offset, __int2float_rn(x.sum), sum);
          sums[row] = fmaf(sum, x.scale, sums[row]);
        }
      }
    }

    /// Both rows' sums of codes times x, over the part that starts at word `first`. With 4 bits, a
    /// whole byte is taken for its upper code: that is 16 times it, plus the lower code.
    TS_DEVICE static Vector<i32, 2> multiply(const Codes& codes, const Digits& b, int first) {
      constexpr bool has_nibbles = Format::bits == 4;
      const auto upper = [&](int at) { return has_nibbles ? codes.low(at) : codes.word(1, at); };
      i32 c[4] = {};
#pragma unroll
      for (int at = first; at < first + part_lanes; at += 2) {
        asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32"
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
            : "r"(codes.word(0, at)), "r"(upper(at)), "r"(codes.word(0, at + 1)),
              "r"(upper(at + 1)), "r"(b[at]), "r"(b[at + 1]));
      }
      const i32 lower_sum = 256 * c[0] + c[1];
      const i32 upper_sum = 256 * c[2] + c[3];
      return {lower_sum, has_nibbles ? (upper_sum - lower_sum) >> 4 : upper_sum};
    }

    Slice* slices_;
    int warp_;
  };
};

}  // namespace tenslet::resident
