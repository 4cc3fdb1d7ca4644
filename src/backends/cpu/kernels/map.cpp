#include "backends/cpu/kernel.hpp"
#include "backends/cpu/program.hpp"
#include "backends/cpu/tiling.hpp"

namespace tenslet::cpu {
namespace {

class MapKernel final : public Kernel {
 public:
  MapKernel(const Machine& machine, const ir::Map& map, const ir::Problem& problem)
      : Kernel(machine, "map"),
        program_(map.body, simd_),
        operands_(operands_of(problem)),
        inputs_(static_cast<int>(problem.inputs.size())) {
    if (map.body.uses_position()) operands_.push_back(positions_of(operands_[0].shape));
    grid_ = elementwise_grid(operands_, operands_[inputs_], program_.capacity());
  }

  void run(const Call& call) const override {
    const Bindings bindings{operands_, call.operands, 0, inputs_, &operands_.back()};
    const std::int64_t grain = grain_for(grid_.tile_size() * program_.cost());
    pool_.split(grid_.count(), grain, [&](std::int64_t begin, std::int64_t end, int) {
      Interpreter interpreter(program_, bindings, call.scalars);
      for (std::int64_t number = begin; number < end; ++number) interpreter.run(grid_[number]);
    });
  }

 private:
  Program program_;
  std::vector<ir::Operand> operands_;
  int inputs_;
  Grid grid_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Map& map,
                                    const ir::Problem& problem) {
  return std::make_unique<MapKernel>(machine, map, problem);
}

}  // namespace tenslet::cpu
