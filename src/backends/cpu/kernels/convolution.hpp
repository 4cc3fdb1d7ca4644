// What the ways of convolving share: the operands, and the epilogue.
#pragma once

#include <utility>
#include <vector>

#include "backends/cpu/kernels/patches.hpp"
#include "backends/cpu/program.hpp"

namespace tenslet::cpu {

struct Convolution {
  /// Grouped: the image, the weights, the epilogue's inputs and the outputs.
  std::vector<ir::Operand> operands;
  int first_output;
  ir::Window window;
};

class ConvolutionKernel : public Kernel {
 protected:
  ConvolutionKernel(const Machine& machine, const char* kernel_name, const ir::Expr& epilogue,
                    Convolution problem)
      : Kernel(machine, kernel_name),
        problem_(std::move(problem)),
        epilogue_(epilogue, simd_),
        patches_(simd_, problem_.operands[0], problem_.window,
                 {weights().shape[1], weights().shape[2]}) {}

  const ir::Operand& weights() const { return problem_.operands[1]; }
  const ir::Operand& result() const { return problem_.operands.back(); }

  /// Calls `body(task, worker, epilogue)` for each task.
  template <class Body>
  void run_tasks(const Call& call, const Body& body) const {
    pool_.split(tasks_, grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      // Its input 0 is the sum, so its input 1 is operand 2.
      Interpreter epilogue(epilogue_, {problem_.operands, call.operands, 1, problem_.first_output},
                           call.scalars);
      for (std::int64_t task = begin; task < end; ++task) body(task, worker, epilogue);
    });
  }

  /// Runs the epilogue on `count` filters from `first`, whose sums are `pitch` apart by pixel.
  void finish(Interpreter& epilogue, const PixelRun& run, std::int64_t first, std::int64_t count,
              float* sums, std::int64_t pitch) const {
    if (epilogue.try_linear(run.tile(first, count), sums, pitch)) return;
    const MatrixView whole{reinterpret_cast<std::byte*>(sums), float32, 0, 0, pitch, 1};
    const std::int64_t width = std::min(count, epilogue_.capacity());
    const std::int64_t height = epilogue_.capacity() / width;
    PixelRun part = run;
    for (std::int64_t row = 0; row < run.length; row += height) {
      part.x = run.x + row;
      part.length = std::min(height, run.length - row);
      for (std::int64_t column = 0; column < count; column += width) {
        const MatrixView values =
            whole.part(row, column, part.length, std::min(width, count - column));
        epilogue.run(part.tile(first + column, values.columns), &values);
      }
    }
  }

  Convolution problem_;
  Program epilogue_;
  Patches patches_;
  std::int64_t tasks_ = 0;
  std::int64_t grain_ = 1;
};

std::unique_ptr<Kernel> make_packed_convolution(const Machine& machine, const ir::Expr& epilogue,
                                                Convolution problem);

}  // namespace tenslet::cpu
