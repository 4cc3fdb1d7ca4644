// ForEach: one expression over many tensors. Their addresses travel in the kernel's parameters, so
// a launch needs no table in memory and no upload. plan/for_each.cpp fills these structs in.
//
// Each block takes one chunk of one item, and finds which by bisection. A whole chunk of aligned
// tensors moves in vectors, and any other an element at a time. A thread has the same elements and
// runs the same arithmetic either way, so that addresses never change a bit of a result.
#pragma once

#include "math.cuh"
#include "operands.cuh"
#include "team_reduce.cuh"

namespace tenslet {

/// The first block of each item. Entries past the last item hold the number of blocks.
template <int capacity>
struct Chunks {
  u32 firsts[capacity + 1];

  TS_DEVICE int item_of(u32 block) const {
    int item = 0;
#pragma unroll
    for (int range = capacity; range > 1; range -= range / 2) {
      if (firsts[item + range / 2] <= block) item += range / 2;
    }
    return item;
  }
};

/// `Tables`, `Inputs` and `Outputs` are lists of element types. With `sums` above zero there are no
/// outputs, and each block leaves that many partial sums for `ForEachTotals`.
template <class Expr, class Tables, class Inputs, class Outputs, int sums, int capacity,
          int threads, int width, int unroll>
struct ForEach {
  static constexpr int lists = Inputs::size + Outputs::size;
  static constexpr int results = sums + Outputs::size;
  static constexpr int chunk = threads * width * unroll;

  struct Table {
    const void* address;
    i64 stride;
  };

  struct Item {
    i64 size;
    void* addresses[lists];
  };

  struct Parameters {
    Table tables[at_least_one<Tables::size>];
    float* partials;
    Item items[capacity];
    Chunks<capacity> chunks;
    Scalars<Expr::scalar_count> scalars;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const int number = parameters.chunks.item_of(blockIdx.x);
    const Share share(parameters.items[number], blockIdx.x - parameters.chunks.firsts[number]);
    grid_dependency_wait();

    Packets<Inputs::size> inputs[unroll];
    if (share.is_whole) {
      load<true>(share, inputs);
    } else {
      load<false>(share, inputs);
    }
    Word words[at_least_one<Tables::size + Inputs::size>];
    static_for<Tables::size>([&](auto at) {
      using T = typename Tables::template At<at.value>;
      const Table& table = parameters.tables[at];
      words[at] = to_word(static_cast<const T*>(table.address)[number * table.stride]);
    });
    // Or each table's load is put off until its first use, and waits for memory by itself.
    if constexpr (Tables::size > 0) scheduling_fence();

    float totals[at_least_one<sums>] = {};
#pragma unroll
    for (int iteration = 0; iteration < unroll; ++iteration) {
      Word values[width][results];
#pragma unroll
      for (int at = 0; at < width; ++at) {
        static_for<Inputs::size>([&](auto list) {
          words[Tables::size + list] =
              AccessorOf<Inputs, list.value>::word(inputs[iteration][list], at);
        });
        Expr::apply(words, parameters.scalars.words, 0, values[at]);
        static_for<sums>([&](auto sum) {
          if (at < share.count(iteration)) totals[sum] += __uint_as_float(values[at][sum]);
        });
      }
      store(share, iteration, values);
    }
    static_for<sums>([&](auto sum) {
      const float total = team_sum<threads, threads>(totals[sum]);
      if (threadIdx.x == 0) parameters.partials[u64{blockIdx.x} * sums + sum] = total;
    });
  }

 private:
  template <class Types, int list>
  using AccessorOf = Accessor<typename Types::template At<list>, Access::vector, width>;

  /// A thread's part of a chunk: in each iteration, a packet next to its neighbour's.
  struct Share {
    const Item& item;
    i64 first;
    /// The chunk's elements from `first` on. It is negative for a thread past the item's end.
    int left;
    bool is_whole;

    TS_DEVICE Share(const Item& of, u32 chunk_number) : item(of) {
      const i64 start = i64{chunk_number} * chunk;
      const int length = item.size - start < chunk ? item.size - start : chunk;
      const int skipped = threadIdx.x * width;
      first = start + skipped;
      left = length - skipped;
      u32 address_bits = 0;
#pragma unroll
      for (void* address : item.addresses) address_bits |= reinterpret_cast<u64>(address);
      is_whole = length == chunk && address_bits % 16 == 0;
    }

    /// How many elements there are from the start of this iteration's packet.
    TS_DEVICE int count(int iteration) const { return left - iteration * threads * width; }

    template <class T>
    TS_DEVICE T* packet(int list, int iteration) const {
      T* elements = static_cast<T*>(item.addresses[list]);
      __builtin_assume(__isGlobal(elements));
      return elements + first + iteration * threads * width;
    }
  };

  template <bool is_whole>
  TS_DEVICE static void load(const Share& share, Packets<Inputs::size>* packets) {
#pragma unroll
    for (int iteration = 0; iteration < unroll; ++iteration) {
      static_for<Inputs::size>([&](auto list) {
        using Input = AccessorOf<Inputs, list.value>;
        using T = typename Input::Element;
        const T* elements = share.template packet<T>(list, iteration);
        Packet& packet = packets[iteration][list];
        if constexpr (is_whole) {
          packet = Input::load_whole(elements);
        } else {
          packet = {};
#pragma unroll
          for (int at = 0; at < width; ++at) {
            Input::set(packet, at, at < share.count(iteration) ? elements[at] : T{});
          }
        }
      });
    }
  }

  TS_DEVICE static void store(const Share& share, int iteration,
                              const Word (&values)[width][results]) {
    const auto for_each_output = [&](auto write) {
      static_for<Outputs::size>([&](auto list) {
        using Output = AccessorOf<Outputs, list.value>;
        write(Output(),
              share.template packet<typename Output::Element>(Inputs::size + list, iteration),
              Output::from_words([&](int at) { return values[at][list]; }));
      });
    };
    if (share.is_whole) {
      for_each_output([](auto accessor, auto* elements, const Packet& packet) {
        accessor.store_part(elements, 0, width, packet);
      });
    } else {
      for_each_output([&](auto accessor, auto* elements, const Packet& packet) {
#pragma unroll
        for (int at = 0; at < width; ++at) {
          if (at < share.count(iteration)) elements[at] = accessor.get(packet, at);
        }
      });
    }
  }
};

/// Adds up the partial sums. Block (x, y) takes item x and sum y. It works in doubles, since a
/// large item gives each thread a long run.
template <int sums, int capacity, int threads>
struct ForEachTotals {
  struct Parameters {
    const float* partials;
    float* totals[sums];
    Chunks<capacity> chunks;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const u32 first = parameters.chunks.firsts[blockIdx.x];
    const u32 last = parameters.chunks.firsts[blockIdx.x + 1];
    grid_dependency_wait();

    double total = 0;
#pragma unroll 8
    for (u32 block = first + threadIdx.x; block < last; block += threads) {
      total += parameters.partials[u64{block} * sums + blockIdx.y];
    }
    total = team_reduce<threads, threads>(total, [](double a, double b) { return a + b; });
    if (threadIdx.x == 0) parameters.totals[blockIdx.y][blockIdx.x] = static_cast<float>(total);
  }
};

}  // namespace tenslet
