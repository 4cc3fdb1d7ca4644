// The end of a matrix product: an expression over each sum and the elements of other operands,
// evaluated in the registers that hold the sums.
#pragma once

#include "gemm_problem.cuh"
#include "math.cuh"

namespace tenslet {

/// How the elements of a row of an epilogue's operand are reached.
enum class Access {
  /// One at a time, with any stride.
  strided,
  /// A fragment's width at a time: they are adjacent and aligned, and n is a multiple of it.
  dense,
  /// They are all the same element.
  uniform,
  /// By the kernel, in vectors of 16 bytes. They are halves or, in an output, FP8.
  staged,
};

template <class T, Access how, bool rows_are_equal = false>
struct EpilogueOperand {
  using Element = T;
  static constexpr Access access = how;
  static constexpr bool one_row = rows_are_equal;
  static constexpr bool one_column = access == Access::uniform;
  static constexpr bool broadcast = one_row || one_column;
  /// Whether the elements stay packed in their registers until they are used.
  static constexpr bool packed = access == Access::dense || access == Access::staged;
};

/// Rounds two adjacent results into the low bits of a register.
template <class T>
TS_DEVICE u32 pack_words(const Word* words) {
  const float low = __uint_as_float(words[0]);
  const float high = __uint_as_float(words[1]);
  if constexpr (is_fp8<T>) {
    return narrow_pair<T>(low, high);
  } else {
    return pack_pair<T>(low, high);
  }
}

template <class Config>
struct EpilogueParameters {
  /// The inputs, then the outputs.
  Matrix operands[Config::Inputs::size + Config::Outputs::size];
  Scalars<Config::Body::scalar_count> scalars;
};

/// One thread's share of one tile's epilogue. `Fragment` says which elements those are: `rows`
/// rows, each with `groups` groups of `width` adjacent columns. Loading is apart from evaluating,
/// so that many loads are in flight at once, and a kernel can start them before it multiplies.
template <class Config, class Fragment>
class Epilogue {
 public:
  using Inputs = typename Config::Inputs;
  using Outputs = typename Config::Outputs;
  static constexpr int width = Fragment::width;
  using Results = Word[Outputs::size][width];

  /// `first` is the place of the thread's first element.
  TS_DEVICE Epilogue(const EpilogueParameters<Config>& parameters, const GemmSizes& sizes,
                     const TilePlace& first)
      : parameters_(parameters),
        first_(first),
        rows_left_(sizes.m - first.row),
        columns_left_(sizes.n - first.column) {}

  /// Loads the inputs that are the same along rows or columns, such as a bias.
  TS_DEVICE void load_broadcasts(int first_group = 0, int last_group = Fragment::groups) {
    load<true>(0, Fragment::rows, first_group, last_group);
  }

  /// The registers that they take, if all are loaded at once.
  template <int input = 0>
  __host__ __device__ static constexpr int broadcast_registers() {
    if constexpr (input == Inputs::size) {
      return 0;
    } else {
      using Input = typename Inputs::template At<input>;
      const int group = Input::packed ? sizeof(Pack<Input>) / sizeof(u32) : width;
      const int rows = Input::one_row ? 1 : Fragment::rows;
      const int own = Input::one_column ? rows : Input::one_row ? Fragment::groups * group : 0;
      return own + broadcast_registers<input + 1>();
    }
  }

  /// Loads the other inputs, but for staged ones, for ranges of rows and groups.
  TS_DEVICE void load_elements(int first_row = 0, int last_row = Fragment::rows,
                               int first_group = 0, int last_group = Fragment::groups) {
    load<false>(first_row, last_row, first_group, last_group);
  }

  /// Supplies a pair of a staged input.
  TS_DEVICE void supply(int input, int row, int group, u32 pair) {
    held_[input][row][group][0] = pair;
  }

  /// Evaluates one group, and writes the outputs that are not staged.
  TS_DEVICE void evaluate(const typename Fragment::Sums& sums, int row, int group,
                          Results& results) const {
#pragma unroll
    for (int at = 0; at < width; ++at) {
      Word arguments[1 + Inputs::size];
      arguments[0] = __float_as_uint(Fragment::at(sums, row, group)[at]);
      static_for<Inputs::size>(
          [&](auto input) { arguments[1 + input] = held<input.value>(row, group, at); });
      Word values[Outputs::size];
      Config::Body::apply(arguments, parameters_.scalars.words, 0, values);
#pragma unroll
      for (int output = 0; output < Outputs::size; ++output) results[output][at] = values[output];
    }
    static_for<Outputs::size>(
        [&](auto output) { store<output.value>(row, group, results[output]); });
  }

  /// Writes the elements of a group of a staged output that lie in the row's last `count` columns.
  template <int output>
  TS_DEVICE void store_tail(int row, int group, const Word (&values)[width], int count) const {
    if (columns_left_ - Fragment::column_offset(group) <= count)
      store_elements<output>(row, group, values);
  }

  /// Writes a vector of a staged output, which starts `column` past the thread's first element.
  template <int output>
  TS_DEVICE void store_vector(int row, int column, const Vector<u32, 4>& vector) const {
    using Output = typename Outputs::template At<output>;
    const Matrix& matrix = parameters_.operands[Inputs::size + output];
    if (inside<Output>(row, column)) {
      *reinterpret_cast<Vector<u32, 4>*>(address<Output>(matrix, row, column)) = vector;
    }
  }

  /// The whole epilogue, for a kernel that stages nothing and loads nothing ahead. It waits for
  /// the inputs of `batch` rows at a time.
  template <int batch = 1>
  TS_DEVICE void run(const typename Fragment::Sums& sums) {
    load_broadcasts();
#pragma unroll
    for (int row = 0; row < Fragment::rows; ++row) {
      if (row % batch == 0) load_elements(row, row + batch);
#pragma unroll
      for (int group = 0; group < Fragment::groups; ++group) {
        Results results;
        evaluate(sums, row, group, results);
      }
    }
  }

 private:
  template <class Operand>
  using Pack = Vector<typename Operand::Element, width>;
  template <class Operand>
  using PackWords = Vector<u32, sizeof(Pack<Operand>) / sizeof(u32)>;

  template <class Operand>
  TS_DEVICE typename Operand::Element* address(const Matrix& matrix, int row, int column) const {
    auto* element = matrix.of<typename Operand::Element>(first_.batch);
    if (!Operand::one_row) element += (first_.row + Fragment::row_offset(row)) * matrix.row_stride;
    const i64 stride = Operand::packed ? 1 : Operand::one_column ? 0 : matrix.column_stride;
    return element + first_.column * stride + column * stride;
  }

  template <class Operand>
  TS_DEVICE bool inside(int row, int column) const {
    return (Operand::one_row || Fragment::row_offset(row) < rows_left_) && column < columns_left_;
  }

  template <bool broadcasts>
  TS_DEVICE void load(int first_row, int last_row, int first_group, int last_group) {
    static_for<Inputs::size>([&](auto input) {
      using Input = typename Inputs::template At<input.value>;
      if constexpr (Input::broadcast == broadcasts && Input::access != Access::staged) {
#pragma unroll
        for (int row = first_row; row < (Input::one_row ? 1 : last_row); ++row) {
#pragma unroll
          for (int group = first_group; group < (Input::one_column ? 1 : last_group); ++group) {
            load_group<Input>(parameters_.operands[input], row, group, held_[input][row][group]);
          }
        }
      }
    });
  }

  template <class Input>
  TS_DEVICE void load_group(const Matrix& matrix, int row, int group, u32 (&to)[width]) const {
    const int column = Fragment::column_offset(group);
    if constexpr (Input::packed) {
      PackWords<Input> words{};
      if (inside<Input>(row, column)) {
        words = *reinterpret_cast<const PackWords<Input>*>(address<Input>(matrix, row, column));
      }
#pragma unroll
      for (int at = 0; at < sizeof(words) / sizeof(u32); ++at) to[at] = words[at];
    } else {
#pragma unroll
      for (int at = 0; at < (Input::one_column ? 1 : width); ++at) {
        typename Input::Element element{};
        if (inside<Input>(row, column + at)) element = *address<Input>(matrix, row, column + at);
        to[at] = to_word(element);
      }
    }
  }

  template <int input>
  TS_DEVICE Word held(int row, int group, int at) const {
    using Input = typename Inputs::template At<input>;
    using T = typename Input::Element;
    const u32* words = held_[input][Input::one_row ? 0 : row][Input::one_column ? 0 : group];
    if constexpr (Input::packed && is_same<T, bf16>) {
      return at % 2 == 0 ? words[at / 2] << 16 : words[at / 2] & 0xffff0000;
    } else if constexpr (Input::packed && is_same<T, f16>) {
      return to_word(bit_cast<Vector<f16, 2>>(words[at / 2])[at % 2]);
    } else {
      return words[Input::one_column ? 0 : at];
    }
  }

  template <int output>
  TS_DEVICE void store(int row, int group, const Word (&values)[width]) const {
    using Output = typename Outputs::template At<output>;
    using T = typename Output::Element;
    const Matrix& matrix = parameters_.operands[Inputs::size + output];
    const int column = Fragment::column_offset(group);
    if constexpr (Output::access == Access::dense) {
      PackWords<Output> words;
#pragma unroll
      for (int at = 0; at < sizeof(words) / sizeof(u32); ++at) {
        if constexpr (is_half<T>) {
          words[at] = pack_words<T>(&values[2 * at]);
        } else {
          words[at] = values[at];
        }
      }
      if (inside<Output>(row, column)) {
        *reinterpret_cast<PackWords<Output>*>(address<Output>(matrix, row, column)) = words;
      }
    } else if constexpr (Output::access != Access::staged) {
      store_elements<output>(row, group, values);
    }
  }

  template <int output>
  TS_DEVICE void store_elements(int row, int group, const Word (&values)[width]) const {
    using Output = typename Outputs::template At<output>;
    const Matrix& matrix = parameters_.operands[Inputs::size + output];
#pragma unroll
    for (int at = 0; at < width; ++at) {
      const int column = Fragment::column_offset(group) + at;
      if (inside<Output>(row, column)) {
        *address<Output>(matrix, row, column) = from_word<typename Output::Element>(values[at]);
      }
    }
  }

  const EpilogueParameters<Config>& parameters_;
  TilePlace first_;
  int rows_left_;
  int columns_left_;
  // Every index is a constant once the loops are unrolled, so only the words in use take registers.
  u32 held_[at_least_one<Inputs::size>][Fragment::rows][Fragment::groups][width];
};

}  // namespace tenslet
