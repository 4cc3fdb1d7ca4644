// Runs a program on the reference, forwards and backwards.
//
// Gradients belong to memory and not to tensors: each element has a sum, which any view of it adds
// to and which a write takes away. So none of the library's reasoning about views is repeated here.
#pragma once

#include <memory>
#include <vector>

#include "programs/program.hpp"

namespace tenslet::programs {

class Evaluation {
 public:
  /// Each `draw` gives the inputs other values.
  explicit Evaluation(std::uint64_t draw) : draw_(draw) {}

  /// Runs the next step. If that throws Unbounded, nothing has changed.
  void advance(const Step& step);

  /// Forgets all but the first steps, of which none of the others may have been a write.
  void rewind(std::size_t count);

  const Array& value(std::size_t step) const { return records_[step].value; }

  /// What an input held at first.
  const cases::Sample& sample(std::size_t step) const { return *records_[step].sample; }

  /// All that the program returns, once it has run to its end. Throws Unbounded.
  Arrays finish(const Program& program);

 private:
  /// The terms that one element's gradient has had.
  struct Sum {
    Real total;
    double magnitude = 0;
    std::int64_t terms = 0;
    /// How often it may have been rounded to the element's dtype.
    double roundings = 0;
  };

  struct Memory {
    /// The first element.
    const Real* origin;
    std::vector<Sum> sums;
  };

  struct Record {
    Array value;
    /// Null if no gradient reaches it.
    std::shared_ptr<Memory> memory{};
    std::shared_ptr<const cases::Sample> sample{};
    /// Copies of the operands and then the result, as the step saw them.
    Arrays saved{};
  };

  static Record owning(const Array& values);
  static void add_gradient(const Record& record, const Array& term);
  static Array take_gradient(const Record& record);
  void run_backwards(const Program& program, const Pass& pass);

  std::uint64_t draw_;
  std::vector<Record> records_;
};

}  // namespace tenslet::programs
