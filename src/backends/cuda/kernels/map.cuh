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

  TS_DEVICE static void apply(const typename Operands::Location& location, const Packet* inputs,
                              const Word* scalars, Packet* outputs) {
    typename Expr::Output results[Operands::width][Operands::outputs];
#pragma unroll
    for (int at = 0; at < Operands::width; ++at) {
      Operands::template evaluate<Expr>(location, inputs, at, scalars, results[at]);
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

  TS_DEVICE static void apply(const typename Operands::Location&, const Packet* inputs, const Word*,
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
    Traversal traversal;
    Scalars<Body::scalar_count> scalars;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const Index first = block_index<Index>(parameters.traversal) * (threads * unroll) + threadIdx.x;
    typename Operands::Location locations[unroll];
#pragma unroll
    for (int iteration = 0; iteration < unroll; ++iteration) {
      locations[iteration] =
          parameters.layout.template locate<Operands::width>(first + iteration * threads);
    }
    Operands::await_inputs(locations);

    Packets<Operands::inputs> inputs[unroll];
    parameters.operands.load_all(locations[0], inputs[0]);
#pragma unroll
    for (int iteration = 1; iteration < unroll; ++iteration) {
      parameters.operands.template load_others<held>(locations[iteration], inputs[iteration],
                                                     inputs[0]);
    }
#pragma unroll
    for (int iteration = 0; iteration < unroll; ++iteration) {
      Packets<Operands::outputs> outputs;
      Body::apply(locations[iteration], inputs[iteration], parameters.scalars.words, outputs);
      parameters.operands.store_all(locations[iteration], outputs);
    }
  }
};

/// For inputs that are contiguous down the columns, while the first output is along the rows. A
/// block takes a square tile. The inputs in the bit mask `transposed` are read down its columns and
/// transposed in shared memory, so that every access is coalesced. Packets are single elements.
template <class Operands, class Body, int rank, int threads, int side, u32 transposed>
struct TransposingMap {
  using Index = typename Operands::Index;
  using Location = typename Operands::Location;
  static constexpr int lines = threads / side;
  static constexpr int iterations = side / lines;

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
    launch_dependents();
    Index tile = block_index<Index>();
    const Index left = parameters.tiles_across.split(tile) * side;
    const Index top = parameters.tiles_down.split(tile) * side;
    const Location origin = parameters.batch.locate(tile);
    const auto locate = [&](int row, int column) {
      return parameters.columns.locate(left + column)
          .from(parameters.rows.locate(top + row))
          .from(origin);
    };
    const int lane = threadIdx.x % side;
    const int line = threadIdx.x / side;
    grid_dependency_wait();

    Packets<Operands::inputs> inputs[iterations];
    static_for<Operands::inputs>([&](auto number) {
#pragma unroll
      for (int iteration = 0; iteration < iterations; ++iteration) {
        const int other = line + iteration * lines;
        const Location location = is_transposed(number) ? locate(lane, other) : locate(other, lane);
        inputs[iteration][number] = parameters.operands.template load<number.value>(location);
      }
    });
    static_for<Operands::inputs>([&](auto number) {
      if constexpr (is_transposed(number.value)) transpose_input<number.value>(inputs, line, lane);
    });
#pragma unroll
    for (int iteration = 0; iteration < iterations; ++iteration) {
      const Location location = locate(line + iteration * lines, lane);
      Packets<Operands::outputs> outputs;
      Body::apply(location, inputs[iteration], parameters.scalars.words, outputs);
      parameters.operands.store_all(location, outputs);
    }
  }

 private:
  TS_DEVICE static constexpr bool is_transposed(int number) {
    return (transposed >> number & 1) != 0;
  }

  /// Swaps an input's element (line, lane) of the tile with (lane, line), a word at a time.
  template <int number>
  TS_DEVICE static void transpose_input(Packets<Operands::inputs>* inputs, int line, int lane) {
    constexpr int words = sizeof(typename Operands::template Input<number>::Element) > 4 ? 2 : 1;
#pragma unroll
    for (int word = 0; word < words; ++word) {
      const auto tile = shared_tile();
#pragma unroll
      for (int iteration = 0; iteration < iterations; ++iteration) {
        tile[line + iteration * lines][lane] = inputs[iteration][number].words[word];
      }
      __syncthreads();
#pragma unroll
      for (int iteration = 0; iteration < iterations; ++iteration) {
        inputs[iteration][number].words[word] = tile[lane][line + iteration * lines];
      }
      const bool is_last = word + 1 == words && transposed >> number == 1;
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
