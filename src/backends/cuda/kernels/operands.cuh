// Moving packets of elements between global memory and registers.
//
// An aligned packet is always loaded whole, even where only a part of it belongs to the operand:
// those 16 bytes or fewer cannot leave the allocation, and the rest are ignored. Stores are exact.
// No load is marked read-only, since an output may be an input, and since that would let the
// compiler move it above `grid_dependency_wait`.
#pragma once

#include "layout.cuh"

namespace tenslet {

/// The unsigned integer of `T`'s size.
template <class T>
using Bits = typename TypeList<u8, u16, u32, void, u64>::template At<sizeof(T) / 2>;

/// A packet in registers, as its `Accessor` arranges it. Words that are never used cost nothing.
struct Packet {
  u32 words[8];
};

template <int count>
using Packets = Packet[at_least_one<count>];

enum class Access {
  /// The elements are adjacent and aligned, and move in one access.
  vector,
  /// Each element moves alone.
  strided,
  /// The elements are all one.
  broadcast,
  /// There is no memory: an element's value is its offset.
  counting,
};

/// How one operand's packets of `width` elements are loaded and stored.
template <class T, Access access, int width>
struct Accessor {
  using Element = T;

  TS_DEVICE static T get(const Packet& packet, int at) {
    if constexpr (is_same<T, bool>) {
      return bits(packet, at) != 0;
    } else {
      return bit_cast<T>(bits(packet, at));
    }
  }

  /// Fills a place that holds zero.
  TS_DEVICE static void set(Packet& packet, int at, T element) {
    set_bits(packet, at, bit_cast<Bits<T>>(element));
  }

  /// An element as an expression's value.
  TS_DEVICE static auto word(const Packet& packet, int at) {
    if constexpr (is_same<T, bf16> && access == Access::vector) {
      return at % 2 == 0 ? packet.words[at / 2] << 16 : packet.words[at / 2] & 0xffff0000;
    } else if constexpr (is_fp8<T> && access == Access::vector) {
      // Neighbours share one conversion.
      const u32 halves = widen_pair<T>(packet.words[at / 4] >> (at & 2) * 8);
      return to_word(f16{static_cast<u16>(halves >> at % 2 * 16)});
    } else {
      return to_word(get(packet, at));
    }
  }

  TS_DEVICE static float real(const Packet& packet, int at) {
    return __uint_as_float(word(packet, at));
  }

  /// The packet whose elements are `word_at(0)`, `word_at(1)` and so on, rounded.
  template <class WordAt>
  TS_DEVICE static Packet from_words(WordAt word_at) {
    Packet packet{};
    if constexpr (is_half<T> && access == Access::vector) {
#pragma unroll
      for (int at = 0; at < width; at += 2) {
        packet.words[at / 2] =
            pack_pair<T>(__uint_as_float(word_at(at)), __uint_as_float(word_at(at + 1)));
      }
    } else if constexpr (is_fp8<T> && access == Access::vector) {
#pragma unroll
      for (int at = 0; at < width; at += 2) {
        const u32 pair =
            narrow_pair<T>(__uint_as_float(word_at(at)), __uint_as_float(word_at(at + 1)));
        packet.words[at / 4] |= pair << at % 4 * 8;
      }
    } else {
#pragma unroll
      for (int at = 0; at < width; ++at) set(packet, at, from_word<T>(word_at(at)));
    }
    return packet;
  }

  template <class RealAt>
  TS_DEVICE static Packet from_reals(RealAt real_at) {
    return from_words([&](int at) { return __float_as_uint(real_at(at)); });
  }

  /// A packet of no elements touches no memory, and is zero.
  template <class Index>
  TS_DEVICE static Packet load(const void* base, Index offset, Index step, int count) {
    const auto* elements = static_cast<const Bits<T>*>(base);
    Packet packet{};
    if constexpr (access == Access::vector) {
      if (count > 0) packet = load_whole(elements + offset);
    } else if constexpr (access == Access::counting) {
#pragma unroll
      for (int at = 0; at < width; ++at) set_bits(packet, at, offset + at * step);
    } else {
#pragma unroll
      for (int at = 0; at < (access == Access::strided ? width : 1); ++at) {
        set_bits(packet, at, at < count ? elements[offset + at * step] : 0);
      }
    }
    return packet;
  }

  template <class Index>
  TS_DEVICE static void store(void* base, Index offset, Index step, int count,
                              const Packet& packet) {
    auto* elements = static_cast<Bits<T>*>(base);
    if constexpr (access == Access::vector) {
      if (count > 0) store_part(elements + offset, 0, count, packet);
    } else {
#pragma unroll
      for (int at = 0; at < width; ++at) {
        if (at < count) elements[offset + at * step] = bits(packet, at);
      }
    }
  }

  /// Loads a vector.
  TS_DEVICE static Packet load_whole(const void* address) {
    const Whole whole = *static_cast<const Whole*>(address);
    Packet packet{};
#pragma unroll
    for (int at = 0; at < units; ++at) packet.words[at] = whole[at];
    return packet;
  }

  /// Stores those of a vector's elements that lie in [first, last).
  TS_DEVICE static void store_part(void* address, int first, int last, const Packet& packet) {
    if (first <= 0 && last >= width) {
      Whole whole;
#pragma unroll
      for (int at = 0; at < units; ++at) whole[at] = packet.words[at];
      *static_cast<Whole*>(address) = whole;
      return;
    }
#pragma unroll
    for (int at = 0; at < width; ++at) {
      if (at >= first && at < last) static_cast<Bits<T>*>(address)[at] = bits(packet, at);
    }
  }

 private:
  using Unit = typename TypeList<u16, u32>::template At<(sizeof(T) * width > 2)>;
  static constexpr int units = at_least_one<sizeof(T) * width / sizeof(Unit)>;
  using Whole = Vector<Unit, units>;

  /// Bytes from one element to the next in a `Packet`. Those that move alone get a word each, so
  /// that no instruction waits for one load before the next has been issued.
  static constexpr int pitch = access == Access::broadcast                 ? 0
                               : access == Access::vector || sizeof(T) > 4 ? sizeof(T)
                                                                           : 4;

  TS_DEVICE static Bits<T> bits(const Packet& packet, int at) {
    const int byte = at * pitch;
    if constexpr (sizeof(T) == 8) {
      return packet.words[byte / 4] | u64{packet.words[byte / 4 + 1]} << 32;
    } else {
      return packet.words[byte / 4] >> byte % 4 * 8;
    }
  }

  TS_DEVICE static void set_bits(Packet& packet, int at, Bits<T> value) {
    const int byte = at * pitch;
    packet.words[byte / 4] |= static_cast<u32>(value) << byte % 4 * 8;
    if constexpr (sizeof(T) == 8) packet.words[byte / 4 + 1] = value >> 32;
  }
};

/// A kernel's operands: lists of `Accessor`s, and their addresses. Layouts and locations cover the
/// inputs, then the outputs, and then the elements' row-major position.
template <class IndexType, int packet_width, class Inputs, class Outputs>
struct Operands {
  using Index = IndexType;
  static constexpr int width = packet_width;
  static constexpr int inputs = Inputs::size;
  static constexpr int outputs = Outputs::size;
  static constexpr int position = inputs + outputs;

  template <int number>
  using Input = typename Inputs::template At<number>;
  template <int number>
  using Output = typename Outputs::template At<number>;
  using Location = tenslet::Location<Index, position + 1>;
  template <int rank>
  using Layout = tenslet::Layout<Index, rank, position + 1>;

  void* addresses[inputs + outputs];

  /// Finishes working out where the inputs lie, which the compiler would put off until they are
  /// loaded, and only then waits for the predecessor.
  template <int count>
  TS_DEVICE static void await_inputs(Location (&locations)[count]) {
    if constexpr (sizeof(Index) == 4) {
#pragma unroll
      for (Location& location : locations) {
        static_for<inputs>([&](auto number) { asm volatile("" : "+r"(location.offsets[number])); });
      }
      scheduling_fence();
    }
    grid_dependency_wait();
  }

  template <int number>
  TS_DEVICE Packet load(const Location& location) const {
    return Input<number>::load(addresses[number], location.offsets[number], location.steps[number],
                               location.count);
  }

  template <int number>
  TS_DEVICE void store(const Location& location, const Packet& packet) const {
    constexpr int at = inputs + number;
    Output<number>::store(addresses[at], location.offsets[at], location.steps[at], location.count,
                          packet);
  }

  TS_DEVICE void load_all(const Location& location, Packet* packets) const {
    static_for<inputs>([&](auto number) { packets[number] = load<number.value>(location); });
  }

  /// The same, but the inputs in the bit mask `held` are copied from packets loaded earlier.
  template <u32 held>
  TS_DEVICE void load_others(const Location& location, Packet* packets,
                             const Packet* earlier) const {
    static_for<inputs>([&](auto number) {
      packets[number] = (held >> number & 1) != 0 ? earlier[number] : load<number.value>(location);
    });
  }

  TS_DEVICE void store_all(const Location& location, const Packet* packets) const {
    static_for<outputs>([&](auto number) { store<number.value>(location, packets[number]); });
  }

  /// Runs a printed expression on element `at` of the inputs' packets.
  template <class Expr>
  TS_DEVICE static void evaluate(const Location& location, const Packet* packets, int at,
                                 const Word* scalars, typename Expr::Output* results) {
    typename Expr::Input words[at_least_one<inputs>];
    static_for<inputs>(
        [&](auto number) { words[number] = Input<number.value>::word(packets[number], at); });
    Expr::apply(words, scalars, location.offsets[position] + at * location.steps[position],
                results);
  }
};

}  // namespace tenslet
