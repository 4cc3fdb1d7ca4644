// Map and Copy: one `Body` on each element, in either of two walks.
#pragma once

#include "cast.cuh"
#include "math.cuh"
#include "operands.cuh"

namespace tenslet {

/// The body of a Map: a printed expression.
template <class Operands, class Expr>
struct Evaluate {
  static constexpr int scalar_count = Expr::scalar_count;

  TS_DEVICE static void apply(const typename Operands::Spot& spot, const Packet* inputs,
                              const Word* scalars, Packet* outputs) {
    Word results[Operands::width][Operands::outputs];
#pragma unroll
    for (int at = 0; at < Operands::width; ++at) {
      Operands::template evaluate<Expr>(spot, inputs, at, scalars, results[at]);
    }
    static_for<Operands::outputs>([&](auto number) {
      using Output = typename Operands::template Output<number.value>;
      outputs[number] = Output::from_words([&](int at) { return results[at][number]; });
    });
  }
};

/// The body of a Copy.
template <class Operands>
struct Convert {
  static constexpr int scalar_count = 0;
  using Input = typename Operands::template Input<0>;
  using Output = typename Operands::template Output<0>;

  TS_DEVICE static void apply(const typename Operands::Spot&, const Packet* inputs, const Word*,
                              Packet* outputs) {
    if constexpr (is_same<Input, Output>) {
      outputs[0] = inputs[0];
    } else {
      outputs[0] = {};
#pragma unroll
      for (int at = 0; at < Operands::width; ++at) {
        Output::set(outputs[0], at, cast<typename Output::Element>(Input::get(inputs[0], at)));
      }
    }
  }
};

/// Walks the first output in memory order. Neighbouring threads take neighbouring packets, and each
/// has `unroll` of them in flight before it computes on any. The inputs in the bit mask `held`,
/// such as a scale for each channel, are the same in all of a thread's packets.
template <class Operands, class Body, int rank, int threads, int unroll, u32 held>
struct Map {
  using Index = typename Operands::Index;

  struct Parameters {
    Operands operands;
    typename Operands::template Layout<rank> layout;
    Walk walk;
    Scalars<Body::scalar_count> scalars;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    release_successor();
    const Index first = block_index<Index>(parameters.walk) * (threads * unroll) + threadIdx.x;
    typename Operands::Spot spots[unroll];
#pragma unroll
    for (int turn = 0; turn < unroll; ++turn) {
      spots[turn] = parameters.layout.template locate<Operands::width>(first + turn * threads);
    }
    Operands::await_inputs(spots);

    Packets<Operands::inputs> inputs[unroll];
    parameters.operands.load_all(spots[0], inputs[0]);
#pragma unroll
    for (int turn = 1; turn < unroll; ++turn) {
      parameters.operands.template load_others<held>(spots[turn], inputs[turn], inputs[0]);
    }
#pragma unroll
    for (int turn = 0; turn < unroll; ++turn) {
      Packets<Operands::outputs> outputs;
      Body::apply(spots[turn], inputs[turn], parameters.scalars.words, outputs);
      parameters.operands.store_all(spots[turn], outputs);
    }
  }
};

/// For inputs that are contiguous down the columns, while the first output is along the rows. A
/// block takes a square tile. The inputs in the bit mask `turned` are read down its columns and
/// turned in shared memory, so that every access is coalesced. Packets are single elements.
template <class Operands, class Body, int rank, int threads, int side, u32 turned>
struct TransposingMap {
  using Index = typename Operands::Index;
  using Spot = typename Operands::Spot;
  static constexpr int lines = threads / side;
  static constexpr int turns = side / lines;

  struct Parameters {
    Operands operands;
    typename Operands::template Layout<rank> batch;
    typename Operands::template Layout<1> rows;
    typename Operands::template Layout<1> columns;
    Divisor<Index> tiles_down;
    Divisor<Index> tiles_across;
    Scalars<Body::scalar_count> scalars;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    release_successor();
    Index tile = block_index<Index>();
    const Index left = parameters.tiles_across.split(tile) * side;
    const Index top = parameters.tiles_down.split(tile) * side;
    const Spot origin = parameters.batch.locate(tile);
    const auto locate = [&](int row, int column) {
      return parameters.columns.locate(left + column)
          .from(parameters.rows.locate(top + row))
          .from(origin);
    };
    const int lane = threadIdx.x % side;
    const int line = threadIdx.x / side;
    await_predecessor();

    Packets<Operands::inputs> inputs[turns];
    static_for<Operands::inputs>([&](auto number) {
#pragma unroll
      for (int turn = 0; turn < turns; ++turn) {
        const int other = line + turn * lines;
        const Spot spot = is_turned(number) ? locate(lane, other) : locate(other, lane);
        inputs[turn][number] = parameters.operands.template load<number.value>(spot);
      }
    });
    static_for<Operands::inputs>([&](auto number) {
      if constexpr (is_turned(number.value)) turn_input<number.value>(inputs, line, lane);
    });
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const Spot spot = locate(line + turn * lines, lane);
      Packets<Operands::outputs> outputs;
      Body::apply(spot, inputs[turn], parameters.scalars.words, outputs);
      parameters.operands.store_all(spot, outputs);
    }
  }

 private:
  TS_DEVICE static constexpr bool is_turned(int number) { return (turned >> number & 1) != 0; }

  /// Swaps an input's element (line, lane) of the tile with (lane, line), a word at a time.
  template <int number>
  TS_DEVICE static void turn_input(Packets<Operands::inputs>* inputs, int line, int lane) {
    constexpr int words = sizeof(typename Operands::template Input<number>::Element) > 4 ? 2 : 1;
#pragma unroll
    for (int word = 0; word < words; ++word) {
      const auto tile = shared_tile();
#pragma unroll
      for (int turn = 0; turn < turns; ++turn) {
        tile[line + turn * lines][lane] = inputs[turn][number].words[word];
      }
      __syncthreads();
#pragma unroll
      for (int turn = 0; turn < turns; ++turn) {
        inputs[turn][number].words[word] = tile[lane][line + turn * lines];
      }
      const bool is_last = word + 1 == words && turned >> number == 1;
      if (!is_last) __syncthreads();
    }
  }

  /// One tile serves every input. Its odd pitch spreads a column over all the banks.
  TS_DEVICE static auto shared_tile() {
    __shared__ u32 tile[side][side + 1];
    return tile;
  }
};

}  // namespace tenslet
